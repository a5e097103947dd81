import { type KubeObject, Pods, type Resource } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  findCondition,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { CharmClusters } from '../src/apis/charm/kind.ts';
import { DominoClusters } from '../src/apis/domino/kind.ts';
import { OfficialClusters } from '../src/apis/official/kinds.ts';
import { PodGroups } from '../src/engine/gang.ts';
import { dominoSpec } from './support/domino.ts';
import { hasImage, specOf, Subject, templateOf } from './support/fixture.ts';
import { specOf as officialSpec } from './support/official.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  const nodes = [{ name: 'small', capacity: { pods: '2' } }];
  cluster = await startTestCluster({ controllers: ['dask', 'podgroup'], workloads: [dask], nodes });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const APIS: [Resource, object][] = [
  [CharmClusters, specOf(2)],
  [DominoClusters, dominoSpec(2)],
  [OfficialClusters, officialSpec(2)],
];

test('in each API, no pod starts until there is room for the scheduler and all workers', async () => {
  const clusters = await Promise.all(
    APIS.map(async ([kind, spec]) => {
      const metadata = { namespace: await cluster.createNamespace(), name: 'calc' };
      await cluster.client.create(kind, {
        metadata,
        spec: { ...spec, startAsGang: true },
      } as unknown as KubeObject);
      return {
        kind,
        metadata,
        ready: async () => findCondition(await cluster.client.get(kind, metadata), 'Ready'),
      };
    }),
  );
  for (const { ready } of clusters) {
    const waiting = {
      reason: 'GangBlocked',
      message: expect.stringContaining('room for 2 of 3: not enough pods'),
    };
    await eventually(async () => expect(await ready()).toMatchObject(waiting));
  }
  expect((await cluster.client.list(Pods)).filter(({ spec }) => spec.nodeName)).toEqual([]);

  await cluster.nodes.add('large');
  for (const { ready, kind, metadata } of clusters) {
    await eventually(async () => expect((await ready())?.status).toBe('True'));
    await expect(cluster.client.patch(kind, metadata, { spec: { startAsGang: false } })).rejects.toThrow(
      'cannot be changed',
    );
  }
  await expectNoWritesAtRest(cluster, manager);
});

test('a gang scales and rolls like any other cluster, and its PodGroup goes with it', async () => {
  const subject = await Subject.inNewNamespace(cluster);
  await subject.create({ ...specOf(1), startAsGang: true });
  await subject.settles(1);
  const keys = dask.schedulerOf(subject.key).scatter();
  await subject.edit({ workers: { replicas: 2, template: templateOf('worker', { image: 'dask:2' }) } });
  expect((await subject.settles(2)).map(hasImage('dask:2'))).toEqual([true, true]);
  expect(dask.schedulerOf(subject.key).keys).toEqual(keys);

  const groups = () => cluster.client.list(PodGroups, { namespace: subject.key.namespace });
  expect(await groups()).toMatchObject([{ metadata: { name: 'calc-gang' }, spec: { minMember: 3 } }]);
  await cluster.client.delete(CharmClusters, subject.key);
  await eventually(async () => expect(await groups()).toEqual([]));
});

test("no pod joins a PodGroup of somebody else's", async () => {
  const subject = await Subject.inNewNamespace(cluster);
  const key = { namespace: subject.key.namespace, name: 'calc-gang' };
  await cluster.client.create(PodGroups, { metadata: key, spec: { minMember: 1 } });
  await subject.create({ ...specOf(1), startAsGang: true });
  await subject.reaches('NameConflict');
  await expect(subject.deployment()).rejects.toMatchObject({ code: 404 });
  expect(await subject.workers()).toEqual([]);
  await cluster.client.delete(PodGroups, key);
  await subject.settles(1);
});

test('when nothing admits the gang, the cluster says so', async () => {
  await manager.stop();
  await cluster.startManager({ args: ['--controllers=dask'] });
  const unserved = await Subject.inNewNamespace(cluster);
  await unserved.create({ ...specOf(1), startAsGang: true });
  expect((await unserved.reaches('GangNotAdmitted')).message).toContain('no controller removes the gates');

  await cluster.kubectl(['delete', 'crd', 'podgroups.scheduling.x-k8s.io']);
  const undefinable = await Subject.inNewNamespace(cluster);
  await undefinable.create({ ...specOf(1), startAsGang: true });
  await eventually(async () =>
    expect((await undefinable.reaches('GangNotAdmitted')).message).toContain('no CRD'),
  );
});
