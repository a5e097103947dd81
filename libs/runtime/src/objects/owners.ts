import {
  ApiError,
  type DraftMeta,
  isDeleting,
  type KubeClient,
  type KubeObject,
  type ObjectKey,
  type OwnerReference,
  type Resource,
} from '@tutti/kube';
import type { ReconcileContext } from '../controller/reconciler.ts';

export function controllerOf(object: KubeObject): OwnerReference | undefined {
  return object.metadata.ownerReferences?.find((reference) => reference.controller);
}

export function isControlledBy(object: KubeObject, owner: KubeObject): boolean {
  return controllerOf(object)?.uid === owner.metadata.uid;
}

/** Whether a reference names this kind, in any version. */
export function refersTo({ apiVersion, kind }: OwnerReference, resource: Resource): boolean {
  return (
    kind === resource.kind && apiVersion.slice(0, Math.max(apiVersion.indexOf('/'), 0)) === resource.group
  );
}

export function controllerReference({ apiVersion, kind, metadata }: KubeObject): OwnerReference {
  return {
    apiVersion,
    kind,
    name: metadata.name,
    uid: metadata.uid,
    controller: true,
    blockOwnerDeletion: true,
  };
}

/**
 * A context that creates no child for an owner of these kinds that is going or gone, but throws a conflict. Without it,
 * a reconciler whose cache lags replaces what the garbage collector takes. Each owner is read once, before its first child,
 * unless it is `justStored`: the API server's answer to a write shows as much as a read.
 */
export function forLiveOwners(
  context: ReconcileContext,
  kinds: readonly Resource[],
  justStored?: KubeObject,
): ReconcileContext {
  const confirmed = new Map<string, Promise<void>>();
  if (justStored && !isDeleting(justStored)) confirmed.set(justStored.metadata.uid, Promise.resolve());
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
  throw staleRead(`${kind.kind} ${name} has just been deleted`);
}

/** A conflict, which has the reconcile run again once the caches have caught up. */
export function staleRead(message: string): ApiError {
  return new ApiError(409, { reason: 'Conflict', message });
}
