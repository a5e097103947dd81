import { Pods } from '@tutti/kube';
import { eventually, SimulatedDask, startTestCluster, type TestCluster } from '@tutti/testing';
import { DominoSubject } from './support/domino.ts';
import { CLOSED, hasBudgets, Pool } from './support/drains.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  await cluster.startManager();
});
afterAll(() => cluster.stop());

// These workers run no hook, so the eviction of any that has started would lose its results.
test.concurrent.each([
  [1, undefined],
  [1, true],
  [2, undefined],
  [2, true],
])('a first kubectl drain finishes with %d workers and retireOnDrain %s', async (replicas, retireOnDrain) => {
  const pool = await Pool.create(cluster);
  const subject = await DominoSubject.running(cluster, replicas, {
    worker: { retireOnDrain, ...pool.placement },
  });
  const scheduler = dask.schedulerOf(subject.key);
  const keys = scheduler.scatter();
  await pool.cordon();
  await hasBudgets(cluster, subject.key, { 'calc-dask-scheduler': 1, 'calc-dask-worker': CLOSED });

  // The workers move only once the drain has noted their names.
  const drained = pool.drain();
  await eventually(async () => {
    const requests = await cluster.audit.requests({ user: 'admin' });
    expect(requests).toContainEqual(
      expect.objectContaining({ subresource: 'eviction', namespace: subject.key.namespace, code: 429 }),
    );
  });
  await pool.addSecond();
  await drained;

  await eventually(async () => {
    const pods = await subject.settles(replicas);
    expect(pods.map(({ spec }) => spec.nodeName)).toEqual(Array(replicas).fill(pool.second));
    expect((await subject.set('worker')).spec?.template.spec?.schedulingGates).toBeUndefined();
  });
  expect([scheduler.lost, scheduler.keys]).toEqual([[], keys]);
});

test.concurrent('a drain finishes when the scheduler that held it is deleted by hand', async () => {
  const pool = await Pool.create(cluster);
  const subject = await DominoSubject.running(cluster, 1, { scheduler: pool.placement });
  dask.schedulerOf(subject.key).scatter();
  await pool.addSecond();
  const drained = pool.drain();
  await subject.reaches('SchedulerHoldsNode', 'ReadyForDrain');
  const [pod] = await subject.pods('scheduler');
  await cluster.client.delete(Pods, pod!.metadata);
  await drained;
  await eventually(async () =>
    expect((await subject.pods('scheduler')).map(({ spec }) => spec.nodeName)).toEqual([pool.second]),
  );
});
