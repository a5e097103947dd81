import { type Labels, type Pod, Pods, type PodSpec } from '@tutti/kube';
import { eventually, follow, startTestCluster, type TestCluster } from '@tutti/testing';
import { TOPOLOGY_ANNOTATION } from '../src/admission/annotations.ts';
import { isGated } from '../src/admission/gate.ts';
import { Arena, asking, GPU, ONE_GPU } from './arena.ts';
import { HOSTNAME } from './model-cluster.ts';

let cluster: TestCluster;
let stopFollowing: () => Promise<void>;

/** By uid: each pod's nomination as it lost its gate, and the pods that the scheduler has ever refused. */
const planned = new Map<string, string | undefined>();
const refused = new Set<string>();
const seenBound = new Set<string>();

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  stopFollowing = follow(cluster.client, Pods, {
    changed(pod) {
      const { uid } = pod.metadata;
      if (!isGated(pod) && !planned.has(uid)) planned.set(uid, pod.status?.nominatedNodeName);
      if (pod.status?.conditions?.some(({ reason }) => reason === 'Unschedulable')) refused.add(uid);
      if (pod.spec.nodeName) seenBound.add(uid);
    },
  });
  await cluster.startManager();
});
afterAll(async () => {
  await stopFollowing();
  await cluster.stop();
});

const RACK = 'example.com/rack';
const gpus = (count: number, labels: Labels = {}) => ({ capacity: { [GPU]: String(count) }, labels });
const towards = (topologyKey: string, matchLabels: Labels) => ({
  requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey, labelSelector: { matchLabels } }],
});
const spreadOver = (topologyKey: string, more: object = {}): Partial<PodSpec> => ({
  ...ONE_GPU,
  topologySpreadConstraints: [
    {
      topologyKey,
      maxSkew: 1,
      whenUnsatisfiable: 'DoNotSchedule',
      labelSelector: { matchLabels: { group: 'g' } },
      ...more,
    },
  ],
});

/** Waits until the gang is whole, each member on its planned node at the scheduler's first try. */
async function landsAsPlanned(arena: Arena, size: number, group = 'g'): Promise<Pod[]> {
  await arena.isPlaced(group, size);
  const pods = await arena.pods(group);
  await eventually(() => expect(pods.every(({ metadata }) => seenBound.has(metadata.uid))).toBe(true));
  expect(
    pods.filter(({ metadata }) => refused.has(metadata.uid)).map(({ metadata }) => metadata.name),
  ).toEqual([]);
  expect(pods.map(({ spec }) => spec.nodeName)).toEqual(
    pods.map(({ metadata }) => planned.get(metadata.uid)),
  );
  return pods;
}

async function isHeld(
  arena: Arena,
  size: number,
  message: string | RegExp,
  reason = 'DoesNotFit',
): Promise<void> {
  await arena.says('g', reason, message);
  expect(await arena.census('g')).toEqual({ gated: size, bound: 0 });
}

const nodesOf = (pods: readonly Pod[]) => new Set(pods.map(({ spec }) => spec.nodeName));

test.concurrent.each<[string, Partial<PodSpec>, string]>([
  [
    'anti-affinity',
    { ...ONE_GPU, affinity: { podAntiAffinity: towards(HOSTNAME, { group: 'g' }) } },
    `room for 2 of 3: pod anti-affinity allows no more by ${HOSTNAME}`,
  ],
  [
    'a host port',
    { containers: [{ name: 'main', image: 'example', ports: [{ containerPort: 80, hostPort: 8080 }] }] },
    'room for 2 of 3: host port 8080 is in use',
  ],
])('three pods that %s keeps one to a node wait for a third node', async (_, spec, message) => {
  const arena = await Arena.withGpus(cluster, 8, 8);
  await arena.gang('g', 3, spec);
  await isHeld(arena, 3, message);
  await arena.addNode(gpus(8));
  expect(nodesOf(await landsAsPlanned(arena, 3)).size).toBe(3);
});

test.concurrent(
  'six pods with maxSkew 1 wait on zones of 8 and 1 GPUs, and land on zones of 8 and 3',
  async () => {
    const arena = await Arena.create(cluster, [gpus(8, { zone: 'a' }), gpus(1, { zone: 'b' })]);
    await arena.gang('g', 6, spreadOver('zone'));
    await isHeld(
      arena,
      6,
      `room for 3 of 6: topology spread over zone allows no more (maxSkew 1); not enough ${GPU}`,
    );
    await arena.addNode(gpus(2, { zone: 'b' }));
    const pods = await landsAsPlanned(arena, 6);
    expect(pods.map(({ spec }) => spec.nodeSelector?.zone).sort()).toEqual([...'aaabbb']);
  },
);

test.concurrent.each([
  ['minDomains', { minDomains: 3 }],
  ['nodeAffinityPolicy Ignore', { nodeAffinityPolicy: 'Ignore' }],
])('a spread with %s, which no node selector settles, lands as planned too', async (_, more) => {
  const arena = await Arena.create(cluster, []);
  // With Ignore, the nodes of the other tests would count.
  const key = `${arena.namespace}/zone`;
  for (const zone of 'aaabbbccc') await arena.addNode(gpus(2, { [key]: zone }));
  await arena.gang('g', 9, spreadOver(key, more));
  await landsAsPlanned(arena, 9);
});

test.concurrent(
  'members with minDomains that must share nodes are placed whole, at a later try',
  async () => {
    const arena = await Arena.create(cluster, [gpus(2, { zone: 'a' }), gpus(2, { zone: 'b' })]);
    await arena.gang('g', 4, spreadOver('zone', { minDomains: 2 }));
    await arena.isPlaced('g', 4);
    expect((await arena.read('g')).status?.admission?.requeues).toBeUndefined();
  },
);

test.concurrent('a launcher leaves the GPU nodes to the workers that need them whole', async () => {
  const big = { capacity: { cpu: '64', [GPU]: '8' } };
  const arena = await Arena.create(cluster, [big, big]);
  const small = await arena.addNode({ capacity: { cpu: '2' } });
  await arena.group('g', { minMember: 3 });
  const [launcher] = await arena.add('g', 1, asking({ cpu: '1' }));
  await arena.add('g', 2, asking({ cpu: '64', [GPU]: '8' }));
  await landsAsPlanned(arena, 3);
  expect(planned.get(launcher!.metadata.uid)).toBe(small);
});

test.concurrent('eight pods of 1 GPU leave the other nodes whole', async () => {
  const arena = await Arena.withGpus(cluster, 8, 8, 8, 8);
  await arena.gang('g', 8);
  expect(nodesOf(await landsAsPlanned(arena, 8)).size).toBe(1);
  await arena.gang('whole', 3, asking({ [GPU]: '8' }));
  await landsAsPlanned(arena, 3, 'whole');
});

test.concurrent('a leader goes to the zone that has room for the workers who must be near it', async () => {
  const arena = await Arena.create(cluster, [gpus(0, { zone: 'a' }), gpus(2, { zone: 'a' })]);
  const inB = [await arena.addNode(gpus(2, { zone: 'b' })), await arena.addNode(gpus(1, { zone: 'b' }))];
  await arena.group('g', { minMember: 4 });
  await arena.add('g', 3, { ...ONE_GPU, affinity: { podAffinity: towards('zone', { role: 'leader' }) } });
  const { metadata, spec } = arena.draft('g', asking({ cpu: '1' }));
  await cluster.client.create(Pods, {
    metadata: { ...metadata, labels: { ...metadata.labels, role: 'leader' } },
    spec,
  });
  expect(nodesOf(await landsAsPlanned(arena, 4))).toEqual(new Set(inB));
});

test.concurrent('room that is promised to another pod is not free', async () => {
  const arena = await Arena.create(cluster, []);
  const node = await arena.addNode(gpus(2));
  const [other] = await arena.add(undefined, 1, {
    ...ONE_GPU,
    schedulingGates: [{ name: 'example.com/wait' }],
  });
  await cluster.client.patch(Pods, other!.metadata, { status: { nominatedNodeName: node } }, 'status');
  await arena.gang('g', 2);
  await isHeld(arena, 2, `room for 1 of 2: not enough ${GPU}`);
  await cluster.client.delete(Pods, other!.metadata);
  await landsAsPlanned(arena, 2);
});

test.concurrent(
  'a required topology waits for one rack that holds the gang, and keeps late members there',
  async () => {
    const arena = await Arena.create(cluster, [gpus(3, { [RACK]: '1' }), gpus(2, { [RACK]: '2' })]);
    await arena.group('g', { minMember: 4 }, { [TOPOLOGY_ANNOTATION]: RACK });
    await arena.add('g', 4);
    await isHeld(arena, 4, `room for 3 of 4 within one ${RACK}: not enough ${GPU}`);
    await arena.addNode(gpus(3, { [RACK]: '2' }));
    await landsAsPlanned(arena, 4);
    await arena.add('g', 1);
    await arena.isPlaced('g', 5);
    expect((await arena.pods('g')).map(({ spec }) => spec.nodeSelector?.[RACK])).toEqual([...'22222']);
  },
);

test.concurrent('a preferred topology takes the tightest rack, or else as few as it can', async () => {
  const arena = await Arena.create(cluster, []);
  const nodes: string[] = [];
  for (const count of [1, 2, 3, 4]) nodes.push(await arena.addNode(gpus(count, { [RACK]: String(count) })));
  for (const [name, size, racks] of [
    ['small', 2, [2]],
    ['large', 7, [3, 4]],
  ] as const) {
    await arena.group(name, { minMember: size }, { [TOPOLOGY_ANNOTATION]: `preferred:${RACK}` });
    await arena.add(name, size);
    const pods = await landsAsPlanned(arena, size, name);
    expect(nodesOf(pods)).toEqual(new Set(racks.map((rack) => nodes[rack - 1])));
    expect(pods.filter(({ spec }) => spec.nodeSelector?.[RACK])).toEqual([]);
  }
});
