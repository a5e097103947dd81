import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { loadClusterAccess, Pods } from '@tutti/kube';
import { podgroup } from '@tutti/podgroup';
import { planTakeover } from '@tutti/runtime';
import { startTestCluster, type TestCluster } from '@tutti/testing';
import { Layouts, OLD_CRDS } from './layouts.ts';
import { planAsReader, readerIn } from './support.ts';

const namespace = 'team';

let cluster: TestCluster;
let layouts: Layouts;
let reader: string;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, crds: OLD_CRDS });
  await cluster.createNamespace(namespace);
  reader = await readerIn(cluster);
  layouts = new Layouts(cluster, namespace);
  await layouts.podGroup('gang', 2, 0, 'Pending');
}, 300_000);
afterAll(() => cluster.stop());

test("an object whose child's name is taken is blocked", async () => {
  await layouts.create('v1', 'Service', { name: 'taken-scheduler' }, { spec: { ports: [{ port: 80 }] } });
  const template = { spec: { containers: [{ name: 'scheduler', image: 'dask:1' }] } };
  const workers = { replicas: 0, template: { spec: { containers: [{ name: 'worker', image: 'dask:1' }] } } };
  await layouts.create(
    'dask.charmtx.com/v1alpha1',
    'Cluster',
    { name: 'taken' },
    { spec: { scheduler: { template }, workers } },
  );
  const plan = await planAsReader(cluster, reader, '--controllers=dask');
  expect(plan.code).toBe(4);
  expect(plan.of('Cluster', 'taken')).toMatchObject({
    verdict: 'blocked',
    cause: { reason: 'NameConflict' },
  });
});

test('an object whose reconcile fails cannot be predicted', async () => {
  class Failing {
    reconcile = () => Promise.reject(new Error('out of order'));
  }
  const reconcilers = podgroup.reconcilers.map((each) => ({ ...each, reconciler: Failing }));
  const { objects } = await planTakeover({
    access: loadClusterAccess(reader, {}),
    manager: { controllers: [{ ...podgroup, reconcilers, features: [] }] },
  });
  expect(objects).toMatchObject([
    { name: 'gang', verdict: 'unknown', uncertainties: [expect.stringContaining('out of order')] },
  ]);
});

test('a gated gang would be admitted, and stays gated', async () => {
  const spec = {
    schedulingGates: [{ name: 'tutti.operator/gang' }],
    containers: [{ name: 'main', image: 'job:1' }],
  };
  for (const name of ['gang-0', 'gang-1'])
    await layouts.create(
      'v1',
      'Pod',
      { name, labels: { 'scheduling.x-k8s.io/pod-group': 'gang' } },
      { spec },
    );
  const plan = await planAsReader(cluster, reader, '--controllers=podgroup');
  expect(plan.of('PodGroup', 'gang')).toMatchObject({
    verdict: 'change',
    changes: ['gang-0', 'gang-1'].map((name) => ({
      name,
      fields: expect.arrayContaining([expect.stringContaining('spec.schedulingGates')]),
    })),
  });
  const pods = await cluster.client.list(Pods, { namespace });
  expect(pods.map((pod) => pod.spec.schedulingGates)).toEqual([spec.schedulingGates, spec.schedulingGates]);
});

test('with the agent on, only an unfinished Operation is uncertain, and no pod is made', async () => {
  await layouts.operation('finished', true);
  await layouts.operation('unfinished', false);
  const plan = await planAsReader(
    cluster,
    reader,
    '--controllers=runtimetaskgroup',
    '--runtimetaskgroup-agent',
    '--agent-namespace=default',
  );
  expect(plan.code).toBe(4);
  expect(['finished', 'unfinished'].map((name) => plan.of('Operation', name).uncertainties.length)).toEqual([
    0, 1,
  ]);
  expect(plan.objects.flatMap(({ changes }) => changes).filter(({ kind }) => kind === 'Pod')).toEqual([]);
});
