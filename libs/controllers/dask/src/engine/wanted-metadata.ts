import type { KubeObject, Labels } from '@tutti/kube';
import { hashOf, type Metadata } from '@tutti/runtime';
import type { Role, Template } from './model.ts';
import { RESTART_KEY } from './revisions.ts';

/** On a pod: the keys that Tutti gave it, each with a digest of its value. Only these are ever removed. */
export const APPLIED_KEY = 'tutti.operator/applied-metadata';

/** Stands in for that record where pods were made without one: what was wanted when Tutti first saw their template. */
export const BASELINE_KEY = 'tutti.operator/baseline-metadata';

const PARTS = ['labels', 'annotations'] as const;

export interface Change {
  part: (typeof PARTS)[number];
  key: string;
  /** Null removes the key. */
  value: string | null;
}

/** Digests by `part:key`. */
type Digests = ReadonlyMap<string, string>;

/** The labels and annotations that a role's running pods should have. Make one for each pass. */
export class WantedMetadata {
  /** What APPLIED_KEY says on a pod that has them all. */
  readonly record: string;
  private readonly entries = new Map<string, Change & { digest: string }>();
  private readonly specLabels: readonly string[];
  /** A thousand pods have the same record. */
  private readonly parsed = new Map<string, Digests>();

  constructor({ labels: selector }: Pick<Role, 'labels'>, { pod, specLabels = [] }: Template) {
    const followsSpec = (key: string): boolean => key === RESTART_KEY || specLabels.includes(key);
    for (const part of PARTS)
      for (const [key, value] of Object.entries(pod.metadata[part] ?? {}))
        if (!followsSpec(key) && !(part === 'labels' && Object.hasOwn(selector, key)))
          this.entries.set(`${part}:${key}`, { part, key, value, digest: hashOf(value) });
    this.specLabels = specLabels;
    this.record = textOf(this.digests());
  }

  /**
   * What has been edited since the record of this pod or template was written. A value that a webhook or a person has
   * changed since then is no edit, so it is not fought over.
   */
  changesTo(metadata: Metadata, baseline = ''): Change[] {
    const own = metadata.annotations?.[APPLIED_KEY];
    if (own === this.record) return [];
    const applied = this.parse(own ?? baseline);
    const changes: Change[] = [];
    for (const [id, { part, key, value, digest }] of this.entries) {
      // A baseline says what was wanted, which the pod may never have been given.
      const isMissing = own === undefined && !Object.hasOwn(metadata[part] ?? {}, key);
      if (metadata[part]?.[key] !== value && (isMissing || applied.get(id) !== digest))
        changes.push({ part, key, value });
    }
    for (const id of applied.keys()) {
      if (this.entries.has(id)) continue;
      const part = id.startsWith('labels:') ? 'labels' : 'annotations';
      const key = id.slice(part.length + 1);
      // A label that the user has stopped overriding is not to be lost.
      if (Object.hasOwn(metadata[part] ?? {}, key) && !this.specLabels.includes(key))
        changes.push({ part, key, value: null });
    }
    return changes;
  }

  /** The record of a pod that has had all changes but these, which therefore still show as changes. */
  recordWithout(left: readonly Change[]): string {
    if (left.length === 0) return this.record;
    const digests = this.digests();
    for (const { part, key } of left) digests.set(`${part}:${key}`, 'old');
    return textOf(digests);
  }

  private digests(): Map<string, string> {
    return new Map([...this.entries].map(([id, { digest }]) => [id, digest]));
  }

  private parse(text: string): Digests {
    const digests =
      this.parsed.get(text) ??
      new Map(
        [...text.matchAll(/((?:labels|annotations):\S+)=(\w+)/g)].map(([, id = '', digest = '']) => [
          id,
          digest,
        ]),
      );
    this.parsed.set(text, digests);
    return digests;
  }
}

function textOf(digests: Digests): string {
  return [...digests]
    .map(([id, digest]) => `${id}=${digest}`)
    .sort()
    .join(' ');
}

/** The template's pod with its record. The labels of `selector`, which cannot change, win. */
export function recordedPod(
  role: Pick<Role, 'labels'>,
  template: Template,
  selector?: Labels,
): Template['pod'] {
  const { metadata, spec } = template.pod;
  const labels = { ...metadata.labels, ...selector };
  const wanted = new WantedMetadata(role, template);
  const record = wanted.recordWithout(selector ? wanted.changesTo({ ...metadata, labels }) : []);
  return { metadata: { labels, annotations: { ...metadata.annotations, [APPLIED_KEY]: record } }, spec };
}

/** The baseline that a Deployment or StatefulSet has, or needs because its pods are made without a record. */
export function baselineOf(
  { metadata, spec }: KubeObject & { spec?: { template: { metadata?: Metadata } } },
  wanted: WantedMetadata,
): string | undefined {
  const hasRecord = spec?.template.metadata?.annotations?.[APPLIED_KEY] !== undefined;
  return metadata.annotations?.[BASELINE_KEY] ?? (hasRecord ? undefined : wanted.record);
}
