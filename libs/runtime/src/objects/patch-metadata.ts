import type { DraftMeta, KubeObject, Resource } from '@tutti/kube';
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
