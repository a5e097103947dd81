import { CustomResourceDefinitions, Services, StatefulSets } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DominoClusters } from '../src/apis/domino/kind.ts';
import { SKIP } from './support/domino-upstream.ts';
import { dominoSpec, DominoSubject, hasOnly, RESOURCES } from './support/domino.ts';

let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [new SimulatedDask()] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

test('the skip annotation pauses everything, deletion included', async () => {
  const subject = await DominoSubject.running(cluster, 1);
  await subject.annotate({ [SKIP]: 'true' });
  await subject.hasEvent('Normal Paused');
  await subject.scale(2);
  await cluster.client.delete(Services, subject.childKey('proxy'));
  await cluster.client.delete(DominoClusters, subject.key);
  // The restart makes it look at every cluster, this one among them.
  await expectNoWritesAtRest(cluster, manager);
  expect(await subject.pods()).toHaveLength(2);
  expect(await subject.names(Services)).not.toContain('calc-dask-proxy');

  await subject.annotate({ [SKIP]: null });
  await hasOnly(subject, StatefulSets, []);
});

test('a label that is taken out of the spec leaves every child', async () => {
  const subject = await DominoSubject.inNewNamespace(cluster);
  await subject.create(dominoSpec(1, { globalLabels: { gone: 'soon' }, worker: { labels: { own: 'a' } } }));
  await subject.settles(1);
  const { namespace } = subject.key;
  const labelled = async (labelSelector: string) => [
    (await cluster.client.list(Services, { namespace, labelSelector })).length,
    (await cluster.client.list(StatefulSets, { namespace, labelSelector })).length,
  ];
  expect(await labelled('gone')).toEqual([3, 2]);
  expect(await labelled('own')).toEqual([0, 1]);

  await subject.edit({ globalLabels: null, worker: { labels: null } });
  await eventually(async () => {
    expect(await labelled('gone')).toEqual([0, 0]);
    expect(await labelled('own')).toEqual([0, 0]);
  });
});

test("a cluster that somebody else's finalizer holds is Stopping", async () => {
  const subject = await DominoSubject.inNewNamespace(cluster);
  await subject.create(dominoSpec(0), { finalizers: ['example.com/hold'] });
  await subject.settles(0);
  await cluster.client.delete(DominoClusters, subject.key);
  await subject.reaches('Deleting');
  const { metadata, status } = await subject.read();
  expect([metadata.finalizers, status?.clusterStatus, status?.startTime]).toEqual([
    ['example.com/hold'],
    'Stopping',
    undefined,
  ]);
});

test("an invalid object from under upstream's CRD is explained, released, and can be mended", async () => {
  const key = { name: 'daskclusters.distributed-compute.dominodatalab.com' };
  const path = '/spec/versions/0/schema/openAPIV3Schema/properties/spec';
  const ours = (await cluster.client.get(CustomResourceDefinitions, key)).spec.versions;
  await manager.stop();
  const loose = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true };
  await cluster.client.patch(CustomResourceDefinitions, key, [{ op: 'replace', path, value: loose }]);
  const subject = await DominoSubject.inNewNamespace(cluster);
  const finalizers = ['daskcluster.distributed-compute.dominodatalab.com/statusupdate'];
  const invalid = dominoSpec(1, { workerPort: 8786, worker: { resources: { limits: { cpu: '1' } } } });
  await eventually(() => subject.create(invalid, { finalizers }));
  await cluster.client.patch(CustomResourceDefinitions, key, { spec: { versions: ours } });
  await eventually(async () => expect((await subject.read()).spec?.nannyPort).toBe(3001));

  manager = await cluster.startManager();
  expect((await subject.reaches('InvalidSpec')).message).toMatch(/must all differ.*must hold cpu and memory/);
  expect((await subject.read()).metadata.finalizers).toBeUndefined();
  await subject.edit({ workerPort: 0, worker: { resources: RESOURCES } });
  await subject.settles(1);
  await expect(subject.edit({ workerPort: 8786 })).rejects.toThrow('must all differ');
});
