import type { KubeObject } from '@tutti/kube';
import {
  attempt,
  type Child,
  type ChildPlan,
  type Children,
  isControlledBy,
  type Metadata,
  type Problem,
  type ReconcileContext,
  REVISION_KEY,
} from '@tutti/runtime';
import type { Role } from './model.ts';
import type { TemplateUpdate } from './runners.ts';

export interface Written<T> {
  /** Present if the owner has it, even when the write was refused. */
  child?: T;
  problem?: Problem;
}

export type Changes<T extends KubeObject> = Omit<ChildPlan<T>, keyof Child<T>>;

/**
 * `Children.ensure` for a child whose plan depends on how it is stored, and which goes on serving when a write to it is
 * refused. Nothing is written if `changesOf` returns undefined.
 */
export async function ensureChild<T extends KubeObject>(
  children: Children,
  context: ReconcileContext,
  child: Child<T>,
  changesOf: (stored: T | undefined) => Changes<T> | undefined,
): Promise<Written<T>> {
  let stored: T | undefined;
  const problem = await attempt(`write ${child.kind.kind} ${child.name}`, async () => {
    stored = await children.find(context, child);
    const changes = changesOf(stored);
    if (changes) stored = await children.write(context, { ...child, ...changes }, stored);
  });
  return { child: stored && isControlledBy(stored, child.owner) ? stored : undefined, problem };
}

/** For a role's Service, Deployment or StatefulSet. */
export function metadataOf({ labels, metadata }: Role, revision?: string): Metadata {
  return {
    labels: { ...metadata?.labels, ...labels },
    annotations: { ...metadata?.annotations, ...(revision !== undefined && { [REVISION_KEY]: revision }) },
  };
}

/** The paths of a Deployment or StatefulSet that this update leaves as they are. */
export function keptBy({ write, keepsMetadata }: TemplateUpdate): string[] {
  if (write === 'metadata') return ['spec.template.spec'];
  return keepsMetadata ? ['metadata.labels', 'metadata.annotations'] : [];
}

/** A child with no revision is the upstream operator's. It counts as up to date, so that a takeover restarts nothing. */
export function isOutdated(stored: KubeObject | undefined, revision: string): boolean {
  return (stored?.metadata.annotations?.[REVISION_KEY] ?? revision) !== revision;
}
