import { keyOf, type Labels, type Pod } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import type { ClusterView } from '../cluster/view.ts';
import { rulesOf } from './pod-rules.ts';
import { boundDomainOf, narrowingTo } from './problem.ts';
import type { PlacementRequest } from './request.ts';
import { Spread } from './spread.ts';

type Gang = Pick<PlacementRequest, 'members' | 'bound' | 'topology'>;

/**
 * What to add to a gated member's `nodeSelector` as it is released. That cannot be undone, so it names only the
 * domain of a required topology, and those where the scheduler could otherwise refuse the plan for its skew.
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

/**
 * The scheduler takes members in any order, and counts those nominated to the same node as if they were there. It may
 * then see too much skew, refuse the planned node and drop the nomination. A pod with only one domain sees none.
 */
function keyToNarrow(
  pod: Pod,
  node: AllocatableNode,
  narrowing: Labels,
  cluster: ClusterView,
): string | undefined {
  const rules = rulesOf(pod);
  // With fewer domains than `minDomains`, the constraint would be stricter than before.
  if (rules.spread.some(({ minDomains, honorsAffinity }) => minDomains > 1 && honorsAffinity))
    return undefined;
  return rules.spread
    .filter(
      ({ term }) =>
        !Object.hasOwn(narrowing, term.topologyKey) && labelOf(node, term.topologyKey) !== undefined,
    )
    .map((rule) => new Spread(rule, rules, narrowing, cluster))
    .sort((a, b) => a.domains.size - b.domains.size)
    .find((spread) => !spread.allows(node, 0))?.key;
}
