import { Nodes, type Pod, Pods, type PodSpec } from '@tutti/kube';
import {
  eventually,
  findCondition,
  type NodeOptions,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import fc from 'fast-check';
import { CURRENT } from '../src/apis.ts';
import { Arena, GPU } from './arena.ts';

/** Of each of the two kinds. The rates in the docs come from a larger number. */
const TRIALS = Number(process.env.TUTTI_GANG_TRIALS ?? 20);
const AT_ONCE = 5;

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await cluster.startManager();
});
afterAll(() => cluster.stop());

const rarely = <T>(...values: T[]) =>
  fc.oneof(
    { weight: 3, arbitrary: fc.constant(undefined) },
    { weight: 1, arbitrary: fc.constantFrom(...values) },
  );
const resources = (cpu: string, gpus = 0) => {
  const requests = { cpu, memory: '1Gi', ...(gpus > 0 && { [GPU]: String(gpus) }) };
  return { requests, limits: requests };
};

const nodes = fc.record({
  capacity: fc.record({
    cpu: fc.constantFrom('2', '3300m', '4', '8'),
    memory: fc.constantFrom('3Gi', '16Gi'),
    pods: fc.constantFrom('2', '110', '110'),
    [GPU]: fc.constantFrom('0', '1', '4'),
  }),
  labels: fc.record({ zone: fc.constantFrom('a', 'a', 'b'), rank: fc.constantFrom('1', '7') }),
  taints: rarely(
    [{ key: 'spot', value: 'yes', effect: 'NoSchedule' }],
    [{ key: 'slow', effect: 'PreferNoSchedule' }],
  ),
  cordoned: fc.nat(9).map((n) => n === 0),
  /** What a foreign pod uses there. */
  used: rarely('500m', '1'),
});

const term = (key: string, operator: string, values?: string[]) => ({
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [{ matchExpressions: [{ key, operator, values }] }],
    },
  },
});

const pods: fc.Arbitrary<Partial<PodSpec>> = fc.record({
  containers: fc
    .tuple(fc.constantFrom('500m', '1100m', '2'), fc.constantFrom(0, 0, 1))
    .map(([cpu, gpus]) => [{ name: 'main', image: 'example', resources: resources(cpu, gpus) }]),
  initContainers: rarely(
    [{ name: 'init', image: 'example', resources: resources('3') }],
    [
      { name: 'sidecar', image: 'example', restartPolicy: 'Always', resources: resources('500m') },
      { name: 'init', image: 'example', resources: resources('2') },
    ],
  ),
  nodeSelector: rarely({ zone: 'a' }),
  affinity: rarely(term('zone', 'NotIn', ['b']), term('rank', 'Gt', ['3']), term('zone', 'Exists')),
  tolerations: rarely(
    [{ key: 'spot', operator: 'Exists' }],
    [{ operator: 'Exists' }],
    [{ key: 'spot', value: 'no' }],
  ),
});

type Trial = {
  nodes: (Omit<NodeOptions, 'name'> & { cordoned: boolean; used?: string })[];
  members: Partial<PodSpec>[];
};

function trialsOf(members: fc.Arbitrary<Partial<PodSpec>[]>): Trial[] {
  const trial = fc.record({ nodes: fc.array(nodes, { minLength: 2, maxLength: 4 }), members });
  return fc.sample(trial, { seed: 6, numRuns: TRIALS, unbiased: true }) as Trial[];
}

/** Whether Tutti releases the gang, and whether the scheduler places it whole: when held, without its gates. */
async function play({ nodes, members }: Trial): Promise<{ released: boolean; placed: boolean }> {
  const arena = await Arena.create(cluster, []);
  const names: string[] = [];
  for (const { cordoned, used, ...node } of nodes) {
    const nodeName = await arena.addNode(node);
    names.push(nodeName);
    if (cordoned) await cluster.client.patch(Nodes, { name: nodeName }, { spec: { unschedulable: true } });
    if (used)
      await arena.add(undefined, 1, {
        nodeName,
        containers: [{ name: 'main', image: 'example', resources: resources(used) }],
      });
  }
  await arena.group('g', { minMember: members.length });
  for (const spec of members) await arena.add('g', 1, spec);
  const { status } = await eventually(async () => {
    const admitted = findCondition(await arena.read('g'), 'Admitted');
    expect(['Released', 'DoesNotFit']).toContain(admitted?.reason);
    return admitted!;
  });
  const released = status === 'True';
  if (!released) {
    // Without the group, Tutti has no further say.
    await cluster.client.delete(CURRENT.kind, { namespace: arena.namespace, name: 'g' });
    for (const { metadata } of await arena.pods('g'))
      await cluster.client.patch(Pods, metadata, { spec: { schedulingGates: null } });
  }
  const isJudged = (pod: Pod) =>
    pod.spec.nodeName ?? findCondition(pod, 'PodScheduled')?.reason === 'Unschedulable';
  const judged = await eventually(async () => {
    const all = await arena.pods('g');
    expect(all.filter((pod) => !isJudged(pod))).toEqual([]);
    return all;
  });
  for (const { metadata } of judged) await cluster.client.delete(Pods, metadata, { gracePeriodSeconds: 0 });
  for (const name of names) await cluster.nodes.remove(name);
  return { released, placed: judged.every(({ spec }) => spec.nodeName) };
}

async function tally(title: string, trials: Trial[]) {
  const results: (Awaited<ReturnType<typeof play>> & Trial)[] = [];
  const waiting = [...trials];
  const player = async (): Promise<void> => {
    for (let trial; (trial = waiting.shift());) results.push({ ...trial, ...(await play(trial)) });
  };
  await Promise.all(Array.from({ length: AT_ONCE }, player));
  const where = (released: boolean, placed: boolean) =>
    results.filter((each) => each.released === released && each.placed === placed);
  const result = {
    rightlyReleased: where(true, true),
    rightlyHeld: where(false, false),
    wronglyReleased: where(true, false),
    wronglyHeld: where(false, true),
  };
  const counts = Object.entries(result).map(([name, each]) => `${name} ${each.length}`);
  process.stdout.write(`Gangs of ${title} pods: ${counts.join(', ')}\n`);
  return result;
}

const TIMEOUT_MS = 120_000 + TRIALS * 3_000;

test(
  'on gangs of like pods, Tutti and the real scheduler agree',
  async () => {
    const result = await tally(
      'like',
      trialsOf(fc.tuple(pods, fc.integer({ min: 2, max: 5 })).map(([pod, count]) => Array(count).fill(pod))),
    );
    expect([result.wronglyReleased, result.wronglyHeld]).toEqual([[], []]);
    expect(Math.min(result.rightlyReleased.length, result.rightlyHeld.length)).toBeGreaterThanOrEqual(
      TRIALS / 5,
    );
  },
  TIMEOUT_MS,
);

test(
  'on gangs of unlike pods, where the order matters, they agree at least four times in five',
  async () => {
    const result = await tally('unlike', trialsOf(fc.array(pods, { minLength: 2, maxLength: 5 })));
    expect(result.wronglyReleased.length + result.wronglyHeld.length).toBeLessThanOrEqual(TRIALS / 5);
  },
  TIMEOUT_MS,
);
