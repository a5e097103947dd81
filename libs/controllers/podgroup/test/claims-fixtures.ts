// Volumes and devices, as their drivers and users would write them. No driver runs.
import type {
  DeviceClass,
  Draft,
  Labels,
  PersistentVolume,
  PersistentVolumeClaim,
  PodSpec,
  ResourceClaim,
  ResourceClaimTemplate,
  ResourceSlice,
  StorageClass,
} from '@tutti/kube';

type VolumeSpec = NonNullable<PersistentVolume['spec']>;
type VolumeClaimSpec = NonNullable<PersistentVolumeClaim['spec']>;
type DeviceClaim = NonNullable<ResourceClaim['spec']['devices']>;
type Device = NonNullable<ResourceSlice['spec']['devices']>[number];
type NodeSelector = NonNullable<ResourceSlice['spec']['nodeSelector']>;

/** For `kubernetesControllers`: they bind volumes, and make the claims of templates. */
export const VOLUME_CONTROLLERS = ['persistentvolume-binder', 'ephemeral-volume'];
export const DEVICE_CONTROLLERS = ['resourceclaim'];

export const ZONE = 'topology.kubernetes.io/zone';
export const HOSTNAME = 'kubernetes.io/hostname';
export const CSI_DRIVER = 'disks.example.com';

export function nodesWith(labels: Labels): NodeSelector {
  const matchExpressions = Object.entries(labels).map(([key, value]) => ({
    key,
    operator: 'In',
    values: [value],
  }));
  return { nodeSelectorTerms: [{ matchExpressions }] };
}

/** Its claims wait for their first pod, and then get a volume that exists. */
export function storageClass(name: string, more: Partial<StorageClass> = {}): Draft<StorageClass> {
  return {
    metadata: { name },
    provisioner: 'kubernetes.io/no-provisioner',
    volumeBindingMode: 'WaitForFirstConsumer',
    ...more,
  };
}

/** Only nodes with the labels `on` reach it. */
export function volume(name: string, on?: Labels, spec: VolumeSpec = {}): Draft<PersistentVolume> {
  return {
    metadata: { name },
    spec: {
      capacity: { storage: '1Gi' },
      accessModes: ['ReadWriteMany'],
      csi: { driver: CSI_DRIVER, volumeHandle: name },
      nodeAffinity: on && { required: nodesWith(on) },
      ...spec,
    },
  };
}

export function volumeClaimSpec(spec: VolumeClaimSpec): VolumeClaimSpec {
  return { accessModes: ['ReadWriteMany'], resources: { requests: { storage: '1Gi' } }, ...spec };
}

/** Give it a `volumeName` or a `storageClassName`. */
export function volumeClaim(
  namespace: string,
  name: string,
  spec: VolumeClaimSpec,
): Draft<PersistentVolumeClaim> {
  return { metadata: { namespace, name }, spec: volumeClaimSpec(spec) };
}

export function mounting(...claims: string[]): Pick<PodSpec, 'volumes'> {
  return { volumes: claims.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } })) };
}

/** A generic ephemeral volume, so a claim for each pod. */
export function withScratch(storageClassName?: string): Pick<PodSpec, 'volumes'> {
  const volumeClaimTemplate = { spec: volumeClaimSpec({ storageClassName }) };
  return { volumes: [{ name: 'scratch', ephemeral: { volumeClaimTemplate } }] };
}

export function driverOf(className: string): string {
  return `${className}.example.com`;
}

/** It selects the devices that `deviceSlice` publishes for it. */
export function deviceClass(name: string, extendedResourceName?: string): Draft<DeviceClass> {
  const expression = `device.driver == "${driverOf(name)}"`;
  return { metadata: { name }, spec: { selectors: [{ cel: { expression } }], extendedResourceName } };
}

/** A whole pool, on one node unless `spec` says otherwise. */
export function deviceSlice(
  className: string,
  nodeName: string,
  devices: number | Omit<Device, 'name'>[],
  spec: Partial<ResourceSlice['spec']> = {},
): Draft<ResourceSlice> {
  const each = typeof devices === 'number' ? Array.from({ length: devices }, () => ({})) : devices;
  return {
    metadata: { name: `${className}-${nodeName}` },
    spec: {
      driver: driverOf(className),
      pool: { name: nodeName, generation: 1, resourceSliceCount: 1 },
      nodeName,
      devices: each.map((device, index) => ({ name: `device-${index}`, ...device })),
      ...spec,
    },
  };
}

export function devicesOf(deviceClassName: string, count = 1, expression?: string): DeviceClaim {
  const selectors = expression === undefined ? undefined : [{ cel: { expression } }];
  return { requests: [{ name: 'main', exactly: { deviceClassName, count, selectors } }] };
}

export function deviceClaim(namespace: string, name: string, devices: DeviceClaim): Draft<ResourceClaim> {
  return { metadata: { namespace, name }, spec: { devices } };
}

export function deviceTemplate(
  namespace: string,
  name: string,
  devices: DeviceClaim,
): Draft<ResourceClaimTemplate> {
  return { metadata: { namespace, name }, spec: { spec: { devices } } };
}

export function claiming(resourceClaimName: string): Pick<PodSpec, 'resourceClaims'> {
  return { resourceClaims: [{ name: 'devices', resourceClaimName }] };
}

export function claimingFrom(resourceClaimTemplateName: string): Pick<PodSpec, 'resourceClaims'> {
  return { resourceClaims: [{ name: 'devices', resourceClaimTemplateName }] };
}
