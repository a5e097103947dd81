import { type DraftMeta, isDeleting, isNotFound, type KubeObject, type Resource } from '@tutti/kube';
import { injectable } from 'tsyringe';
import type { ReconcileContext } from '../controller/reconciler.ts';

/** Lists are replaced whole. In labels and annotations, null removes a key. */
export type MetadataPatch = Pick<DraftMeta, 'finalizers' | 'ownerReferences'> &
  Partial<Record<'labels' | 'annotations', Record<string, string | null>>>;

/** Fails with a conflict if anybody has written since `object` was read, so their change is never undone. */
export function patchMetadata<T extends KubeObject>(
  { client }: Pick<ReconcileContext, 'client'>,
  resource: Resource<T>,
  object: T,
  patch: MetadataPatch,
): Promise<T> {
  const { resourceVersion } = object.metadata;
  return client.patch(resource, object.metadata, { metadata: { ...patch, resourceVersion } });
}

export function hasFinalizer(object: KubeObject, finalizer: string): boolean {
  return object.metadata.finalizers?.includes(finalizer) ?? false;
}

/** Being deleted with `--cascade=orphan`, and the garbage collector has yet to let the children go. */
export function isOrphaning(object: KubeObject): boolean {
  return isDeleting(object) && hasFinalizer(object, 'orphan');
}

/**
 * Changes finalizers without touching anybody else's: a stale copy gives a conflict, and the reconcile
 * runs again. Writes only when there is something to change. Needs `patch` on the kind.
 */
@injectable()
export class Finalizers {
  /** Returns the object to go on with. One that is being deleted can gain no finalizer, and is left alone. */
  async add<T extends KubeObject>(
    context: Pick<ReconcileContext, 'client'>,
    resource: Resource<T>,
    object: T,
    finalizer: string,
  ): Promise<T> {
    if (hasFinalizer(object, finalizer) || isDeleting(object)) return object;
    return patchMetadata(context, resource, object, {
      finalizers: [...(object.metadata.finalizers ?? []), finalizer],
    });
  }

  /** Returns the object to go on with, or undefined if it had already gone. */
  async remove<T extends KubeObject>(
    context: Pick<ReconcileContext, 'client'>,
    resource: Resource<T>,
    object: T,
    ...finalizers: string[]
  ): Promise<T | undefined> {
    if (!finalizers.some((finalizer) => hasFinalizer(object, finalizer))) return object;
    try {
      return await patchMetadata(context, resource, object, {
        finalizers: object.metadata.finalizers?.filter((finalizer) => !finalizers.includes(finalizer)),
      });
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }
}
