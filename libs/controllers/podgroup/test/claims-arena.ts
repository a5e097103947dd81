import {
  DeviceClasses,
  type Labels,
  PersistentVolumeClaims,
  PersistentVolumes,
  ResourceClaimTemplates,
  ResourceSlices,
} from '@tutti/kube';
import { eventually, findCondition, kubernetesAtLeast, type TestCluster } from '@tutti/testing';
import type { Arena } from './arena.ts';
import {
  deviceClass,
  deviceSlice,
  devicesOf,
  deviceTemplate,
  volume,
  volumeClaim,
} from './claims-fixtures.ts';

export const HAS_DEVICES = kubernetesAtLeast(34);
if (!HAS_DEVICES) console.warn('Skipping device claims: resource.k8s.io/v1 needs Kubernetes 1.34.');
export const testDevices = HAS_DEVICES ? test.concurrent : test.skip;

/** Waits until the group names the cause, and then has all its members gated and none nominated. */
export async function isHeld(arena: Arena, group: string, members: number, cause: string): Promise<void> {
  await eventually(async () => {
    const admitted = findCondition(await arena.read(group), 'Admitted');
    expect(admitted).toMatchObject({ status: 'False', message: expect.stringContaining(cause) as string });
    expect((await arena.pods(group)).filter(({ status }) => status?.nominatedNodeName)).toEqual([]);
  });
  expect(await arena.census(group)).toEqual({ gated: members, bound: 0 });
}

export async function nodesOf(arena: Arena, group: string): Promise<(string | undefined)[]> {
  return (await arena.pods(group)).map(({ spec }) => spec.nodeName).sort();
}

/** A volume, and a claim that is bound to it. */
export async function addBoundClaim(
  { client }: TestCluster,
  { namespace }: Arena,
  name: string,
  on?: Labels,
): Promise<void> {
  const volumeName = `${namespace}-${name}`;
  await client.create(PersistentVolumes, volume(volumeName, on));
  // The controller must know the volume first, or it finds the claim lost.
  await eventually(async () => {
    expect((await client.get(PersistentVolumes, { name: volumeName })).status?.phase).toBe('Available');
  });
  // Left to bind it, the controller often loses a race with itself and tries again only after 15 s.
  const annotations = { 'pv.kubernetes.io/bind-completed': 'yes' };
  await client.create(PersistentVolumeClaims, {
    ...volumeClaim(namespace, name, { volumeName }),
    metadata: { namespace, name, annotations },
  });
}

/** A DeviceClass named as the arena is, and the template `one` for one of its devices. */
export async function addDeviceClass(
  { client }: TestCluster,
  { namespace }: Arena,
  extendedResource?: string,
): Promise<void> {
  await client.create(DeviceClasses, deviceClass(namespace, extendedResource));
  await client.create(ResourceClaimTemplates, deviceTemplate(namespace, 'one', devicesOf(namespace)));
}

export async function addNodeWithDevices(
  { client }: TestCluster,
  arena: Arena,
  devices: Parameters<typeof deviceSlice>[2],
): Promise<string> {
  const node = await arena.addNode({});
  await client.create(ResourceSlices, deviceSlice(arena.namespace, node, devices));
  return node;
}
