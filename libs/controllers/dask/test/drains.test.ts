import { type Pod, PodDisruptionBudgets, Pods, resourcePath } from '@tutti/kube';
import {
  eventually,
  expectNoWritesAtRest,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import type { CharmSpec } from '../src/apis/charm/kind.ts';
import { namesOf, specOf, Subject, templateOf } from './support/fixture.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  // Only the drain tests' pods run on the tainted nodes.
  const apart = (name: string, pool: string) => ({
    name,
    labels: { pool },
    taints: [{ key: 'apart', effect: 'NoSchedule' }],
  });
  const nodes = ['node-1', apart('a-1', 'a'), apart('a-2', 'a'), apart('b-1', 'b'), apart('c-1', 'c')];
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask], nodes });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

async function running(spec: CharmSpec) {
  const subject = await Subject.inNewNamespace(cluster);
  await subject.create(spec);
  const pods = await subject.settles(spec.workers!.replicas);
  return { subject, pods, scheduler: dask.schedulerOf(subject.key) };
}

const evict = ({ metadata }: Pod) =>
  cluster.client.request({
    method: 'POST',
    path: `${resourcePath(Pods, metadata)}/eviction`,
    body: { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name: metadata.name } },
  });

describe('retireOnDrain', () => {
  const inPool = (pool: string, toleration: object): CharmSpec => {
    const spec = { ...templateOf('worker').spec!, nodeSelector: { pool }, tolerations: [toleration] };
    return specOf(2, { retireOnDrain: true, template: { spec } });
  };

  test.concurrent(
    'evictions are refused while the workers move, and kubectl drain loses nothing',
    async () => {
      await cluster.kubectl(['cordon', 'a-2']);
      const { subject, scheduler, pods } = await running(inPool('a', { key: 'apart', operator: 'Exists' }));
      const keys = scheduler.scatter();
      await cluster.kubectl(['uncordon', 'a-2']);
      await expect(evict(pods[0]!)).rejects.toMatchObject({ code: 429 });

      await cluster.kubectl(['drain', 'a-1', '--timeout=100s']);
      expect((await subject.settles(2)).map(({ spec }) => spec.nodeName)).toEqual(['a-2', 'a-2']);
      expect(scheduler.keys).toEqual(keys);

      await subject.edit({ workers: { retireOnDrain: false } });
      await eventually(async () =>
        expect(await cluster.client.list(PodDisruptionBudgets, { namespace: subject.key.namespace })).toEqual(
          [],
        ),
      );
    },
  );

  test.concurrent('workers that would land on the cordoned node again stay, and say so', async () => {
    const { subject, pods } = await running(inPool('b', { operator: 'Exists' }));
    await cluster.kubectl(['cordon', 'b-1']);
    expect((await subject.reaches('CannotLeaveNode')).message).toContain('node b-1');
    expect(namesOf(await subject.workers())).toEqual(namesOf(pods));
    await cluster.kubectl(['uncordon', 'b-1']);
    await subject.settles(2);
  });

  test.concurrent(
    'so do workers that have that toleration from admission, and not from the template',
    async () => {
      const { subject, pods } = await running(inPool('c', { key: 'apart', operator: 'Exists' }));
      for (const { metadata } of pods)
        await cluster.client.patch(Pods, metadata, [
          { op: 'add', path: '/spec/tolerations/-', value: { operator: 'Exists' } },
        ]);
      await cluster.kubectl(['cordon', 'c-1']);
      await subject.reaches('CannotLeaveNode');
      await cluster.kubectl(['uncordon', 'c-1']);
      await subject.settles(2);
    },
  );
});

test('none of these clusters is written to at rest', async () => {
  await expectNoWritesAtRest(cluster, manager);
});
