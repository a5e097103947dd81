import { keyOf, type KubeObject, type ObjectKey, type Resource } from '@tutti/kube';
import type { CustomKind, Index } from '@tutti/runtime';
import { LegacyPodGroups, type PodGroup, PodGroups } from './kinds.ts';

/** All that differs between the two API groups. */
export interface PodGroupApi {
  /** The reconciler's name. */
  name: string;
  kind: CustomKind & Resource<PodGroup>;
  /** The pod label whose value names a group. */
  label: string;
  /** Whether the status tells how many members are bound, in `scheduled` and in two more phases. */
  reportsBinding: boolean;
}

export const CURRENT: PodGroupApi = {
  name: 'podgroup',
  kind: PodGroups,
  label: 'scheduling.x-k8s.io/pod-group',
  reportsBinding: false,
};

export const LEGACY: PodGroupApi = {
  name: 'podgroup_legacy',
  kind: LegacyPodGroups,
  label: 'pod-group.scheduling.sigs.k8s.io',
  reportsBinding: true,
};

export const APIS = [CURRENT, LEGACY];

/** Distinct across both APIs. */
export function groupId({ name }: PodGroupApi, key: ObjectKey): string {
  return `${name}:${keyOf(key)}`;
}

/** Files an object under the id of the group that it names in each API. */
export function indexByGroup<T extends KubeObject>(
  groupOf: (api: PodGroupApi, object: T) => ObjectKey | undefined,
): Index<T> {
  return (object) =>
    APIS.flatMap((api) => {
      const key = groupOf(api, object);
      return key ? groupId(api, key) : [];
    });
}
