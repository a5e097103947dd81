import {
  DeviceClasses,
  isDeleting,
  type ResourceClaim,
  ResourceClaims,
  ResourceClaimTemplates,
  type ResourceSlice,
  ResourceSlices,
} from '@tutti/kube';
import { controllerOf } from '@tutti/runtime';
import { onlyNode, type Reach } from './reach.ts';
import { type Summaries, summariesOf } from './summaries.ts';

export type DeviceSpec = Omit<NonNullable<ResourceClaim['spec']['devices']>, 'config'>;
type PublishedDevice = NonNullable<ResourceSlice['spec']['devices']>[number];

export interface DeviceClaimInfo {
  /** Of a claim that was made for a pod: `generatedId` of the two. */
  generatedAs?: string;
  isDeleting: boolean;
  /** Left out while the claim is in use by the pod that it was made for, since it is never allocated again. */
  spec?: DeviceSpec;
  /** `devices` are the ids of those that it keeps from others. */
  allocation?: { reach: Reach; devices: readonly string[] };
  /** The uids of the pods that it is reserved for. */
  consumers: readonly string[];
}

export interface Device extends Pick<PublishedDevice, 'attributes' | 'capacity'> {
  /** `driver/pool/name`. */
  id: string;
  driver: string;
  /** For a device of one node, as most are. */
  node?: string;
  reach: Reach;
  /** Once allocated, it can be used only from the node that it was allocated for. */
  bindsToNode: boolean;
  /** Several claims can have it at once. */
  isShareable: boolean;
  /** What it uses of the features that are not modelled. */
  unjudged?: readonly string[];
}

export interface SliceInfo {
  /** `driver/pool`. */
  pool: string;
  generation: number;
  slicesInPool: number;
  devices: readonly Device[];
}

export interface DeviceClassInfo {
  name: string;
  created: string;
  expressions: readonly string[];
  extendedResource?: string;
}

export interface DeviceState {
  /** Indexed by `generatedAs`, by each consumer and by each device. */
  claims: Summaries<DeviceClaimInfo>;
  templates: Summaries<DeviceSpec>;
  /** Indexed by pool. */
  slices: Summaries<SliceInfo>;
  /** Indexed by the extended resources that they serve. */
  classes: Summaries<DeviceClassInfo>;
}

/** With no name, the claim that the scheduler makes for the pod's extended resources. */
export function generatedId(podUid: string, podClaimName = ''): string {
  return `${podUid}:${podClaimName}`;
}

export function expressionsOf(selectors: readonly { cel?: { expression: string } }[] = []): string[] {
  return selectors.map(({ cel }) => cel?.expression ?? '');
}

function specOf({ devices: { requests, constraints } = {} }: ResourceClaim['spec']): DeviceSpec {
  return { requests, constraints };
}

function summarizeClaim(claim: ResourceClaim): DeviceClaimInfo {
  const { allocation, reservedFor = [] } = claim.status ?? {};
  const { annotations = {} } = claim.metadata;
  const owner = controllerOf(claim);
  const podClaimName = annotations['resource.kubernetes.io/pod-claim-name'];
  const isGenerated =
    owner?.kind === 'Pod' &&
    (podClaimName !== undefined || 'resource.kubernetes.io/extended-resource-claim' in annotations);
  return {
    generatedAs: isGenerated ? generatedId(owner.uid, podClaimName) : undefined,
    isDeleting: isDeleting(claim),
    spec: isGenerated && reservedFor.length > 0 ? undefined : specOf(claim.spec),
    allocation: allocation && {
      reach: allocation.nodeSelector?.nodeSelectorTerms,
      devices: (allocation.devices?.results ?? [])
        .filter(({ adminAccess, shareID }) => !adminAccess && shareID === undefined)
        .map(({ driver, pool, device }) => `${driver}/${pool}/${device}`),
    },
    consumers: reservedFor.map(({ uid }) => uid),
  };
}

function summarizeSlice({ spec }: ResourceSlice): SliceInfo {
  const { driver } = spec;
  const pool = `${driver}/${spec.pool.name}`;
  const devices = (spec.devices ?? []).map((device): Device => {
    const { nodeName, nodeSelector } = spec.perDeviceNodeSelection ? device : spec;
    const unjudged = [
      ...(device.consumesCounters?.length ? ['partitionable devices'] : []),
      ...(device.allowMultipleAllocations ? ['the consumable capacity of devices'] : []),
      ...(device.taints?.length ? ['device taints'] : []),
      ...(device.bindingConditions?.length ? ['the binding conditions of devices'] : []),
    ];
    return {
      id: `${pool}/${device.name}`,
      driver,
      attributes: device.attributes,
      capacity: device.capacity,
      node: nodeName,
      reach: nodeSelector?.nodeSelectorTerms,
      bindsToNode: device.bindsToNode ?? false,
      isShareable: device.allowMultipleAllocations ?? false,
      unjudged: unjudged.length > 0 ? unjudged : undefined,
    };
  });
  const { generation, resourceSliceCount: slicesInPool } = spec.pool;
  return { pool, generation, slicesInPool, devices };
}

/** Where a claim that has this device can be used, if it was allocated for `node`. */
export function reachOf(device: Device, node: string): Reach {
  return device.node !== undefined || device.bindsToNode ? onlyNode(node) : device.reach;
}

/** A claim in any namespace can hold a device. */
export const DEVICE_CLAIMS = summariesOf(ResourceClaims, {
  optional: true,
  allNamespaces: true,
  summarize: summarizeClaim,
  // The three kinds of key cannot be equal: a uid has neither a colon nor a slash.
  indexKeys: ({ generatedAs, consumers, allocation }) => [
    ...(generatedAs === undefined ? [] : [generatedAs]),
    ...consumers,
    ...(allocation?.devices ?? []),
  ],
});

export const DEVICE_TEMPLATES = summariesOf(ResourceClaimTemplates, {
  optional: true,
  summarize: ({ spec }) => specOf(spec.spec),
});

export const SLICES = summariesOf(ResourceSlices, {
  optional: true,
  summarize: summarizeSlice,
  indexKeys: ({ pool }) => [pool],
});

export const DEVICE_CLASSES = summariesOf(DeviceClasses, {
  optional: true,
  summarize: ({ metadata, spec }): DeviceClassInfo => ({
    name: metadata.name,
    created: metadata.creationTimestamp,
    expressions: expressionsOf(spec.selectors),
    extendedResource: spec.extendedResourceName,
  }),
  indexKeys: ({ name, extendedResource }) => [
    `deviceclass.resource.kubernetes.io/${name}`,
    ...(extendedResource === undefined ? [] : [extendedResource]),
  ],
});
