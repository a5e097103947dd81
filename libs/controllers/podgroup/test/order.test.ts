// Whose turn it is, with the real scheduler. The chart and the manager are limited to namespaces, as in the README.
import { type Pod, Pods, sleep } from '@tutti/kube';
import { buildPod, chartArguments, eventually, startTestCluster, type TestCluster } from '@tutti/testing';
import { afterArrivalOf, Arena, asking, GPU, ONE_GPU } from './arena.ts';
import { addJob, addReplicas } from './workloads.ts';

const JOB = { ...ONE_GPU, restartPolicy: 'Never' };
const namespaces = Array.from({ length: 14 }, (_, index) => `team-${index}`);
let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await Promise.all(namespaces.map((name) => cluster.createNamespace(name)));
  await cluster.plane.helm(chartArguments(['podgroup'], { replicas: 0, namespaces }));
  await cluster.kubectl(['create', 'priorityclass', 'patient', '--value=10', '--preemption-policy=Never']);
  await cluster.startManager({ args: [`--namespaces=${namespaces.join()}`] });
});
afterAll(() => cluster.stop());

function withGpus(...gpus: number[]): Promise<Arena> {
  const namespace = namespaces.pop();
  if (!namespace) throw new Error('Every managed namespace is taken');
  const nodes = gpus.map((count) => ({ capacity: { [GPU]: String(count) } }));
  return Arena.create(cluster, nodes, namespace);
}

const read = ({ metadata }: Pod): Promise<Pod> => cluster.client.get(Pods, metadata);

async function isBound(pod: Pod): Promise<void> {
  await eventually(async () => expect((await read(pod)).spec.nodeName).toBeDefined());
}

/** Waits until the scheduler has bound or refused the pod. */
function hasNode(pod: Pod): Promise<boolean> {
  return eventually(async () => {
    const { spec, status } = await read(pod);
    expect(status?.conditions?.map(({ type }) => type)).toContain('PodScheduled');
    return spec.nodeName !== undefined;
  });
}

test.concurrent('of two Jobs of 4 GPUs on 4 GPUs one runs whole, and a gang of 6 binds nothing', async () => {
  const arena = await withGpus(2, 2);
  const names = ['a', 'b'];
  for (const name of names) await arena.group(name, { minMember: 4 });
  await Promise.all(names.map((name) => addJob(cluster, arena, name, { parallelism: 4 })));
  const [first, second] = await arena.onePlacedOf('a', 'b', 4);
  await arena.says(second, 'WaitingForRoom', `room for 0 of 4: not enough ${GPU}`);
  await arena.gang('six', 6, JOB);
  await arena.finish(first);
  await arena.isPlaced(second, 4);
  await arena.finish(second);
  await arena.says('six', 'DoesNotFit', 'room for 4 of 6');
  expect(await arena.census('six')).toEqual({ gated: 6, bound: 0 });
});

test.concurrent('a pod of a namespace that is not managed uses room', async () => {
  const arena = await withGpus(2);
  const metadata = { namespace: await cluster.createNamespace(), name: 'stranger' };
  const stranger = await cluster.client.create(
    Pods,
    buildPod(metadata, { ...JOB, nodeSelector: { arena: arena.namespace } }),
  );
  await isBound(stranger);
  await arena.gang('g', 2);
  await arena.says('g', 'WaitingForRoom', 'room for 1 of 2');
  await cluster.nodes.succeed(stranger);
  await arena.isPlaced('g', 2);
});

test.concurrent.each([0, 30, 60, 120, 250])(
  'an ordinary pod that is made %i ms after the quorum goes before the whole gang, or after it',
  async (delayMs) => {
    const arena = await withGpus(2, 2);
    await arena.group('g', { minMember: 4 });
    await arena.add('g', 3, JOB);
    await arena.says('g', 'WaitingForMembers', '3 of 4');
    const [, [ordinary]] = await Promise.all([
      arena.add('g', 1, JOB),
      sleep(delayMs).then(() => arena.add(undefined, 1, JOB)),
    ]);
    if (await hasNode(ordinary!)) {
      await arena.says('g', 'WaitingForRoom', 'room for 3 of 4');
      expect(await arena.census('g')).toEqual({ gated: 4, bound: 0 });
      await cluster.nodes.succeed(ordinary!);
    }
    await arena.isPlaced('g', 4);
  },
);

test.concurrent(
  "a gang of 16 that waits for a Deployment's gang of 1 lets a later gang of 1 start",
  async () => {
    const arena = await withGpus(8, 8);
    await arena.group('a-service', { minMember: 1 });
    await addReplicas(cluster, arena, 'a-service', 'Deployment', 1);
    await arena.isPlaced('a-service', 1);
    await arena.gang('b-large', 16, JOB);
    await arena.says('b-large', 'WaitingForRoom', 'room for 15 of 16');
    await arena.gang('c-small', 1, JOB);
    await arena.isPlaced('c-small', 1);
    await arena.says('b-large', 'WaitingForRoom', 'pods with no end');
  },
);

test.concurrent(
  'a large gang is not overtaken by small ones, and one that can never fit blocks nobody',
  async () => {
    const arena = await withGpus(4);
    await arena.gang('a-huge', 5, JOB);
    await arena.says('a-huge', 'DoesNotFit');
    await arena.gang('b-first', 2, JOB);
    await arena.isPlaced('b-first', 2);
    await arena.gang('c-large', 4, JOB);
    await arena.says('c-large', 'WaitingForRoom');
    await arena.gang('d-small', 1, JOB);
    await arena.says('d-small', 'Queued', `behind ${arena.namespace}/c-large, which waits for ${GPU}`);
    await arena.gang('e-cpu', 1, asking({ cpu: '1' }));
    await arena.isPlaced('e-cpu', 1);
    // The place is kept against gangs alone.
    const [ordinary] = await arena.add(undefined, 1, JOB);
    await isBound(ordinary!);
    await cluster.nodes.succeed(ordinary!);

    await arena.finish('b-first');
    await arena.isPlaced('c-large', 4);
    await arena.says('d-small', 'WaitingForRoom');
  },
);

test.concurrent("priority goes before arrival, and an old group's new run goes last", async () => {
  const arena = await withGpus(2);
  await arena.gang('a-old', 2, JOB);
  await arena.isPlaced('a-old', 2);
  await arena.finish('a-old');
  await arena.gang('b-running', 2, JOB);
  await arena.isPlaced('b-running', 2);
  await arena.gang('c-waiting', 2, JOB);
  await afterArrivalOf(await arena.pods('c-waiting'));
  await addJob(cluster, arena, 'a-old', { parallelism: 2 });
  await arena.says('a-old', 'WaitingForRoom');
  await arena.gang('d-urgent', 2, { ...JOB, priorityClassName: 'patient' });
  await arena.says('d-urgent', 'WaitingForRoom');

  await arena.finish('b-running');
  await arena.isPlaced('d-urgent', 2);
  await arena.finish('d-urgent');
  await arena.isPlaced('c-waiting', 2);
  expect((await arena.census('a-old')).gated).toBe(2);
  await arena.finish('c-waiting');
  await arena.isPlaced('a-old', 4);
});

test.concurrent('a stream of lower pods does not starve a gang that may not preempt', async () => {
  const arena = await withGpus(2);
  const running = await arena.add(undefined, 2, JOB);
  for (const pod of running) await isBound(pod);
  await arena.gang('g', 2, { ...JOB, priorityClassName: 'patient' });
  await arena.says('g', 'WaitingForRoom');
  for (const pod of running) {
    await cluster.nodes.succeed(pod);
    const [next] = await arena.add(undefined, 1, JOB);
    expect(await hasNode(next!)).toBe(false);
  }
  await arena.isPlaced('g', 2);
});

test.concurrent("independent gangs do not wait for each other's placement", async () => {
  const arena = await withGpus(8, 8);
  const unplaced = Array.from({ length: 15 }, (_, index) => `absent-${index}`);
  await Promise.all(unplaced.map((name) => arena.gang(name, 1, { ...JOB, schedulerName: 'absent' })));
  await arena.gang('last', 1, JOB);
  await arena.isPlaced('last', 1);
  // No scheduler takes the others, so they would have had to time out first.
  for (const name of unplaced) {
    await arena.says(name, 'Released');
    expect(await arena.census(name)).toEqual({ gated: 0, bound: 0 });
  }
});
