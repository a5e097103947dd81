import { eventually, SimulatedDask, startTestCluster } from '@tutti/testing';
import { specOf, Subject } from './support/fixture.ts';

const NONE = { retired: 0, forced: 0, interrupted: 0, cancelled: 0 };

const dask = new SimulatedDask();
let cluster, proxy, manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  proxy = await cluster.startProxy();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
});
afterAll(() => cluster.stop());
// Each test thereby also shows that a restart counts nothing of the one before again.
beforeEach(() => manager.restart());

async function holdingData(spec) {
  const subject = await Subject.inNewNamespace(cluster);
  await subject.create(spec);
  const pods = await subject.settles(spec.workers.replicas);
  dask.schedulerOf(subject.key).scatter();
  return { subject, pods };
}

async function outcomes() {
  await manager.idle();
  const series = (await manager.metrics()).filter(({ name }) => name === 'tutti_dask_retirements_total');
  return Object.fromEntries(series.map(({ labels, value }) => [labels.outcome, value]));
}

test('each retired worker counts once, though its deletion is retried', async () => {
  const { subject } = await holdingData(specOf(3));
  const fault = proxy.respond({ method: 'DELETE', path: '/pods/', times: 3 }, { code: 500 });
  await subject.scale(1);
  await subject.settles(1);
  expect([fault.hits, await outcomes()]).toEqual([3, { ...NONE, retired: 2 }]);
});

test('a removal at the deadline counts as forced, and as nothing else', async () => {
  const { subject } = await holdingData(specOf(1, { forceRemovalAfterSeconds: 1 }));
  await subject.scale(0);
  await subject.settles(0);
  expect(await outcomes()).toEqual({ ...NONE, forced: 1 });
});

test('a cancellation counts once, though its status write meets a conflict', async () => {
  const { subject } = await holdingData(specOf(2));
  await subject.scale(0);
  await subject.reaches('RetirementRefused');
  await eventually(async () =>
    expect(
      await manager.metric('tutti_dask_workers_retiring', { object_namespace: subject.key.namespace }),
    ).toBe(2),
  );
  const body = { kind: 'Status', code: 409, reason: 'Conflict' };
  const fault = proxy.respond({ method: 'PATCH', path: '/status', times: 2 }, { code: 409, body });
  await subject.scale(2);
  await subject.settles(2);
  expect([fault.hits, await outcomes()]).toEqual([2, { ...NONE, cancelled: 2 }]);
});

test('a worker that dies while it is being retired counts as interrupted', async () => {
  const { subject, pods } = await holdingData(specOf(1));
  await subject.scale(0);
  await subject.reaches('RetirementRefused');
  await cluster.nodes.fail(pods[0]);
  await subject.settles(0);
  expect(await outcomes()).toEqual({ ...NONE, interrupted: 1 });
});
