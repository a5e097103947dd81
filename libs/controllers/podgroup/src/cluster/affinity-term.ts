import type { Labels, LabelSelector, Pod, PodSpec } from '@tutti/kube';
import { selects } from './labels.ts';

type PodAffinity = NonNullable<NonNullable<PodSpec['affinity']>['podAffinity']>;
type WireTerm = NonNullable<PodAffinity['requiredDuringSchedulingIgnoredDuringExecution']>[number];

/** Selects pods, and names the node label by which they are near or apart. */
export interface AffinityTerm {
  /** Equal for equal terms. */
  id: string;
  topologyKey: string;
  selector?: LabelSelector;
  namespaces: readonly string[];
  namespaceSelector?: LabelSelector;
}

/** What a term looks at in a pod. */
export interface Labelled {
  namespace: string;
  labels: Labels;
}

export type NamespaceLabels = (namespace: string) => Labels;

export function labelledOf({ metadata: { namespace = '', labels = {} } }: Pod): Labelled {
  return { namespace, labels };
}

/** The API server has merged `matchLabelKeys` and `mismatchLabelKeys` into the selector. */
export function affinityTermOf(term: WireTerm, ownNamespace: string): AffinityTerm {
  const { topologyKey, labelSelector: selector, namespaceSelector, namespaces: listed = [] } = term;
  const namespaces = listed.length > 0 || namespaceSelector ? listed : [ownNamespace];
  const id = JSON.stringify([topologyKey, selector, namespaces, namespaceSelector]);
  return { id, topologyKey, selector, namespaces, namespaceSelector };
}

export function requiredTermsOf(
  { metadata, spec }: Pod,
  of: 'podAffinity' | 'podAntiAffinity',
): AffinityTerm[] {
  const terms = spec.affinity?.[of]?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
  return terms.map((term) => affinityTermOf(term, metadata.namespace ?? ''));
}

export function termSelects(term: AffinityTerm, pod: Labelled, labelsOf: NamespaceLabels): boolean {
  return (
    selects(term.selector, pod) &&
    (term.namespaces.includes(pod.namespace) ||
      (term.namespaceSelector !== undefined &&
        selects(term.namespaceSelector, { labels: labelsOf(pod.namespace) })))
  );
}

/** A `namespaceSelector` is taken to match. */
export function mayReach({ namespaces, namespaceSelector }: AffinityTerm, { namespace }: Labelled): boolean {
  return namespaceSelector !== undefined || namespaces.includes(namespace);
}
