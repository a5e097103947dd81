import { type Draft, isAlreadyExists, isDeleting, type KubeObject, type Resource } from '@tutti/kube';
import { type Cache, controllerOf, type ReconcileContext } from '@tutti/runtime';

/** Creates a child, or returns whatever has its name. A name that is known to be taken costs no write. */
export async function createOnce<T extends KubeObject>(
  { client }: ReconcileContext,
  kind: Resource<T>,
  cache: Cache<T>,
  draft: Draft<T>,
): Promise<{ child: T; isNew: boolean }> {
  const { name } = draft.metadata;
  const holder = cache.get({ name }) && (await client.find(kind, { name }));
  if (holder) return { child: holder, isNew: false };
  try {
    return { child: await client.create(kind, draft), isNew: true };
  } catch (error) {
    if (!isAlreadyExists(error)) throw error;
    return { child: await client.get(kind, { name }), isNew: false };
  }
}

/** Why the holder of a name is of no use. It completes "... exists and". */
export function whyUnusable(holder: KubeObject): string {
  if (isDeleting(holder)) return 'is still being deleted';
  const owner = controllerOf(holder);
  return owner ? `belongs to ${owner.kind} ${owner.name} (uid ${owner.uid})` : 'cannot be adopted';
}
