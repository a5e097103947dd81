// Releases members so that the scheduler accepts the plan. It takes them in any order, and counts those nominated to
// the same node as if they were there. So it may see too much skew, refuse the planned node and drop the nomination.
import { keyOf, type Labels, type Pod } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { pendingPodOf } from '../cluster/occupant.ts';
import type { ClusterView } from '../cluster/view.ts';
import { Memo, sumOf } from './collections.ts';
import { isSelected } from './domain-count.ts';
import { rulesOf } from './pod-rules.ts';
import { boundDomainOf, narrowingTo } from './problem.ts';
import type { PlacementRequest } from './request.ts';
import { Spread } from './spread.ts';

type Gang = Pick<PlacementRequest, 'members' | 'bound' | 'topology'>;

/** Each turn takes a round trip, and more of them could use up the time that a gang has to be placed. */
const MAX_IN_TURNS = 128;

const spreads = new Memo<ClusterView, readonly Spread[]>();

/**
 * What to add to a gated member's `nodeSelector` as it is released. That cannot be undone, so it names only the
 * domain of a required topology, and those where the scheduler could otherwise see too much skew.
 */
export function nodeSelectorFor(pod: Pod, gang: Gang, cluster: ClusterView): Labels {
  const node = plannedNodeOf(pod, cluster);
  const own = { labels: pod.spec.nodeSelector ?? {} };
  let narrowing = narrowingTo(gang, topologyDomainOf(node, gang, cluster));
  // Narrowing by one label changes what the other constraints count.
  for (let key; node && (key = keyToNarrow(pod, node, narrowing, cluster)) !== undefined;)
    narrowing = { ...narrowing, [key]: labelOf(node, key) ?? '' };
  return Object.fromEntries(Object.entries(narrowing).filter(([key]) => labelOf(own, key) === undefined));
}

function plannedNodeOf({ metadata, status }: Pod, cluster: ClusterView): AllocatableNode | undefined {
  const occupant = cluster.occupant(keyOf(metadata));
  return cluster.nodes.get(
    status?.nominatedNodeName ?? (occupant?.uid === metadata.uid ? occupant.node : ''),
  );
}

function topologyDomainOf(
  node: AllocatableNode | undefined,
  gang: Gang,
  cluster: ClusterView,
): string | undefined {
  if (!gang.topology?.required) return undefined;
  const { key } = gang.topology;
  const domain = (node && labelOf(node, key)) ?? boundDomainOf(gang, cluster);
  if (domain !== undefined) return domain;
  // A member beyond the quorum that found no room follows the others.
  const sibling = gang.members.map((each) => plannedNodeOf(each, cluster)).find((each) => each !== undefined);
  return sibling && labelOf(sibling, key);
}

function keyToNarrow(
  pod: Pod,
  node: AllocatableNode,
  narrowing: Labels,
  cluster: ClusterView,
): string | undefined {
  // With fewer domains than `minDomains`, the constraint would be stricter than before.
  if (rulesOf(pod).spread.some(({ minDomains, honorsAffinity }) => minDomains > 1 && honorsAffinity))
    return undefined;
  return atRisk(pod, node, narrowing, cluster).find(({ key }) => !Object.hasOwn(narrowing, key))?.key;
}

/**
 * Of these gated members, those whose gates may go now. Where narrowing does not settle a spread, they go in turns,
 * each once the scheduler would accept its planned node. If that never comes, all go, and the scheduler sorts them out.
 */
export function dueForRelease(pods: readonly Pod[], gang: Gang, cluster: ClusterView): readonly Pod[] {
  if (pods.length > MAX_IN_TURNS || pods.every((pod) => rulesOf(pod).spread.length === 0)) return pods;
  const inFlight = gang.members.filter((pod) => pendingPodOf(pod)?.isTried === false);
  const busy = new Set(inFlight.flatMap((pod) => plannedNodeOf(pod, cluster) ?? []));
  const due = pods.filter((pod) => {
    const node = plannedNodeOf(pod, cluster);
    if (!node) return true;
    const isAccepted = atRisk(pod, node, nodeSelectorFor(pod, gang, cluster), cluster).every((spread) => {
      const domain = labelOf(node, spread.key);
      const near = [...new Set([...busy, node])].filter((each) => labelOf(each, spread.key) === domain);
      return spread.allowsIn(
        domain,
        sumOf(near, (each) => nominatedTo(each, spread, cluster)),
      );
    });
    if (isAccepted) busy.add(node);
    return isAccepted;
  });
  return busy.size > 0 ? due : pods;
}

/** The constraints, coarsest first, that some order of the nominated pods would break on this node. */
function atRisk(pod: Pod, node: AllocatableNode, narrowing: Labels, cluster: ClusterView): Spread[] {
  const rules = rulesOf(pod);
  const create = (): Spread[] =>
    rules.spread
      .map((rule) => new Spread(rule, rules, narrowing, cluster))
      .sort((a, b) => a.domains.size - b.domains.size);
  return spreads
    .get(cluster, JSON.stringify(narrowing) + rules.id, create)
    .filter((spread) => labelOf(node, spread.key) !== undefined && !spread.allows(node, 0));
}

function nominatedTo({ name }: AllocatableNode, { rule }: Spread, cluster: ClusterView): number {
  return sumOf(cluster.occupantsOf(name), (each) =>
    Number(each.state === 'nominated' && isSelected(rule.term, each, cluster)),
  );
}
