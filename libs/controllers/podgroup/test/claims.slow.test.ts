// Volumes and devices in depth, with the rights of an install that serves only some namespaces.
import {
  CSINodes,
  PersistentVolumeClaims,
  PersistentVolumes,
  Pods,
  ResourceClaims,
  ResourceClaimTemplates,
  StorageClasses,
} from '@tutti/kube';
import { buildPod, chartArguments, eventually, startTestCluster, type TestCluster } from '@tutti/testing';
import { Arena, asking, GPU, ONE_GPU } from './arena.ts';
import {
  addBoundClaim,
  addDeviceClass,
  addNodeWithDevices,
  HAS_DEVICES,
  isHeld,
  nodesOf,
  testDevices,
} from './claims-arena.ts';
import {
  claiming,
  claimingFrom,
  CSI_DRIVER,
  DEVICE_CONTROLLERS,
  deviceClaim,
  devicesOf,
  deviceTemplate,
  driverOf,
  HOSTNAME,
  mounting,
  storageClass,
  volume,
  VOLUME_CONTROLLERS,
  volumeClaim,
  withScratch,
  ZONE,
} from './claims-fixtures.ts';

let cluster: TestCluster;
const arenas: Arena[] = [];

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [],
    kubernetesControllers: [...VOLUME_CONTROLLERS, ...(HAS_DEVICES ? DEVICE_CONTROLLERS : [])],
    featureGates: HAS_DEVICES ? ['DRAExtendedResource'] : [],
  });
  while (arenas.length < 9) arenas.push(await Arena.create(cluster, []));
  const namespaces = arenas.map(({ namespace }) => namespace);
  await cluster.helm(chartArguments(['podgroup'], { replicas: 0, namespaces }));
  await cluster.startManager({ args: [`--namespaces=${namespaces.join(',')}`] });
});
afterAll(() => cluster.stop());

/** Of the StorageClass that is named as the arena is. */
async function addVolume({ namespace }: Arena, name: string, on: Record<string, string>): Promise<void> {
  await cluster.client.create(
    PersistentVolumes,
    volume(`${namespace}-${name}`, on, { storageClassName: namespace }),
  );
}

test.concurrent('each ephemeral volume needs a local volume of its own', async () => {
  const arena = arenas.pop()!;
  await cluster.client.create(StorageClasses, storageClass(arena.namespace));
  const [first, second] = [await arena.addNode({}), await arena.addNode({})];
  for (const name of ['a', 'b']) await addVolume(arena, name, { [HOSTNAME]: first });
  await arena.gang('sorters', 3, withScratch(arena.namespace));
  await isHeld(arena, 'sorters', 3, `no free volume of StorageClass ${arena.namespace}`);

  await addVolume(arena, 'c', { [HOSTNAME]: second });
  await arena.isPlaced('sorters', 3);
  expect(await nodesOf(arena, 'sorters')).toEqual([first, first, second].sort());
});

test.concurrent('members that share an unbound claim go to the one zone that has room for all', async () => {
  const arena = arenas.pop()!;
  const { namespace } = arena;
  await cluster.client.create(StorageClasses, storageClass(namespace));
  const add = (zone: string, count: number): Promise<string> =>
    arena.addNode({ capacity: { [GPU]: String(count) }, labels: { [ZONE]: zone } });
  for (const [zone, count] of Object.entries({ tiny: 1, small: 3 })) await add(zone, count);
  const large = [await add('large', 2), await add('large', 2)];
  for (const zone of ['tiny', 'small', 'large']) await addVolume(arena, zone, { [ZONE]: zone });
  await cluster.client.create(
    PersistentVolumeClaims,
    volumeClaim(namespace, 'data', { storageClassName: namespace }),
  );
  await arena.gang('readers', 4, { ...ONE_GPU, ...mounting('data') });
  await arena.isPlaced('readers', 4);
  expect(await nodesOf(arena, 'readers')).toEqual([...large, ...large].sort());
});

test.concurrent('members that share a volume that is yet to be provisioned land in one zone', async () => {
  const arena = arenas.pop()!;
  const { namespace } = arena;
  const zones = new Map<string | undefined, string>();
  for (const zone of ['small', 'large', 'large']) {
    const name = await arena.addNode({
      capacity: { [GPU]: zone === 'small' ? '3' : '2' },
      labels: { [ZONE]: zone },
    });
    const drivers = [{ name: CSI_DRIVER, nodeID: name, topologyKeys: [ZONE] }];
    await cluster.client.create(CSINodes, { metadata: { name }, spec: { drivers } });
    zones.set(name, zone);
  }
  await cluster.client.create(StorageClasses, storageClass(namespace, { provisioner: CSI_DRIVER }));
  const { metadata } = await cluster.client.create(
    PersistentVolumeClaims,
    volumeClaim(namespace, 'data', { storageClassName: namespace }),
  );
  await arena.gang('readers', 4, { ...ONE_GPU, ...mounting('data') });

  // What the driver's provisioner would do.
  const zone = await eventually(async () => {
    const { annotations } = (await cluster.client.get(PersistentVolumeClaims, metadata)).metadata;
    const selected = zones.get(annotations?.['volume.kubernetes.io/selected-node']);
    expect(selected).toBeDefined();
    return selected!;
  });
  expect(zone).toBe('large');
  const claimRef = { namespace, name: 'data', uid: metadata.uid };
  await cluster.client.create(
    PersistentVolumes,
    volume(namespace, { [ZONE]: zone }, { storageClassName: namespace, claimRef }),
  );
  await arena.isPlaced('readers', 4);
});

test.concurrent(
  "a volume of a namespace that is not served counts against a node's attach limit",
  async () => {
    const arena = arenas.pop()!;
    const name = await arena.addNode({});
    const drivers = [{ name: CSI_DRIVER, nodeID: name, allocatable: { count: 2 } }];
    await cluster.client.create(CSINodes, { metadata: { name }, spec: { drivers } });
    const other = await Arena.create(cluster, []);
    await addBoundClaim(cluster, other, 'theirs');
    const holder = { namespace: other.namespace, name: 'holder' };
    await cluster.client.create(Pods, buildPod(holder, { ...mounting('theirs'), nodeName: name }));
    await arena.group('writers', { minMember: 2 });
    for (const claim of ['a', 'b']) await addBoundClaim(cluster, arena, claim);
    for (const claim of ['a', 'b']) await arena.add('writers', 1, mounting(claim));
    await isHeld(arena, 'writers', 2, `too many volumes of ${CSI_DRIVER}`);

    await cluster.client.delete(Pods, holder);
    await arena.isPlaced('writers', 2);
  },
);

testDevices('a device that a namespace which is not served has is not promised to a gang', async () => {
  const arena = arenas.pop()!;
  await addDeviceClass(cluster, arena);
  await addNodeWithDevices(cluster, arena, 2);
  const holder = { namespace: await cluster.createNamespace(), name: 'holder' };
  await cluster.client.create(
    ResourceClaims,
    deviceClaim(holder.namespace, 'theirs', devicesOf(arena.namespace)),
  );
  await cluster.client.create(Pods, buildPod(holder, claiming('theirs')));
  await eventually(async () => expect((await cluster.client.get(Pods, holder)).spec.nodeName).toBeDefined());
  await arena.gang('trainers', 2, claimingFrom('one'));
  await isHeld(arena, 'trainers', 2, 'room for 1 of 2');

  await cluster.client.delete(Pods, holder);
  await arena.isPlaced('trainers', 2);
});

testDevices('selectors and matchAttribute mean what they mean to the scheduler', async () => {
  const arena = arenas.pop()!;
  const { namespace } = arena;
  const driver = driverOf(namespace);
  const device = (memory: string, numa: number): object => ({
    attributes: { numa: { int: numa } },
    capacity: { memory: { value: memory } },
  });
  await addDeviceClass(cluster, arena);
  const expression = `has(device.attributes["${driver}"].numa) && device.capacity["${driver}"].memory.isGreaterThan(quantity("40Gi"))`;
  const pair = {
    ...devicesOf(namespace, 2, expression),
    constraints: [{ matchAttribute: `${driver}/numa` }],
  };
  await cluster.client.create(ResourceClaimTemplates, deviceTemplate(namespace, 'pair', pair));
  await addNodeWithDevices(cluster, arena, [device('40Gi', 0), device('40Gi', 0), {}]);
  await addNodeWithDevices(cluster, arena, [device('80Gi', 0), device('80Gi', 1)]);
  const first = await addNodeWithDevices(
    cluster,
    arena,
    [0, 1, 1].map((numa) => device('80Gi', numa)),
  );
  await arena.gang('trainers', 2, claimingFrom('pair'));
  await isHeld(arena, 'trainers', 2, 'room for 1 of 2');

  const second = await addNodeWithDevices(cluster, arena, [device('80Gi', 0), device('80Gi', 0)]);
  await arena.isPlaced('trainers', 2);
  expect(await nodesOf(arena, 'trainers')).toEqual([first, second].sort());
});

testDevices("members that share a claim need room on its device's node", async () => {
  const arena = arenas.pop()!;
  await addDeviceClass(cluster, arena);
  await cluster.client.create(
    ResourceClaims,
    deviceClaim(arena.namespace, 'shared', devicesOf(arena.namespace)),
  );
  for (const count of [1, 1]) await addNodeWithDevices(cluster, arena, count);
  // A node has 1000 CPUs.
  await arena.gang('large', 3, { ...asking({ cpu: '400' }), ...claiming('shared') });
  await isHeld(arena, 'large', 3, 'room for 2 of 3');
  await arena.gang('small', 3, { ...asking({ cpu: '300' }), ...claiming('shared') });
  await arena.isPlaced('small', 3);
});

for (const [kind, resourceOf] of Object.entries({
  'its extendedResourceName': (name: string) => `example.com/${name}`,
  'its own name': (name: string) => `deviceclass.resource.kubernetes.io/${name}`,
})) {
  testDevices(`a DeviceClass serves an extended resource by ${kind}`, async () => {
    const arena = arenas.pop()!;
    await addDeviceClass(cluster, arena, `example.com/${arena.namespace}`);
    await addNodeWithDevices(cluster, arena, 3);
    await arena.gang('trainers', 2, asking({ [resourceOf(arena.namespace)]: '2' }));
    await isHeld(arena, 'trainers', 2, 'room for 1 of 2');

    await addNodeWithDevices(cluster, arena, 2);
    await arena.isPlaced('trainers', 2);
  });
}
