import { SimulatedDask, startTestCluster, type TestCluster, eventually } from '@tutti/testing';
import { DominoSubject } from './support/domino.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  await cluster.startManager();
});
afterAll(() => cluster.stop());

test('with retireOnDrain, a drain evicts no worker, and they leave the cordoned node with their results', async () => {
  const tolerations = [{ key: 'apart', operator: 'Exists' }];
  const addNode = (name: string) =>
    cluster.nodes.add({ name, labels: { pool: 'a' }, taints: [{ key: 'apart', effect: 'NoSchedule' }] });
  await addNode('a-1');
  const worker = { retireOnDrain: true, nodeSelector: { pool: 'a' }, tolerations };
  const subject = await DominoSubject.running(cluster, 2, { worker });
  const scheduler = dask.schedulerOf(subject.key);
  const keys = scheduler.scatter();
  const drain = () => cluster.kubectl(['drain', 'a-1', '--timeout=3s']);
  await expect(drain()).rejects.toThrow('disruption budget');
  await addNode('a-2');
  await eventually(async () =>
    expect((await subject.settles(2)).map(({ spec }) => spec.nodeName)).toEqual(['a-2', 'a-2']),
  );
  await drain();
  expect([scheduler.lost, scheduler.keys]).toEqual([[], keys]);
});
