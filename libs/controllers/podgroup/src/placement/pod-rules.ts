// All that a pod's spec says about where it may go, and where it would like to.
import type { Pod, PodSpec } from '@tutti/kube';
import { type AffinityTerm, affinityTermOf, requiredTermsOf } from '../cluster/affinity-term.ts';
import { type HostPort, hostPortsOf } from '../cluster/host-ports.ts';
import { labelOf } from '../cluster/labels.ts';
import { requestsOf, type ResourceList } from '../cluster/resources.ts';
import { type Constraints, constraintsOf, type Term } from './node-constraints.ts';

type WireSpread = NonNullable<PodSpec['topologySpreadConstraints']>[number];

export interface SpreadRule {
  /** The pods that count, and the label of the domains. */
  term: AffinityTerm;
  maxSkew: number;
  minDomains: number;
  /** Whether only nodes that pass the pod's selector and node affinity make up the domains. */
  honorsAffinity: boolean;
  honorsTaints: boolean;
}

export interface PodRules {
  /** Equal for equal rules. */
  id: string;
  requests: ResourceList;
  constraints: Constraints;
  /** Equal for equal `constraints`. */
  constraintsId: string;
  hostPorts: readonly HostPort[];
  affinity: readonly AffinityTerm[];
  antiAffinity: readonly AffinityTerm[];
  /** With `DoNotSchedule`. */
  spread: readonly SpreadRule[];
  softSpread: readonly SpreadRule[];
  preferredNodes: readonly { weight: number; preference: Term }[];
  /** The weight is negative for anti-affinity. */
  preferredPods: readonly { weight: number; term: AffinityTerm }[];
}

// Cached pods never change, and a waiting one is planned many times.
const known = new WeakMap<Pod, PodRules>();

export function rulesOf(pod: Pod): PodRules {
  let rules = known.get(pod);
  if (!rules) known.set(pod, (rules = readRules(pod)));
  return rules;
}

export function withRequests({ id: _id, ...rules }: PodRules, requests: ResourceList): PodRules {
  return { ...rules, requests, id: JSON.stringify({ ...rules, requests }) };
}

/** Every term by which these rules look at other pods. */
export function termsOf({
  affinity,
  antiAffinity,
  spread,
  softSpread,
  preferredPods,
}: PodRules): AffinityTerm[] {
  return [
    ...affinity,
    ...antiAffinity,
    ...[...spread, ...softSpread, ...preferredPods].map(({ term }) => term),
  ];
}

/** Whether a pod that is narrowed to one domain has nothing left to be skewed against. */
export function isSettledByNarrowing({ honorsAffinity, minDomains }: SpreadRule): boolean {
  return honorsAffinity && minDomains <= 1;
}

function readRules(pod: Pod): PodRules {
  const { spec } = pod;
  const constraints = constraintsOf(spec);
  const spreadWith = (action: string): SpreadRule[] =>
    (spec.topologySpreadConstraints ?? [])
      .filter(({ whenUnsatisfiable }) => whenUnsatisfiable === action)
      .map((constraint) => spreadRuleOf(constraint, pod));
  const preferred = (of: 'podAffinity' | 'podAntiAffinity', sign: number): PodRules['preferredPods'] =>
    (spec.affinity?.[of]?.preferredDuringSchedulingIgnoredDuringExecution ?? []).map((each) => ({
      weight: sign * each.weight,
      term: affinityTermOf(each.podAffinityTerm, pod.metadata.namespace ?? ''),
    }));
  const rules = {
    requests: requestsOf(spec),
    constraints,
    hostPorts: hostPortsOf(spec),
    affinity: requiredTermsOf(pod, 'podAffinity'),
    antiAffinity: requiredTermsOf(pod, 'podAntiAffinity'),
    spread: spreadWith('DoNotSchedule'),
    softSpread: spreadWith('ScheduleAnyway'),
    preferredNodes: spec.affinity?.nodeAffinity?.preferredDuringSchedulingIgnoredDuringExecution ?? [],
    preferredPods: [...preferred('podAffinity', 1), ...preferred('podAntiAffinity', -1)],
  };
  return { ...rules, id: JSON.stringify(rules), constraintsId: JSON.stringify(constraints) };
}

function spreadRuleOf(
  constraint: WireSpread,
  { metadata: { namespace = '', labels = {} } }: Pod,
): SpreadRule {
  const { topologyKey, labelSelector, matchLabelKeys = [], maxSkew, minDomains = 1 } = constraint;
  // From 1.34 on the API server merges these in itself, and doing it twice changes nothing.
  const ownValues = matchLabelKeys.flatMap((key) => {
    const value = labelOf({ labels }, key);
    return value === undefined ? [] : { key, operator: 'In', values: [value] };
  });
  const { matchLabels = {}, matchExpressions = [] } = labelSelector ?? {};
  const selector = { matchLabels, matchExpressions: [...matchExpressions, ...ownValues] };
  // Unlike in an affinity term, an empty selector counts no pod.
  const isEmpty = Object.keys(matchLabels).length + selector.matchExpressions.length === 0;
  return {
    term: affinityTermOf({ topologyKey, labelSelector: isEmpty ? undefined : selector }, namespace),
    maxSkew,
    minDomains,
    honorsAffinity: constraint.nodeAffinityPolicy !== 'Ignore',
    honorsTaints: constraint.nodeTaintsPolicy === 'Honor',
  };
}
