// The rollback with no timeout set, which takes a minute.
import { formatTime } from '@tutti/kube';
import { eventually, startTestCluster, type TestCluster } from '@tutti/testing';
import { CURRENT } from '../src/apis.ts';
import { ONE_GPU } from './arena.ts';
import { addJob, refuseBindings, withRefusingNode } from './workloads.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await refuseBindings(cluster);
});
afterAll(() => cluster.stop());

test('a half-placed gang is rolled back after a minute, but not one that release 0.1.0 left', async () => {
  const [old] = await withRefusingNode(cluster, 1);
  const { metadata } = await old.group('g', { minMember: 2 });
  await addJob(cluster, old, 'g', { parallelism: 2, pod: { ...ONE_GPU, schedulingGates: [] } });
  await eventually(async () => expect(await old.census('g')).toEqual({ gated: 0, bound: 1 }));
  const uids = async () => (await old.pods('g')).map((pod) => pod.metadata.uid);
  const before = await uids();
  const admission = { time: formatTime(new Date(Date.now() - 3_600_000)), witness: before[0] };
  await cluster.client.patch(CURRENT.kind, metadata, { status: { admission } }, 'status');

  await cluster.startManager();
  const [arena] = await withRefusingNode(cluster, 1);
  await arena.group('g', { minMember: 2 });
  await addJob(cluster, arena, 'g', { parallelism: 2 });
  await eventually(async () => expect(await arena.census('g')).toEqual({ gated: 0, bound: 1 }));
  await eventually(async () => expect(await arena.census('g')).toEqual({ gated: 2, bound: 0 }), {
    timeout: 120_000,
  });
  await arena.says('g', 'BackingOff', '1 of 2 placed 60 s after their release');

  await old.says('g', 'NotPlaced', '1 of 2 placed');
  expect(await uids()).toEqual(before);
});
