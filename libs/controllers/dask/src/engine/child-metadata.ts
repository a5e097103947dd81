import type { DraftMeta, KubeObject } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import { REVISION_KEY, type Role } from './model.ts';

/** For a child that is replaced whole. Whatever others have put on the stored one stays. */
export function metadataOf(
  owner: KubeObject,
  { name, labels, marks }: Omit<Role, 'container'>,
  stored: KubeObject | undefined,
  revision: string | undefined,
): DraftMeta {
  const others = stored?.metadata.ownerReferences?.filter(({ uid }) => uid !== owner.metadata.uid) ?? [];
  return {
    ...stored?.metadata,
    name,
    namespace: owner.metadata.namespace,
    labels: { ...stored?.metadata.labels, ...marks?.labels, ...labels },
    annotations: {
      ...stored?.metadata.annotations,
      ...marks?.annotations,
      ...(revision !== undefined && { [REVISION_KEY]: revision }),
    },
    ownerReferences: [...others, controllerReference(owner)],
  };
}

/** With no revision a child is the upstream operator's, and what it runs counts as the present template. */
export function isEdited(stored: KubeObject, revision: string): boolean {
  return (stored.metadata.annotations?.[REVISION_KEY] ?? revision) !== revision;
}
