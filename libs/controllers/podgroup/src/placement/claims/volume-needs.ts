// What a pod's PersistentVolumeClaims come to, whatever the node.
import { keyOf, type Pod } from '@tutti/kube';
import type { PodClaims, VolumeClaimTemplate } from './pod-claims.ts';
import {
  type StorageClassInfo,
  unboundClaimOf,
  type VolumeClaimInfo,
  type VolumeInfo,
  type VolumeRequest,
  type VolumeState,
} from './volume-tallies.ts';

interface Claim {
  key: string;
  /** For messages. An ephemeral volume's claim has none, since its name changes with the pod's. */
  name?: string;
  isExclusive: boolean;
}

export interface BoundClaim extends Claim {
  volume: VolumeInfo;
}

/** The scheduler finds it a volume, or has one provisioned, as it places its first pod. */
export interface WaitingClaim extends Claim, Pick<VolumeClaimInfo, 'uid' | 'selectedNode'> {
  volume?: undefined;
  request: VolumeRequest;
  storageClass: StorageClassInfo;
}

export type VolumeNeed = BoundClaim | WaitingClaim;

export interface VolumeNeeds {
  /** Waiting claims come smallest first, as the scheduler matches them. */
  claims: readonly VolumeNeed[];
  blocked?: string;
}

export function volumeNeedsOf(
  pod: { namespace?: string; uid: string },
  { volumes, ephemeral = {} }: PodClaims,
  state: VolumeState,
): VolumeNeeds {
  const each = [...new Set(volumes)].map((name) =>
    needOf(pod, name, Object.hasOwn(ephemeral, name) ? ephemeral[name] : undefined, state),
  );
  const size = (claim: VolumeNeed): number => (claim.volume ? 0 : claim.request.bytes);
  return {
    claims: each.filter((need) => typeof need !== 'string').sort((a, b) => size(a) - size(b)),
    blocked: each.find((need) => typeof need === 'string'),
  };
}

/** A string says why no node can have the pod. */
function needOf(
  pod: { namespace?: string; uid: string },
  name: string,
  template: VolumeClaimTemplate | undefined,
  state: VolumeState,
): VolumeNeed | string {
  const key = keyOf({ namespace: pod.namespace, name });
  const stored = state.claims.byKey.get(key);
  const claim = stored ?? (template && unboundClaimOf(template));
  const subject = `PersistentVolumeClaim ${name}`;
  if (!claim) return `${subject} does not exist`;
  if (claim.fault) return `${subject} ${claim.fault}`;
  if (template && stored && stored.owner !== pod.uid) {
    return `${subject} was not made for the pod whose ephemeral volume has that name`;
  }

  const { request, volumeName, isExclusive, uid, selectedNode } = claim;
  const common = { key, name: template ? undefined : name, isExclusive };
  if (!request) {
    const volume = state.volumes.byKey.get(volumeName ?? '');
    return volume ? { ...common, volume } : `${subject} is bound to a volume that does not exist`;
  }
  if (volumeName) return `${subject} is not yet bound to PersistentVolume ${volumeName}`;
  const className = request.className ?? (stored ? undefined : defaultClassOf(state));
  if (!className) return `${subject} is not bound, and has no StorageClass`;
  const storageClass = state.classes.byKey.get(className);
  if (!storageClass) return `${subject} is not bound, and its StorageClass ${className} does not exist`;
  // Such a claim is bound without regard to its pods, so also while they are gated.
  if (!storageClass.waitsForConsumer) return `${subject} is not yet bound by StorageClass ${className}`;
  return { ...common, uid, selectedNode, request: { ...request, className }, storageClass };
}

function defaultClassOf({ classes }: VolumeState): string | undefined {
  return [...classes.byKey.values()]
    .flatMap(({ name, defaultSince }) => (defaultSince ? [{ name, defaultSince }] : []))
    .sort((a, b) => b.defaultSince.localeCompare(a.defaultSince) || a.name.localeCompare(b.name))[0]?.name;
}

const INLINE_DISKS = [
  'awsElasticBlockStore',
  'gcePersistentDisk',
  'azureDisk',
  'cinder',
  'iscsi',
  'rbd',
] as const;

/** The scheduler checks these for conflicts or limits, which would take every pod's volumes to know. */
export function hasInlineDisk({ spec }: Pod): boolean {
  return spec.volumes?.some((volume) => INLINE_DISKS.some((source) => volume[source])) ?? false;
}
