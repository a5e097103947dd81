import { Deployments, isDeleting, Jobs, type Pod, PodDisruptionBudgets, Pods } from '@tutti/kube';
import {
  eventsOf,
  eventually,
  findCondition,
  type Manager,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { isGated } from '../src/admission/gate.ts';
import { CURRENT } from '../src/apis.ts';
import { Arena } from './arena.ts';
import {
  createPriorityClasses,
  deletedByManager,
  gpus,
  livePods,
  namesOf,
  ranked,
  runPods,
} from './contest.ts';
import { playCrashes, PREEMPTION, RESERVATION, ROLLBACK } from './crash.ts';
import { compareVictims } from './same-victims.ts';
import { addJob } from './workloads.ts';

let cluster: TestCluster;
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await createPriorityClasses(cluster);
});
afterAll(() => cluster.stop());

/** Waits until the disruption controller has found that none of the `count` pods with this label may go. */
async function protect({ namespace }: Arena, app: string, count: number): Promise<void> {
  const { metadata } = await cluster.client.create(PodDisruptionBudgets, {
    metadata: { namespace, name: app },
    spec: { minAvailable: count, selector: { matchLabels: { app } } },
  });
  await eventually(async () =>
    expect((await cluster.client.get(PodDisruptionBudgets, metadata)).status?.currentHealthy).toBe(count),
  );
}

describe('in the whole cluster', () => {
  let manager: Manager;
  beforeAll(async () => {
    manager = await cluster.startManager();
  });
  afterAll(() => manager.stop());

  async function expectHeldWithNoVictim(arena: Arena, size: number): Promise<void> {
    await eventually(async () =>
      expect(findCondition(await arena.read('urgent'), 'Admitted')?.message).toMatch(/^room for/),
    );
    expect(await arena.census('urgent')).toEqual({ gated: size, bound: 0 });
    expect(await deletedByManager(cluster, arena)).toEqual([]);
  }

  test.concurrent(
    'a high-priority gang takes a node full of low-priority pods, and keeps it from their replacements',
    async () => {
      const arena = await Arena.withGpus(cluster, 4);
      const { namespace } = arena;
      const labels = { group: 'filler' };
      await cluster.client.create(Deployments, {
        metadata: { namespace, name: 'filler' },
        spec: {
          replicas: 4,
          selector: { matchLabels: labels },
          template: { metadata: { labels }, spec: arena.draft(undefined, ranked('low')).spec },
        },
      });
      await arena.isPlaced('filler', 4);
      const victims = await arena.pods('filler');
      const [slow] = namesOf(victims);
      const letGo = cluster.nodes.holdDeletion(({ metadata }) => metadata.name === slow);

      await arena.gang('urgent', 4, ranked('high'));
      // Three GPUs are idle, and the scheduler has refused them to the replacements.
      await eventually(async () => {
        const pods = await arena.pods('filler');
        expect(namesOf(pods.filter(({ spec }) => spec.nodeName))).toEqual([slow]);
        expect(
          pods.filter((pod) => findCondition(pod, 'PodScheduled')?.reason === 'Unschedulable'),
        ).toHaveLength(4);
      });
      await arena.says('urgent', 'Preempting');
      expect(await arena.census('urgent')).toEqual({ gated: 4, bound: 0 });
      const terminating = await cluster.client.get(Pods, { namespace, name: slow ?? '' });
      expect(findCondition(terminating, 'DisruptionTarget')).toMatchObject({
        status: 'True',
        reason: 'PreemptionByScheduler',
      });

      letGo();
      await arena.isPlaced('urgent', 4);
      expect(await deletedByManager(cluster, arena)).toEqual(namesOf(victims));
      await eventually(async () =>
        expect(await eventsOf(cluster.client, terminating)).toContainEqual(
          expect.objectContaining({
            reason: 'Preempted',
            message: `Preempted by the gang ${namespace}/urgent on node ${terminating.spec.nodeName ?? ''}`,
          }),
        ),
      );
      expect(
        await manager.metric('tutti_podgroup_preempted_pods_total', { victim: 'other' }),
      ).toBeGreaterThanOrEqual(4);
    },
  );

  test.concurrent('nobody is evicted until the whole gang would fit', async () => {
    const arena = await Arena.withGpus(cluster, 4);
    const lower = await runPods(cluster, arena, 3, ranked('low'));
    const [equal] = await runPods(cluster, arena, 1, ranked('high'));
    await arena.gang('urgent', 4, ranked('high'));
    await expectHeldWithNoVictim(arena, 4);

    await cluster.nodes.succeed(equal!);
    await arena.isPlaced('urgent', 4);
    expect(await deletedByManager(cluster, arena)).toEqual(namesOf(lower));
  });

  test.concurrent('a gang with preemptionPolicy Never evicts nobody', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    await runPods(cluster, arena, 2, ranked('low'));
    await arena.gang('urgent', 2, ranked('high-but-never'));
    await expectHeldWithNoVictim(arena, 2);
  });

  test.concurrent(
    'a victim gang goes whole and queues again, at no cost to its Job or to another in its group',
    async () => {
      const arena = await Arena.withGpus(cluster, 1, 1);
      await arena.group('victim', { minMember: 2 });
      const job = await addJob(cluster, arena, 'victim', {
        parallelism: 2,
        backoffLimit: 0,
        pod: ranked('low'),
      });
      await arena.isPlaced('victim', 2);
      const victims = await arena.pods('victim');
      await arena.addNode(gpus(2));
      await addJob(cluster, arena, 'victim', { name: 'second', parallelism: 2, pod: ranked('middle') });
      await arena.isPlaced('victim', 4);

      await arena.gang('urgent', 1, ranked('high'));
      await arena.isPlaced('urgent', 1);
      await eventually(async () => expect(await arena.census('victim')).toEqual({ gated: 2, bound: 2 }));
      await arena.says('victim', 'WaitingForRoom', 'room for 1 of 2');

      await arena.finish('urgent');
      await arena.isPlaced('victim', 4);
      expect(await deletedByManager(cluster, arena)).toEqual(namesOf(victims));
      const { status } = await cluster.client.get(Jobs, job.metadata);
      expect([status?.failed, status?.conditions]).toEqual([undefined, undefined]);
    },
  );

  test.concurrent('a gang that keeps its quorum loses only the members that are in the way', async () => {
    const arena = await Arena.withGpus(cluster, 3);
    await arena.group('elastic', { minMember: 2 });
    await arena.add('elastic', 3, ranked('low'));
    await arena.isPlaced('elastic', 3);
    await arena.gang('urgent', 1, ranked('high'));
    await arena.isPlaced('urgent', 1);
    expect(await arena.census('elastic')).toEqual({ gated: 0, bound: 2 });
  });

  test.concurrent('a budget turns preemption to other pods, and gives way when there are none', async () => {
    const arena = await Arena.withGpus(cluster, 2);
    const guarded = await runPods(cluster, arena, 2, ranked('low'), { app: 'guarded' });
    await protect(arena, 'guarded', 2);
    // A scheduler that had yet to see the node would preempt the guarded pods for these.
    const nodeName = await arena.addNode(gpus(2));
    const others = await runPods(cluster, arena, 2, ranked('middle', 1, { nodeName }));

    await arena.gang('first', 2, ranked('high'));
    await arena.isPlaced('first', 2);
    expect(await deletedByManager(cluster, arena)).toEqual(namesOf(others));
    await arena.gang('second', 2, ranked('high'));
    await arena.isPlaced('second', 2);
    expect(await deletedByManager(cluster, arena)).toEqual(namesOf([...others, ...guarded]));
  });

  test.concurrent('pods that hold a host port are preempted, and their neighbours are not', async () => {
    const arena = await Arena.withGpus(cluster, 1, 1);
    const port = {
      containers: [{ name: 'main', image: 'example', ports: [{ containerPort: 80, hostPort: 80 }] }],
    };
    const holders = await runPods(cluster, arena, 2, { ...port, priorityClassName: 'middle' });
    await runPods(cluster, arena, 2, ranked('low'));
    await arena.gang('urgent', 2, { ...port, priorityClassName: 'high' });
    await arena.isPlaced('urgent', 2);
    expect(await deletedByManager(cluster, arena)).toEqual(namesOf(holders));
  });

  test.concurrent('a status that names an equal as its victim evicts nobody', async () => {
    const arena = await Arena.withGpus(cluster, 1);
    const [equal] = await runPods(cluster, arena, 1, ranked('middle'));
    const { name, uid } = equal!.metadata;
    const { metadata } = await arena.group('urgent', { minMember: 1 });
    await arena.add('urgent', 1, ranked('middle'));
    await arena.says('urgent', 'DoesNotFit');

    const victims = [{ namespace: arena.namespace, name, uid }];
    const admission = { state: 'Preempting', time: new Date().toISOString(), victims };
    await cluster.client.patch(CURRENT.kind, metadata, { status: { admission } }, 'status');
    await manager.waitUntil(() =>
      expect(manager.logs).toContainEqual(expect.objectContaining({ pod: `${arena.namespace}/${name}` })),
    );
    expect(isDeleting(await cluster.client.get(Pods, equal!.metadata))).toBe(false);
  });

  const trials = Number(process.env.TUTTI_PREEMPTION_TRIALS ?? 4);
  test.concurrent.each(Array.from({ length: trials }, (_, seed) => seed))(
    'a gang of one has the victims that the scheduler chooses for the same pod (seed %i)',
    async (seed) => {
      const { ours, schedulers } = await compareVictims(cluster, seed);
      expect(schedulers).not.toEqual([]);
      expect(ours).toEqual(schedulers);
    },
  );
});

test('with --namespaces, pods elsewhere are left to the scheduler to evict, and no gang there is chosen', async () => {
  const [arena, elsewhere] = [await Arena.create(cluster, []), await Arena.create(cluster, [])];
  /** Runs in the other namespace, on a new node of the arena. */
  const lodge = async (labels: Record<string, string>): Promise<Pod> => {
    const { metadata, spec } = arena.draft(
      undefined,
      ranked('low', 1, { nodeName: await arena.addNode(gpus(1)) }),
    );
    return cluster.client.create(Pods, {
      metadata: { ...metadata, namespace: elsewhere.namespace, labels },
      spec,
    });
  };
  await lodge({});
  const nodeName = await arena.addNode(gpus(1));
  const own = await runPods(cluster, arena, 1, ranked('low', 1, { nodeName }));
  const manager = await cluster.startManager({ args: [`--namespaces=${arena.namespace}`] });
  try {
    await arena.gang('urgent', 2, ranked('high'));
    await arena.isPlaced('urgent', 2);
    expect(await livePods(cluster, elsewhere)).toEqual([]);
    expect(await deletedByManager(cluster, arena)).toEqual(namesOf(own));

    const member = await lodge({ 'scheduling.x-k8s.io/pod-group': 'theirs' });
    await arena.gang('next', 1, ranked('high'));
    await arena.says('next', 'WaitingForRoom');
    await manager.idle();
    expect((await arena.pods('next')).map(isGated)).toEqual([true]);
    expect(namesOf(await livePods(cluster, elsewhere))).toEqual(namesOf([member]));
    const writes = await cluster.audit.writes({ by: manager });
    expect(writes.filter(({ namespace }) => namespace === elsewhere.namespace)).toEqual([]);
  } finally {
    await manager.stop();
  }
});

// crash.slow.test.ts tries every write.
test('a manager killed midway leaves no stale reservation and evicts nobody twice', async () => {
  const crashes = [
    { procedure: RESERVATION, after: 2, aftermath: 'the group is deleted' },
    { procedure: PREEMPTION, after: 9, aftermath: 'nothing changes' },
    { procedure: ROLLBACK, after: 2, aftermath: 'nothing changes' },
  ] as const;
  expect(await playCrashes(cluster, crashes)).toEqual(crashes.map(({ after }) => after));
});
