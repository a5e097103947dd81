// What happens after a release: rollbacks, a Job's later pods, second Jobs and rolling updates.
import { Jobs, Nodes, type Pod, Pods } from '@tutti/kube';
import { isPodLive } from '@tutti/runtime';
import { eventsOf, eventually, findCondition, startTestCluster, type TestCluster } from '@tutti/testing';
import { REQUEUE_ANNOTATION } from '../src/admission/annotations.ts';
import { GATE } from '../src/admission/gate.ts';
import { CURRENT } from '../src/apis.ts';
import { afterArrivalOf, Arena, GPU, ONE_GPU } from './arena.ts';
import { addJob, addReplicas, refuseBindings, running, withRefusingNode } from './workloads.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await cluster.kubectl(['create', 'priorityclass', 'urgent', '--value=10']);
  await Promise.all([refuseBindings(cluster), cluster.startManager()]);
});
afterAll(() => cluster.stop());

const uids = (pods: Pod[]) => pods.map(({ metadata }) => metadata.uid).sort();
const succeed = (pods: Pod[]) => Promise.all(pods.map(({ metadata }) => cluster.nodes.succeed(metadata)));
const jobStatus = async ({ namespace }: Arena, name: string) =>
  (await cluster.client.get(Jobs, { namespace, name })).status;

const IGNORE_DISRUPTIONS = {
  rules: [{ action: 'Ignore', onPodConditions: [{ type: 'DisruptionTarget', status: 'True' }] }],
};

test.concurrent.each([
  ['by default', undefined, undefined],
  ['with requeue-on-timeout and a podFailurePolicy', { [REQUEUE_ANNOTATION]: 'true' }, IGNORE_DISRUPTIONS],
])(
  'a half-placed Job is rolled back at no cost to its backoffLimit, and later starts whole, %s',
  async (_, annotations, podFailurePolicy) => {
    const [arena, refusing] = await withRefusingNode(cluster, 4);
    await arena.group('g', { minMember: 8, scheduleTimeoutSeconds: 3 }, annotations);
    await addJob(cluster, arena, 'g', { parallelism: 8, backoffLimit: 0, podFailurePolicy });
    await arena.says('g', 'BackingOff', /^queues again at .* of 8 placed 3 s after their release/);
    await cluster.nodes.remove(refusing);
    await eventually(async () => expect(await arena.census('g')).toEqual({ gated: 8, bound: 0 }));
    await eventually(async () => {
      const events = await eventsOf(cluster.client, await arena.read('g'));
      expect(events).toContainEqual(expect.objectContaining({ type: 'Warning', reason: 'NotPlaced' }));
    });

    await cluster.client.patch(
      CURRENT.kind,
      { namespace: arena.namespace, name: 'g' },
      { spec: { scheduleTimeoutSeconds: null } },
    );
    await arena.addNode({ capacity: { [GPU]: '4' } });
    await succeed(await running(arena, 'g', 8));
    await eventually(async () => expect((await jobStatus(arena, 'g'))?.succeeded).toBe(8));
    expect((await jobStatus(arena, 'g'))?.failed).toBeUndefined();
  },
);

test.concurrent('pods with no controller are reported and stay, and book no room', async () => {
  const arena = await Arena.withGpus(cluster, 2);
  await arena.group('bare', { minMember: 2, scheduleTimeoutSeconds: 1 });
  const pods = await arena.add('bare', 2, { ...ONE_GPU, schedulerName: 'absent' });
  await arena.says(
    'bare',
    'NotPlaced',
    /^0 of 2 placed .* no controller, so these stay: bare-\w+, bare-\w+$/,
  );
  await arena.gang('next', 2);
  await arena.isPlaced('next', 2);
  expect(uids((await arena.pods('bare')).filter(isPodLive))).toEqual(uids(pods));
});

test.concurrent(
  'of two gangs that lose a member, only the one with requeue-on-timeout gives its room back',
  async () => {
    const lose = async (annotations?: Record<string, string>) => {
      const arena = await Arena.withGpus(cluster, 3);
      await arena.group('g', { minMember: 3 }, annotations);
      await addReplicas(cluster, arena, 'g', 'Deployment', 3);
      await running(arena, 'g', 3);
      // A gang that the manager has never seen whole is rolled back in any case.
      await eventually(async () => expect((await arena.read('g')).status?.admission?.state).toBe('Placed'));
      await cluster.client.patch(
        CURRENT.kind,
        { namespace: arena.namespace, name: 'g' },
        { spec: { scheduleTimeoutSeconds: 1 } },
      );
      await arena.add(undefined, 1, { ...ONE_GPU, priorityClassName: 'urgent' });
      return arena;
    };
    const kept = await lose();
    await eventually(async () =>
      expect(findCondition(await kept.read('g'), 'Ready')?.reason).toBe('Unschedulable'),
    );
    const survivors = (await kept.pods('g')).filter(({ spec }) => spec.nodeName).filter(isPodLive);
    expect(survivors).toHaveLength(2);

    const requeued = await lose({ [REQUEUE_ANNOTATION]: 'true' });
    await requeued.says('g', 'BackingOff', 'only 2 of 3 members have had a node for 1 s');
    await eventually(async () => expect(await requeued.census('g')).toEqual({ gated: 3, bound: 0 }));
    expect(uids((await kept.pods('g')).filter(isPodLive))).toEqual(expect.arrayContaining(uids(survivors)));
  },
);

test.concurrent(
  "a gang with another controller's gate books no room, names the gate, and starts once that has gone",
  async () => {
    const arena = await Arena.withGpus(cluster, 2);
    await arena.group('on-hold', { minMember: 2 });
    await arena.add('on-hold', 1);
    const [held] = await arena.add('on-hold', 1, {
      ...ONE_GPU,
      schedulingGates: [{ name: GATE }, { name: 'example.com/quota' }],
    });
    await arena.says(
      'on-hold',
      'WaitingForGates',
      '1 of 2 members also have the scheduling gate example.com/quota',
    );
    await arena.gang('paid', 2);
    await succeed(await running(arena, 'paid', 2));
    expect(await arena.census('on-hold')).toEqual({ gated: 2, bound: 0 });
    await cluster.client.patch(Pods, held!.metadata, { spec: { schedulingGates: [{ name: GATE }] } });
    await arena.isPlaced('on-hold', 2);
  },
);

test.concurrent("a Job's last pods start, and its group is not Finished before they have", async () => {
  const arena = await Arena.withGpus(cluster, 4);
  await arena.group('g', { minMember: 4 });
  await addJob(cluster, arena, 'g', { parallelism: 4, completions: 6 });
  const wave = await running(arena, 'g', 4);
  const cordon = (unschedulable: boolean) =>
    cluster.client.patch(Nodes, { name: wave[0]!.spec.nodeName! }, { spec: { unschedulable } });
  await cordon(true);
  await succeed(wave);
  await eventually(async () => {
    const group = await arena.read('g');
    expect(group.status).toMatchObject({ phase: 'Scheduling', succeeded: 4, pending: 2 });
    expect(findCondition(group, 'Ready')?.status).toBe('False');
  });
  await cordon(false);
  await succeed(await running(arena, 'g', 2));
  const finished = await eventually(async () => {
    const events = (await eventsOf(cluster.client, await arena.read('g'))).filter(
      ({ reason }) => reason === 'Finished',
    );
    expect([events.length > 0, (await arena.read('g')).status?.succeeded]).toEqual([true, 6]);
    return events;
  });
  expect(finished.map(({ count }) => count ?? 1)).toEqual([1]);
});

test.concurrent('the retry of the slowest pod starts, though the others have succeeded', async () => {
  const arena = await Arena.withGpus(cluster, 3);
  await arena.group('g', { minMember: 3 });
  await addJob(cluster, arena, 'g', { parallelism: 3, completionMode: 'Indexed' });
  const [slowest, ...others] = await running(arena, 'g', 3);
  await succeed(others);
  await cluster.nodes.fail(slowest!.metadata);
  await succeed(await running(arena, 'g', 1));
  await eventually(async () =>
    expect(await jobStatus(arena, 'g')).toMatchObject({ succeeded: 3, failed: 1 }),
  );
});

test.concurrent(
  'a second Job under the same group waits for room of its own, and the group is not Ready',
  async () => {
    const arena = await Arena.withGpus(cluster, 6);
    await arena.group('g', { minMember: 4 });
    await addJob(cluster, arena, 'g', { name: 'first', parallelism: 4 });
    const first = await running(arena, 'g', 4);
    await addJob(cluster, arena, 'g', { name: 'second', parallelism: 4 });
    await arena.says('g', 'WaitingForRoom', 'room for 2 of 4');
    expect(await arena.census('g')).toEqual({ gated: 4, bound: 4 });
    expect(findCondition(await arena.read('g'), 'Ready')).toMatchObject({
      status: 'False',
      reason: 'WaitingForRoom',
    });
    await succeed(first);
    await running(arena, 'g', 4);
  },
);

test.concurrent('a Job that cannot fit holds up no later Job of its group', async () => {
  const arena = await Arena.withGpus(cluster, 2);
  await arena.group('g', { minMember: 2 });
  const pod = { ...ONE_GPU, nodeSelector: { 'example.com/absent': 'true' } };
  await addJob(cluster, arena, 'g', { name: 'first', parallelism: 2, pod });
  await arena.says('g', 'DoesNotFit');
  const first = await arena.pods('g');
  await addJob(cluster, arena, 'g', { name: 'second', parallelism: 2 });
  await eventually(async () => expect(await arena.census('g')).toEqual({ gated: 2, bound: 2 }));
  await afterArrivalOf(first);
  await addJob(cluster, arena, 'g', { name: 'third', parallelism: 2 });
  await arena.says('g', 'DoesNotFit', 'a later gang of this group waits too: room for 0 of 2');
  expect(await arena.census('g')).toEqual({ gated: 4, bound: 2 });
});

test.concurrent.each(['Deployment', 'StatefulSet'] as const)('a %s rolls', async (kind) => {
  const arena = await Arena.withGpus(cluster, 4);
  await arena.group('g', { minMember: 3 });
  await addReplicas(cluster, arena, 'g', kind, 3);
  await running(arena, 'g', 3);
  await cluster.kubectl(['set', 'image', `${kind}/g`, 'main=newer', '-n', arena.namespace]);
  await eventually(async () => {
    const images = (await running(arena, 'g', 3)).map(({ spec }) => spec.containers[0]?.image);
    expect(images).toEqual(['newer', 'newer', 'newer']);
  });
});
