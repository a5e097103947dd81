import { ApiError, type DraftMeta, type KubeClient, type OwnerReference, type Resource } from '@tutti/kube';
import type { ReconcileContext } from '../controller/reconciler.ts';
import { refersTo } from './owner-references.ts';

/**
 * A context that creates no child for an owner of these kinds that has gone, but throws a conflict. Without it, a
 * reconciler whose cache lags replaces what the garbage collector takes, unless a finalizer holds the owner. Each owner
 * is read once, before its first child.
 */
export function forLiveOwners(context: ReconcileContext, kinds: readonly Resource[]): ReconcileContext {
  const confirmed = new Map<string, Promise<void>>();
  const beforeCreate = async ({ namespace, ownerReferences }: DraftMeta): Promise<void> => {
    const owner = ownerReferences?.find(({ controller }) => controller);
    const kind = owner && kinds.find((each) => refersTo(owner, each));
    if (!kind) return;
    if (!confirmed.has(owner.uid)) confirmed.set(owner.uid, confirm(context.client, kind, owner, namespace));
    await confirmed.get(owner.uid);
  };
  return { ...context, client: context.client.scoped({ beforeCreate }) };
}

async function confirm(
  client: KubeClient,
  kind: Resource,
  { name, uid }: OwnerReference,
  namespace: string | undefined,
): Promise<void> {
  const live = await client.findMetadata(kind, { name, namespace });
  if (live?.uid === uid) return;
  throw new ApiError(409, { reason: 'Conflict', message: `${kind.kind} ${name} has just been deleted` });
}
