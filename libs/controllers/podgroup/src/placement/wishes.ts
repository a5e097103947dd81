import { tolerates } from '@tutti/kube';
import type { AffinityTerm } from '../cluster/affinity-term.ts';
import { type AllocatableNode, HOSTNAME } from '../cluster/nodes.ts';
import type { ClusterView } from '../cluster/view.ts';
import { sumOf } from './collections.ts';
import { DomainCount, occupantsSelectedBy } from './domain-count.ts';
import { meets } from './node-constraints.ts';
import type { Feed } from './pod-affinity.ts';
import { isSettledByNarrowing, type PodRules } from './pod-rules.ts';

// The weights of the scheduler's own scoring plug-ins.
const TAINT_WEIGHT = 3;
const WISH_WEIGHT = 2;
/** Of a wish that is ours and not the user's. */
const OWN_WEIGHT = 0.001;
/** A pod that tolerates every taint may go to such a node, where it would not start or not stay. */
const UNFIT_TAINTS = new Set(
  ['not-ready', 'unreachable', 'unschedulable'].map((name) => `node.kubernetes.io/${name}`),
);
const UNFIT_WEIGHT = 10_000;

/** A pod's soft constraints. The scheduler does not score a pod that has a nomination, so the plan has to. */
export class Wishes {
  /** The counts of other pods that the penalty depends on. */
  readonly counts: readonly { count: DomainCount; perPod: number; withoutLabel: number }[];

  constructor(
    private readonly rules: PodRules,
    cluster: ClusterView,
    feed: Feed,
  ) {
    const countOf = (term: AffinityTerm): DomainCount => {
      const staying = occupantsSelectedBy(term, cluster).filter(({ state }) => state !== 'terminating');
      const count = DomainCount.of(term.topologyKey, staying, cluster);
      feed(count, ({ selectedBy }) => selectedBy.has(term.id));
      return count;
    };
    const total = sumOf(rules.preferredPods, ({ weight }) => Math.abs(weight));
    this.counts = [
      ...rules.preferredPods.map(({ term, weight }) => ({
        count: countOf(term),
        perPod: (-WISH_WEIGHT * weight) / total,
        withoutLabel: 0,
      })),
      ...rules.softSpread.map(({ term, maxSkew }) => ({
        count: countOf(term),
        perPod: WISH_WEIGHT / maxSkew,
        // The scheduler gives such a node its lowest score.
        withoutLabel: 1000,
      })),
      // Such pods are released in turns, which works only while no two are nominated to the same node.
      ...rules.spread
        .filter((rule) => !isSettledByNarrowing(rule))
        .map(({ term }) => ({
          count: countOf({ ...term, topologyKey: HOSTNAME }),
          perPod: OWN_WEIGHT,
          withoutLabel: 0,
        })),
    ];
  }

  /** Lower is better. */
  penaltyOn(node: AllocatableNode): number {
    let penalty = nodePenalty(this.rules, node);
    for (const { count, perPod, withoutLabel } of this.counts)
      penalty += count.domainOf(node) === undefined ? withoutLabel : perPod * count.at(node);
    return penalty;
  }
}

/** The part of the penalty that does not depend on other pods. */
export function nodePenalty({ constraints, preferredNodes }: PodRules, node: AllocatableNode): number {
  let penalty = node.taints.some(({ key }) => UNFIT_TAINTS.has(key)) ? UNFIT_WEIGHT : 0;
  for (const taint of node.softTaints ?? [])
    if (!constraints.tolerations?.some((toleration) => tolerates(toleration, taint))) penalty += TAINT_WEIGHT;
  if (preferredNodes.length === 0) return penalty;
  const unmet = sumOf(preferredNodes, ({ weight, preference }) => (meets(node, preference) ? 0 : weight));
  return penalty + (WISH_WEIGHT * unmet) / sumOf(preferredNodes, ({ weight }) => weight);
}
