import type { KubeObject, ObjectKey } from '@tutti/kube';

export function keysOf(objects: readonly KubeObject[]): ObjectKey[] {
  return objects.map(({ metadata }) => metadata);
}
