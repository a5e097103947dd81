import { repositoryPath, startTestCluster, type TestCluster } from '@tutti/testing';
import { hasImage, Subject } from './support/fixture.ts';
import { INSTALL_TIMEOUT_MS, RealDask } from './support/real-dask.ts';
import { RealDaskPods } from './support/real-dask-pods.ts';

let dask: RealDask;
let pods: RealDaskPods;
let cluster: TestCluster;

beforeAll(async () => {
  dask = await RealDask.install();
  pods = new RealDaskPods(dask);
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [pods] });
  await cluster.startManager();
}, INSTALL_TIMEOUT_MS);
afterAll(() => {
  pods.endGracePeriods();
  return cluster.stop().finally(() => dask.stop());
});

test('with real Dask in the pods of the example, no value is lost to scaling or a rollout', async () => {
  const subject = await Subject.inNewNamespace(cluster, 'example');
  const kubectl = (...args: string[]) => cluster.kubectl(['-n', subject.key.namespace, ...args]);
  await kubectl('apply', '-f', repositoryPath('deploy/examples/dask.yaml'));
  const scheduler = await pods.schedulerOf('example');
  const values = await dask.scatter(scheduler, 3);
  expect(values).toEqual(['value 0', 'value 1', 'value 2']);
  await subject.settles(3);

  await subject.scale(1);
  await subject.settles(1);

  await subject.scale(0);
  await subject.reaches('RetirementRefused');
  await subject.scale(1);
  await subject.settles(1);

  const patch = [{ op: 'replace', path: '/spec/workers/template/spec/containers/0/image', value: 'dask:2' }];
  await kubectl('patch', 'clusters.dask.charmtx.com/example', '--type=json', '-p', JSON.stringify(patch));
  expect((await subject.settles(1)).map(hasImage('dask:2'))).toEqual([true]);
  expect(await dask.gather(scheduler)).toEqual(values);
}, 300_000);
