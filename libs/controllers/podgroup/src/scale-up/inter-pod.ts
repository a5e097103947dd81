// Carries the rules between members over to the pods that stand for them. Those never get a member's labels, by which
// Services and controllers would take them for their own, so each selector is replaced by a label made for it.
import type { Affinity, Labels, LabelSelector, Pod, PodSpec } from '@tutti/kube';
import { hashOf } from '@tutti/runtime';
import {
  type AffinityTerm,
  labelledOf,
  type NamespaceLabels,
  requiredTermsOf,
  termSelects,
} from '../cluster/affinity-term.ts';
import { hostPortsOf } from '../cluster/host-ports.ts';
import { HOSTNAME } from '../cluster/nodes.ts';
import type { Candidate } from '../queue/verdict.ts';
import { openTopologyOf } from './domains.ts';
import { GANG_LABEL, gangTagOf } from './labels.ts';

/** Each costs a label and a look at every member. Rules with further selectors are left out. */
const MAX_SELECTORS = 32;
const MAX_PORTS = 8;

type PodAffinityTerm = NonNullable<
  NonNullable<Affinity['podAffinity']>['requiredDuringSchedulingIgnoredDuringExecution']
>[number];
type Spread = NonNullable<PodSpec['topologySpreadConstraints']>[number];

export interface InterPodRules {
  labels: Labels;
  affinity: PodAffinityTerm[];
  antiAffinity: PodAffinityTerm[];
  spread: Spread[];
}

export function interPodRulesOf(gang: Candidate, labelsOf: NamespaceLabels): (member: Pod) => InterPodRules {
  const tag = gangTagOf(gang);
  const picks = (term: AffinityTerm, pod: Pod): boolean => termSelects(term, labelledOf(pod), labelsOf);
  const labelFor = (id: string): string => `${GANG_LABEL}-${hashOf(id)}`;
  const selectorFor = (id: string): LabelSelector => ({ matchLabels: { [labelFor(id)]: tag } });

  const terms = gang.members.flatMap((pod) => [
    ...requiredTermsOf(pod, 'podAffinity'),
    ...requiredTermsOf(pod, 'podAntiAffinity'),
    ...spreadOf(pod).map(({ term }) => term),
  ]);
  const judged = new Map([...new Map(terms.map((term) => [term.id, term]))].slice(0, MAX_SELECTORS));
  const inward = [...judged.values()].filter((term) => gang.members.some((pod) => picks(term, pod)));
  const isInward = ({ id }: AffinityTerm): boolean => inward.some((term) => term.id === id);
  const amongUs = ({ id, topologyKey }: Pick<AffinityTerm, 'id' | 'topologyKey'>): PodAffinityTerm => ({
    topologyKey,
    labelSelector: selectorFor(id),
  });
  const key = openTopologyOf(gang);
  const together =
    key === undefined ? [] : [{ topologyKey: key, labelSelector: { matchLabels: { [GANG_LABEL]: tag } } }];

  return (member) => {
    const termsOf = (of: 'podAffinity' | 'podAntiAffinity'): AffinityTerm[] =>
      requiredTermsOf(member, of).filter(({ id }) => judged.has(id));
    const [affinity, antiAffinity] = [termsOf('podAffinity'), termsOf('podAntiAffinity')];
    // The scheduler wants one pod that matches every term, so all must select real pods or none.
    const followsRealPods =
      !affinity.every(isInward) ||
      (affinity.length > 0 && gang.bound.some((pod) => affinity.every((term) => picks(term, pod))));
    // This keeps them apart also where Pod Security refuses the ports themselves.
    const ports = hostPortsOf(member.spec)
      .slice(0, MAX_PORTS)
      .map(({ protocol, port, address }) => ({
        id: `${protocol} ${address} ${port}`,
        topologyKey: HOSTNAME,
      }));
    const sets = [...inward.filter((term) => picks(term, member)), ...ports];
    return {
      labels: { [GANG_LABEL]: tag, ...Object.fromEntries(sets.map(({ id }) => [labelFor(id), tag])) },
      affinity: followsRealPods ? affinity.map(asWritten) : [...affinity.map(amongUs), ...together],
      antiAffinity: [
        ...[...antiAffinity.filter(isInward), ...ports].map(amongUs),
        // Anti-affinity works both ways, and preemption frees only one node: a wider rule would keep real pods out.
        ...antiAffinity.filter(({ topologyKey }) => topologyKey === HOSTNAME).map(asWritten),
      ],
      spread: spreadOf(member)
        .filter(({ term }) => isInward(term))
        .map(({ term, constraint }) => ({ ...constraint, labelSelector: selectorFor(term.id) })),
    };
  };
}

/** It selects the same real pods from any namespace. */
function asWritten({ topologyKey, selector, namespaces, namespaceSelector }: AffinityTerm): PodAffinityTerm {
  return { topologyKey, labelSelector: selector, namespaces: [...namespaces], namespaceSelector };
}

function spreadOf({ metadata, spec }: Pod): { term: AffinityTerm; constraint: Spread }[] {
  return (spec.topologySpreadConstraints ?? [])
    .filter(({ whenUnsatisfiable }) => whenUnsatisfiable === 'DoNotSchedule')
    .map(({ labelSelector: selector, matchLabelKeys: _keys, ...constraint }) => ({
      constraint,
      term: {
        id: JSON.stringify(['spread', selector]),
        topologyKey: constraint.topologyKey,
        selector,
        namespaces: [metadata.namespace ?? ''],
      },
    }));
}
