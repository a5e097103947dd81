import { Pods } from '@tutti/kube';
import {
  eventsOf,
  eventually,
  expectNoWritesAtRest,
  findCondition,
  type Manager,
  kubernetesAtLeast,
  MUTATING_POLICY_FLAGS,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { GATE } from '../src/admission/gate.ts';
import { CURRENT, LEGACY } from '../src/apis.ts';
import { Arena, asking, boundMembersAreCounted, GPU, ONE_GPU } from './arena.ts';

let cluster: TestCluster;
let manager: Manager;

const HAS_POLICIES = kubernetesAtLeast(34);
if (!HAS_POLICIES)
  console.warn("Skipping the chart's gate policy: MutatingAdmissionPolicy needs Kubernetes 1.34.");

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [],
    ...(HAS_POLICIES && {
      values: { 'gangPolicy.namespaces': ['policed'] },
      apiServerFlags: MUTATING_POLICY_FLAGS,
    }),
  });
  await cluster.kubectl(['create', 'priorityclass', 'urgent', '--value=10', '--preemption-policy=Never']);
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const UNGATED = { ...ONE_GPU, schedulingGates: [] };

/** Two gangs of four, whose pods arrive in turn. */
async function compete(spec: object): Promise<Arena> {
  const arena = await Arena.withGpus(cluster, 3, 3);
  for (const name of ['a', 'b']) await arena.group(name, { minMember: 4 });
  for (const name of 'abababab') await arena.add(name, 1, spec);
  return arena;
}

describe('with one manager', () => {
  test.concurrent(
    'of two gangs of 4 with room for 6, one runs whole, and the other when it has finished',
    async () => {
      const arena = await compete(ONE_GPU);
      const [first, second] = await arena.onePlacedOf('a', 'b', 4);
      await arena.says(second, 'WaitingForRoom', `room for 2 of 4: not enough ${GPU}`);
      expect(await arena.census(second)).toEqual({ gated: 4, bound: 0 });
      const table = await cluster.kubectl(['get', 'podgroups.scheduling.x-k8s.io', '-n', arena.namespace]);
      expect(table).toContain(`room for 2 of 4: not enough ${GPU}`);
      expect(findCondition(await arena.read(second), 'Ready')?.reason).toBe('WaitingForRoom');

      await arena.finish(first);
      await arena.isPlaced(second, 4);
    },
  );

  test.concurrent(
    'without gates the same gangs are half placed, and the group says that it is no gang',
    async () => {
      const arena = await compete(UNGATED);
      await eventually(async () => {
        const bound = [(await arena.census('a')).bound, (await arena.census('b')).bound];
        expect(bound[0]! + bound[1]!).toBe(6);
        expect(bound.some((count) => count > 0 && count < 4)).toBe(true);
        expect(findCondition(await arena.read('b'), 'Ready')?.reason).toBe('Unschedulable');
      });
      await arena.says('b', 'NotGated', `its members lack the scheduling gate ${GATE}`);
      expect(findCondition(await arena.read('b'), 'Ready')?.message).toMatch(
        /^The group is not being started as a gang/,
      );
    },
  );

  test.concurrent(
    'room that is enough in total but on no one node holds the gang, until a foreign pod ends',
    async () => {
      const arena = await Arena.withGpus(cluster, 3, 3);
      const foreign = await arena.add(undefined, 2, asking({ [GPU]: '2' }));
      await eventually(async () => {
        for (const { metadata } of foreign)
          expect((await cluster.client.get(Pods, metadata)).spec.nodeName).toBeDefined();
      });
      await arena.gang('wide', 1, asking({ [GPU]: '2' }));
      await arena.says('wide', 'DoesNotFit', 'room for 0 of 1');
      await cluster.nodes.succeed(foreign[0]!.metadata);
      await arena.isPlaced('wide', 1);
    },
  );

  test.concurrent.each([CURRENT, LEGACY])(
    'in $name, later members pass at once until none is alive, and then the gang queues again',
    async (api) => {
      const arena = await Arena.withGpus(cluster, 8);
      await arena.group('g', { minMember: 2 }, undefined, api);
      await arena.add('g', 1, ONE_GPU, api);
      await arena.says('g', 'WaitingForMembers', '1 of 2 members', api);
      await arena.add('g', 1, ONE_GPU, api);
      await arena.isPlaced('g', 2);
      const [late] = await arena.add(
        'g',
        1,
        { ...ONE_GPU, schedulingGates: [{ name: 'example.com/other' }, { name: GATE }] },
        api,
      );
      await arena.add('g', 1, ONE_GPU, api);
      await eventually(async () => expect(await arena.census('g')).toEqual({ gated: 1, bound: 3 }));
      const schedulingGates = [{ name: 'example.com/other', $patch: 'delete' }];
      await cluster.client.strategicMerge(Pods, late!.metadata, { spec: { schedulingGates } });
      await arena.isPlaced('g', 4);

      await arena.finish('g');
      await arena.add('g', 1, ONE_GPU, api);
      await arena.says('g', 'WaitingForMembers', '1 of 2 members', api);
      expect((await arena.census('g')).gated).toBe(1);
    },
  );

  test.concurrent('pods that are released and not bound use room', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    // Its timeout would release the next gang in the middle of a later test.
    await arena.group('a-slow', { minMember: 2, scheduleTimeoutSeconds: 3600 });
    await arena.add('a-slow', 2, { ...ONE_GPU, schedulerName: 'absent' });
    await arena.says('a-slow', 'Released');
    await arena.gang('b-next', 1);
    await arena.says('b-next', 'WaitingForRoom', 'room for 0 of 1');
  });

  test.concurrent('a gated pod whose group is missing gets an Event', async () => {
    const arena = await Arena.withGpus(cluster, 1);
    const [pod] = await arena.add('late', 1);
    await eventually(async () =>
      expect((await eventsOf(cluster.client, pod!)).map(({ reason }) => reason)).toContain(
        'PodGroupNotFound',
      ),
    );
    await arena.group('late', {});
    await arena.isPlaced('late', 1);
  });

  test.concurrent('the shapes that Kubeflow, MPI and Spark create are admitted', async () => {
    const arena = await Arena.create(cluster, [{ capacity: { cpu: '8' } }]);
    const cpus = (count: number) => asking({ cpu: String(count) });
    await arena.group('kubeflow', { minMember: 3, minResources: { cpu: '3' }, scheduleTimeoutSeconds: 60 });
    await arena.add('kubeflow', 3, cpus(1));
    await arena.isPlaced('kubeflow', 3);
    await arena.group('mpi', { minMember: 3, minResources: { cpu: '2100m' }, scheduleTimeoutSeconds: 0 });
    await arena.add('mpi', 2, cpus(1));
    await arena.add('mpi', 1, cpus(0.1));
    await arena.isPlaced('mpi', 3);

    // The driver alone would fit, but the executors that it is going to ask for would not.
    await arena.group('app-pg', { minMember: 1, minResources: { cpu: '4' } });
    await arena.add('app-pg', 1, cpus(1));
    await arena.says('app-pg', 'WaitingForRoom', 'no room for minResources: not enough cpu');
    await arena.finish('kubeflow');
    await arena.isPlaced('app-pg', 1);
    // Spark replaces the whole object.
    await eventually(async () => {
      const {
        metadata: { name, namespace, resourceVersion },
        spec,
      } = await arena.read('app-pg');
      await cluster.client.update(CURRENT.kind, { metadata: { name, namespace, resourceVersion }, spec });
    });
    await arena.add('app-pg', 3, cpus(1));
    await arena.isPlaced('app-pg', 4);
  });

  (HAS_POLICIES ? test.concurrent : test.skip)(
    "the chart's policy gates labelled pods in the chosen namespaces, and no others",
    async () => {
      await cluster.createNamespace('policed');
      const arena = await Arena.withGpus(cluster);
      const gatesOf = async (
        namespace: string,
        group: string | undefined,
        spec: object = {},
        api = CURRENT,
      ) => {
        const draft = arena.draft(group, { schedulingGates: [], ...spec }, api);
        const pod = await cluster.client.create(Pods, {
          ...draft,
          metadata: { ...draft.metadata, namespace },
        });
        await cluster.client.delete(Pods, pod.metadata, { gracePeriodSeconds: 0 });
        return (pod.spec.schedulingGates ?? []).map(({ name }) => name).sort();
      };
      await eventually(async () => expect(await gatesOf('policed', 'g')).toEqual([GATE]));
      expect(await gatesOf('policed', 'g', {}, LEGACY)).toEqual([GATE]);
      expect(
        await gatesOf('policed', 'g', { schedulingGates: [{ name: GATE }, { name: 'a.io/b' }] }),
      ).toEqual(['a.io/b', GATE]);
      expect(await gatesOf('policed', 'g', { nodeName: 'chosen' })).toEqual([]);
      expect(await gatesOf('policed', undefined)).toEqual([]);
      expect(await gatesOf(arena.namespace, 'g')).toEqual([]);
    },
  );
});

test('nothing is written at rest, though gangs wait', async () => {
  await boundMembersAreCounted(cluster);
  await expectNoWritesAtRest(cluster, manager);
});

test.each([0, 1])(
  'a manager that is killed with the decision stored and %i gates removed is finished by the next',
  async (removed) => {
    await manager.kill();
    const arena = await Arena.withGpus(cluster, 3);
    await arena.gang('b-half', 3);
    const proxy = await cluster.startProxy();
    const spared = (await arena.pods('b-half')).slice(0, removed).map(({ metadata }) => metadata.name);
    const hung = proxy.hang({
      method: 'PATCH',
      path: '/pods/',
      where: ({ path }) => !path.endsWith('/status') && !spared.some((name) => path.endsWith(name)),
    });
    manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
    await eventually(async () =>
      expect([hung.hits, await arena.census('b-half')]).toEqual([
        3 - removed,
        { gated: 3 - removed, bound: removed },
      ]),
    );
    await manager.kill();

    // A new decision would go to this one.
    await arena.gang('a-rival', 2, { ...ONE_GPU, priorityClassName: 'urgent' });
    manager = await cluster.startManager();
    await arena.isPlaced('b-half', 3);
    await arena.says('a-rival', 'WaitingForRoom');
  },
);

test('a gang whose reconcile is stuck at the head of the queue holds up no other', async () => {
  const arena = await Arena.withGpus(cluster, 4);
  await manager.kill();
  const proxy = await cluster.startProxy();
  const hung = proxy.hang({ path: '/podgroups/a-stuck' });
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  await arena.gang('a-stuck', 2);
  await arena.gang('b-behind', 2);
  await arena.isPlaced('b-behind', 2);
  expect((await arena.census('a-stuck')).gated).toBe(2);
  hung.remove();
  await arena.isPlaced('a-stuck', 2);
});

describe('with other settings', () => {
  async function restart(arena: Arena, ...args: string[]): Promise<string[]> {
    await manager.kill();
    await arena.gang('g', 2);
    manager = await cluster.startManager({ args });
    return (await cluster.audit.openWatches({ by: manager })).map(({ resource }) => resource);
  }

  test('with admission off, the gates stay, the group says so, and no node is watched', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    expect(await restart(arena, '--podgroup-admission=false')).not.toContain('nodes');
    await arena.says('g', 'AdmissionOff');
    expect((await arena.census('g')).gated).toBe(2);
  });

  test('a quorum is enough when room is not checked, and the group says so', async () => {
    const arena = await Arena.withGpus(cluster, 1);
    expect(await restart(arena, '--podgroup-room-check=false')).not.toContain('nodes');
    await arena.says('g', 'QuorumOnly', 'the room check is off');
    await arena.isPlaced('g', 1);
  });
});
