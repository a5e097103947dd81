import { ApiError, type DraftMeta, type KubeClient, type ObjectKey, type Resource } from '@tutti/kube';
import type { ReconcileContext } from '../controller/reconciler.ts';
import { refersTo } from './owner-references.ts';

/**
 * A context that creates no child for an owner of these kinds that is going or gone, but throws a conflict. Without it,
 * a reconciler whose cache lags replaces what the garbage collector takes. Each owner is read once, before its first child.
 */
export function forLiveOwners(context: ReconcileContext, kinds: readonly Resource[]): ReconcileContext {
  const confirmed = new Map<string, Promise<void>>();
  const beforeCreate = async ({ namespace, ownerReferences }: DraftMeta): Promise<void> => {
    const owner = ownerReferences?.find(({ controller }) => controller);
    const kind = owner && kinds.find((each) => refersTo(owner, each));
    if (!kind) return;
    const { name, uid } = owner;
    if (!confirmed.has(uid)) confirmed.set(uid, confirmLive(context.client, kind, { name, namespace, uid }));
    await confirmed.get(uid);
  };
  return { ...context, client: context.client.scoped({ beforeCreate }) };
}

/**
 * Reads an owner past the cache, and throws a conflict if it is going or gone: the garbage collector would
 * delete whatever it made or adopted.
 */
export async function confirmLive(
  client: KubeClient,
  kind: Resource,
  { name, namespace, uid }: ObjectKey & { uid: string },
): Promise<void> {
  const live = await client.findMetadata(kind, { name, namespace });
  if (live?.uid === uid && live.deletionTimestamp === undefined) return;
  throw new ApiError(409, { reason: 'Conflict', message: `${kind.kind} ${name} has just been deleted` });
}
