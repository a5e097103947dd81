import type { KubeObject, OwnerReference, Resource } from '@tutti/kube';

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
