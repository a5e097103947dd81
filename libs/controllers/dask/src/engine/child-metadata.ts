import type { DraftMeta, KubeObject, Labels } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import { type Marks, REVISION_KEY, type Role } from './model.ts';

/** Lists the keys that a child has from its parent, so that it loses them when the parent does. */
const INHERITED_KEY = 'tutti.operator/inherited';

/** A child's labels and annotations, with those that it inherited earlier replaced by these. */
export function withInherited(
  stored: KubeObject | undefined,
  { labels = {}, annotations = {} }: Marks,
): Required<Marks> {
  const earlier = new Set(stored?.metadata.annotations?.[INHERITED_KEY]?.split(','));
  const others = (entries: Labels = {}, prefix: string): Labels =>
    Object.fromEntries(Object.entries(entries).filter(([key]) => !earlier.has(prefix + key)));
  const keys = [
    ...Object.keys(labels).map((key) => `label:${key}`),
    ...Object.keys(annotations).map((key) => `annotation:${key}`),
  ];
  return {
    labels: { ...others(stored?.metadata.labels, 'label:'), ...labels },
    annotations: {
      ...others(stored?.metadata.annotations, 'annotation:'),
      ...annotations,
      [INHERITED_KEY]: keys.sort().join(','),
    },
  };
}

/** For a child that is replaced whole. Whatever others have put on it stays, and with no `marks` all does. */
export function metadataOf(
  owner: KubeObject,
  { name, labels, marks }: Omit<Role, 'container'>,
  stored: KubeObject | undefined,
  revision: string | undefined,
): DraftMeta {
  const others = stored?.metadata.ownerReferences?.filter(({ uid }) => uid !== owner.metadata.uid) ?? [];
  const marked = marks ? withInherited(stored, marks) : stored?.metadata;
  return {
    ...stored?.metadata,
    name,
    namespace: owner.metadata.namespace,
    labels: { ...marked?.labels, ...labels },
    annotations: { ...marked?.annotations, ...(revision !== undefined && { [REVISION_KEY]: revision }) },
    ownerReferences: [...others, controllerReference(owner)],
  };
}

/** With no revision a child is the upstream operator's, and what it runs counts as the present template. */
export function isEdited(stored: KubeObject, revision: string): boolean {
  return (stored.metadata.annotations?.[REVISION_KEY] ?? revision) !== revision;
}
