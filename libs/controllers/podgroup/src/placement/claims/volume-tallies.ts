import { isDeepStrictEqual } from 'node:util';
import {
  CSIDrivers,
  CSINodes,
  isDeleting,
  keyOf,
  type Labels,
  type LabelSelector,
  parseQuantity,
  type PersistentVolume,
  type PersistentVolumeClaim,
  PersistentVolumeClaims,
  PersistentVolumes,
  StorageClasses,
} from '@tutti/kube';
import { controllerOf } from '@tutti/runtime';
import type { VolumeClaimTemplate } from './pod-claims.ts';
import type { Reach } from './reach.ts';
import { type Summaries, summariesOf } from './summaries.ts';

/** What an unbound claim asks of its volume. */
export interface VolumeRequest {
  /** Undefined for a claim that gets the default class. */
  className?: string;
  bytes: number;
  accessModes: readonly string[];
  isBlock: boolean;
  attributesClass?: string;
  selector?: LabelSelector;
}

export interface VolumeClaimInfo {
  uid?: string;
  owner?: string;
  fault?: 'is being deleted' | 'has lost its volume';
  /** ReadWriteOncePod. */
  isExclusive: boolean;
  volumeName?: string;
  /** Until the claim is bound. */
  request?: VolumeRequest;
  /** The node for which its volume is being provisioned. */
  selectedNode?: string;
}

/** What counts against a node's limit for a CSI driver. */
export interface Attachment {
  driver: string;
  handle: string;
}

export interface VolumeInfo {
  name: string;
  reach: Reach;
  /** Its zone and region labels. */
  zones?: Labels;
  attachment?: Attachment;
  claim?: { key: string; uid?: string };
  /** While a claim could still be matched with it. */
  offer?: Omit<VolumeRequest, 'selector'> & { labels?: Labels };
}

export interface StorageClassInfo {
  name: string;
  waitsForConsumer: boolean;
  /** Undefined if its volumes are all static. */
  driver?: string;
  allowedTopologies: Reach;
  /** Of a default class. The newest one counts. */
  defaultSince?: string;
}

/** By driver. */
export type NodeDrivers = ReadonlyMap<string, { limit?: number; topologyKeys: readonly string[] }>;

export interface VolumeState {
  /** Indexed by the name of their volume. */
  claims: Summaries<VolumeClaimInfo>;
  /** Indexed by the key of their claim. */
  volumes: Summaries<VolumeInfo>;
  classes: Summaries<StorageClassInfo>;
  nodeDrivers: Summaries<NodeDrivers>;
  /** The drivers for which the scheduler checks storage capacity. */
  capacityDrivers: Summaries<true>;
}

export const ZONE_LABELS = ['topology.kubernetes.io', 'failure-domain.beta.kubernetes.io'].flatMap(
  (prefix) => [`${prefix}/zone`, `${prefix}/region`],
);

/** New nodes may not have the beta labels. */
export function stableLabelOf(key: string): string {
  return key.replace('failure-domain.beta.', 'topology.');
}

const BETA_CLASS = 'volume.beta.kubernetes.io/storage-class';
const DEFAULT_CLASS = ['storageclass.kubernetes.io', 'storageclass.beta.kubernetes.io'].map(
  (prefix) => `${prefix}/is-default-class`,
);

/** The in-tree plug-ins whose volumes count against the limit of the CSI driver that has replaced them. */
const MIGRATED = [
  { source: 'awsElasticBlockStore', plugin: 'kubernetes.io/aws-ebs', driver: 'ebs.csi.aws.com' },
  { source: 'gcePersistentDisk', plugin: 'kubernetes.io/gce-pd', driver: 'pd.csi.storage.gke.io' },
  { source: 'azureDisk', plugin: 'kubernetes.io/azure-disk', driver: 'disk.csi.azure.com' },
  { source: 'cinder', plugin: 'kubernetes.io/cinder', driver: 'cinder.csi.openstack.org' },
] as const;

/** Of a claim as it would be made from a template. */
export function unboundClaimOf({ metadata, spec }: Partial<VolumeClaimTemplate>): VolumeClaimInfo {
  const accessModes = spec?.accessModes ?? [];
  return {
    isExclusive: accessModes.includes('ReadWriteOncePod'),
    volumeName: spec?.volumeName,
    request: {
      className: metadata?.annotations?.[BETA_CLASS] ?? spec?.storageClassName,
      bytes: parseQuantity(spec?.resources?.requests?.storage ?? 0) ?? 0,
      accessModes,
      isBlock: spec?.volumeMode === 'Block',
      attributesClass: spec?.volumeAttributesClassName,
      selector: spec?.selector,
    },
  };
}

function summarizeClaim(claim: PersistentVolumeClaim): VolumeClaimInfo {
  const { uid, annotations = {} } = claim.metadata;
  const { request, isExclusive, volumeName } = unboundClaimOf(claim);
  const isBound = volumeName && 'pv.kubernetes.io/bind-completed' in annotations;
  return {
    owner: controllerOf(claim)?.uid,
    isExclusive,
    volumeName,
    ...(!isBound && { uid, request, selectedNode: annotations['volume.kubernetes.io/selected-node'] }),
    ...(claim.status?.phase === 'Lost' && { fault: 'has lost its volume' }),
    ...(isDeleting(claim) && { fault: 'is being deleted' }),
  };
}

/** The scheduler reads an in-tree disk's affinity as its CSI driver would, which needs no beta label on the node. */
function withStableLabels(reach: Reach): Reach {
  return reach?.flatMap((term) => {
    const matchExpressions = term.matchExpressions?.map((each) => ({
      ...each,
      key: stableLabelOf(each.key),
    }));
    const stable = { ...term, matchExpressions };
    return isDeepStrictEqual(term, stable) ? term : [term, stable];
  });
}

function summarizeVolume(volume: PersistentVolume): VolumeInfo | undefined {
  const { name, labels, annotations } = volume.metadata;
  const { spec = {}, status: { phase = 'Pending' } = {} } = volume;
  // Such a volume still names its claim, which has gone. Another may have that name by now.
  if (phase === 'Released' || phase === 'Failed') return undefined;
  const { csi, claimRef } = spec;
  const driver = csi?.driver ?? MIGRATED.find(({ source }) => spec[source])?.driver;
  const reach = spec.nodeAffinity?.required?.nodeSelectorTerms;
  const zones = Object.entries(labels ?? {}).filter(([key]) => ZONE_LABELS.includes(key));
  const isOffered = !isDeleting(volume) && (phase === 'Available' || (claimRef && phase === 'Pending'));
  return {
    name,
    reach: !csi && driver ? withStableLabels(reach) : reach,
    zones: zones.length > 0 ? Object.fromEntries(zones) : undefined,
    attachment: driver === undefined ? undefined : { driver, handle: csi?.volumeHandle ?? name },
    claim: claimRef && {
      key: keyOf({ namespace: claimRef.namespace, name: claimRef.name ?? '' }),
      uid: claimRef.uid,
    },
    ...(isOffered && {
      offer: {
        className: annotations?.[BETA_CLASS] ?? spec.storageClassName,
        bytes: parseQuantity(spec.capacity?.storage ?? 0) ?? 0,
        accessModes: spec.accessModes ?? [],
        isBlock: spec.volumeMode === 'Block',
        attributesClass: spec.volumeAttributesClassName,
        labels,
      },
    }),
  };
}

/** Other namespaces' claims are not needed: each volume names its own. */
export const VOLUME_CLAIMS = summariesOf(PersistentVolumeClaims, {
  summarize: summarizeClaim,
  indexKeys: ({ volumeName }) => (volumeName ? [volumeName] : []),
});

export const VOLUMES = summariesOf(PersistentVolumes, {
  summarize: summarizeVolume,
  indexKeys: ({ claim }) => (claim ? [claim.key] : []),
});

export const STORAGE_CLASSES = summariesOf(StorageClasses, {
  summarize: ({ metadata, provisioner, volumeBindingMode, allowedTopologies }): StorageClassInfo => ({
    name: metadata.name,
    waitsForConsumer: volumeBindingMode === 'WaitForFirstConsumer',
    ...(provisioner !== 'kubernetes.io/no-provisioner' && {
      driver: MIGRATED.find(({ plugin }) => plugin === provisioner)?.driver ?? provisioner,
    }),
    allowedTopologies: allowedTopologies?.map(({ matchLabelExpressions = [] }) => ({
      matchExpressions: matchLabelExpressions.map((each) => ({ ...each, operator: 'In' })),
    })),
    ...(DEFAULT_CLASS.some((key) => metadata.annotations?.[key] === 'true') && {
      defaultSince: metadata.creationTimestamp,
    }),
  }),
});

export const NODE_DRIVERS = summariesOf(CSINodes, {
  summarize: ({ spec }): NodeDrivers | undefined => {
    // A node with no driver has `drivers: null`.
    if (!Array.isArray(spec.drivers)) return undefined;
    return new Map(
      spec.drivers.map(({ name, allocatable, topologyKeys }) => [
        name,
        { limit: allocatable?.count, topologyKeys: topologyKeys ?? [] },
      ]),
    );
  },
});

export const CAPACITY_DRIVERS = summariesOf(CSIDrivers, {
  summarize: ({ spec }): true | undefined => (spec.storageCapacity ? true : undefined),
});
