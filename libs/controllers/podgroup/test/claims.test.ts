import { startTestCluster, type TestCluster } from '@tutti/testing';
import { Arena, GPU, ONE_GPU } from './arena.ts';
import {
  addBoundClaim,
  addDeviceClass,
  addNodeWithDevices,
  HAS_DEVICES,
  isHeld,
  nodesOf,
  testDevices,
} from './claims-arena.ts';
import { claimingFrom, DEVICE_CONTROLLERS, mounting, VOLUME_CONTROLLERS, ZONE } from './claims-fixtures.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [],
    kubernetesControllers: [...VOLUME_CONTROLLERS, ...(HAS_DEVICES ? DEVICE_CONTROLLERS : [])],
  });
  await cluster.startManager();
});
afterAll(() => cluster.stop());

function gpus(count: number, zone: string): Parameters<Arena['addNode']>[0] {
  return { capacity: { [GPU]: String(count) }, labels: { [ZONE]: zone } };
}

test.concurrent('four pods that share a volume whose zone has 2 GPUs are held, until it has 4', async () => {
  const arena = await Arena.create(cluster, [gpus(8, 'far')]);
  const first = await arena.addNode(gpus(2, 'near'));
  await addBoundClaim(cluster, arena, 'data', { [ZONE]: 'near' });
  await arena.gang('readers', 4, { ...ONE_GPU, ...mounting('data') });
  await isHeld(arena, 'readers', 4, 'room for 2 of 4');

  const second = await arena.addNode(gpus(2, 'near'));
  await arena.isPlaced('readers', 4);
  expect(await nodesOf(arena, 'readers')).toEqual([first, first, second, second].sort());
});

test.concurrent(
  'a gang of 8 that names a missing claim leaves its GPUs to others, and starts once it is there',
  async () => {
    const arena = await Arena.withGpus(cluster, 8);
    await arena.gang('early', 8, { ...ONE_GPU, ...mounting('data') });
    await isHeld(arena, 'early', 8, 'PersistentVolumeClaim data does not exist');
    await arena.gang('later', 8);
    await arena.isPlaced('later', 8);
    await arena.finish('later');

    await addBoundClaim(cluster, arena, 'data');
    await arena.isPlaced('early', 8);
  },
);

testDevices('four claims on two devices are held, until there are four', async () => {
  const arena = await Arena.create(cluster, [{}]);
  await addDeviceClass(cluster, arena);
  const first = await addNodeWithDevices(cluster, arena, 2);
  await arena.gang('trainers', 4, claimingFrom('one'));
  await isHeld(arena, 'trainers', 4, `room for 2 of 4: not enough devices of DeviceClass ${arena.namespace}`);

  const second = await addNodeWithDevices(cluster, arena, 2);
  await arena.isPlaced('trainers', 4);
  expect(await nodesOf(arena, 'trainers')).toEqual([first, first, second, second].sort());
});

testDevices(
  'of two gangs of 4 on 6 devices, one runs whole, and the other when it has finished',
  async () => {
    const arena = await Arena.create(cluster, []);
    await addDeviceClass(cluster, arena);
    for (const count of [3, 3]) await addNodeWithDevices(cluster, arena, count);
    const job = { ...claimingFrom('one'), restartPolicy: 'Never' };
    for (const name of 'ab') await arena.group(name, { minMember: 4 });
    for (const name of 'abababab') await arena.add(name, 1, job);
    const [first, second] = await arena.onePlacedOf('a', 'b', 4);
    await arena.says(second, 'WaitingForRoom', 'room for 2 of 4');
    expect(await arena.census(second)).toEqual({ gated: 4, bound: 0 });

    await arena.finish(first);
    await arena.isPlaced(second, 4);
  },
);
