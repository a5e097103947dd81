import { isDeleting, keyOf, type ObjectKey, type Pod, Pods, PodTemplates } from '@tutti/kube';
import { controllerOf, isPodFinished, refersTo, type Tally, type TallyOf } from '@tutti/runtime';
import { PLACEHOLDER_LABEL } from '../cluster/occupant.ts';
import { DOMAIN_ANNOTATION } from './domains.ts';

/** Holds the id of the group that a placeholder stands for. */
export const GROUP_ANNOTATION = 'tutti.operator/placeholder-for';

export interface Placeholder extends ObjectKey {
  uid: string;
  /** Its group's id. */
  group: string;
  node?: string;
  /** As after an eviction by the kubelet. */
  hasEnded: boolean;
  createdAt: number;
  domain?: string;
}

const NONE: ReadonlyMap<string, Placeholder> = new Map();

/** This manager's placeholders. No cache holds them, since its own namespace need not be a served one. */
export class PlaceholderTally implements Tally<Pod> {
  /** The PodTemplate that owns them. Another release has another. */
  owner?: ObjectKey;
  /** Those that the manager serves. Empty for all. */
  namespaces: readonly string[] = [];
  /** The groups in other namespaces that had placeholders when this manager began to lead. */
  readonly unserved = new Set<string>();
  private readonly byKey = new Map<string, Placeholder>();
  private readonly byGroup = new Map<string, Map<string, Placeholder>>();
  private readonly listeners = new Set<(group: string) => void>();

  keys(): Iterable<string> {
    return this.byKey.keys();
  }

  all(): Iterable<Placeholder> {
    return this.byKey.values();
  }

  of(group: string): Placeholder[] {
    return [...(this.byGroup.get(group) ?? NONE).values()];
  }

  counts(): [group: string, count: number][] {
    return [...this.byGroup].map(([group, placeholders]) => [group, placeholders.size]);
  }

  /** The listener first hears of every group that has any. Returns the undo. */
  subscribe(listener: (group: string) => void): () => void {
    this.listeners.add(listener);
    for (const group of this.byGroup.keys()) listener(group);
    return () => this.listeners.delete(listener);
  }

  put(key: string, pod: Pod | undefined): void {
    const [before, after] = [this.byKey.get(key), pod && this.summarize(pod)];
    if (before?.uid === after?.uid && before?.node === after?.node && before?.hasEnded === after?.hasEnded)
      return;
    if (before) {
      this.byKey.delete(key);
      const siblings = this.byGroup.get(before.group);
      if (siblings?.delete(key) && siblings.size === 0) this.byGroup.delete(before.group);
    }
    if (after) {
      this.byKey.set(key, after);
      const siblings = this.byGroup.get(after.group) ?? new Map<string, Placeholder>();
      this.byGroup.set(after.group, siblings.set(key, after));
    }
    for (const placeholder of [before, after])
      if (placeholder) for (const listener of this.listeners) listener(placeholder.group);
  }

  /** Drops one that has just been deleted, since nothing waits for the watch to show that. */
  forget(placeholder: Placeholder): void {
    const key = keyOf(placeholder);
    if (this.byKey.get(key)?.uid === placeholder.uid) this.put(key, undefined);
  }

  private summarize(pod: Pod): Placeholder | undefined {
    const { namespace, name, uid, labels, annotations, creationTimestamp } = pod.metadata;
    if (namespace !== this.owner?.namespace || labels?.[PLACEHOLDER_LABEL] === undefined) return undefined;
    const [owner, group] = [controllerOf(pod), annotations?.[GROUP_ANNOTATION]];
    if (!owner || !refersTo(owner, PodTemplates) || owner.name !== this.owner?.name || !group)
      return undefined;
    if (isDeleting(pod) && !pod.metadata.deletionGracePeriodSeconds) return undefined;
    return {
      namespace,
      name,
      uid,
      group,
      node: pod.spec.nodeName,
      hasEnded: isPodFinished(pod) || isDeleting(pod),
      createdAt: Date.parse(creationTimestamp),
      domain: annotations?.[DOMAIN_ANNOTATION],
    };
  }
}

export const PLACEHOLDERS: TallyOf<Pod, PlaceholderTally> = {
  name: 'placeholders',
  resource: Pods,
  allNamespaces: true,
  reads: { spec: { nodeName: true }, status: { phase: true } },
  create: () => new PlaceholderTally(),
};
