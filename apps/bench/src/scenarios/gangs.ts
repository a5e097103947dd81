import { type Pod, Pods } from '@tutti/kube';
import { buildPod, findCondition } from '@tutti/testing';
import { cpuPerChange, growthRow } from '../cost.ts';
import {
  addGang,
  addGpuNodes,
  allGangsWait,
  foreignMetadata,
  GPU,
  GROUP_LABEL,
  shapeOf,
} from '../gpu-cluster.ts';
import { residentMiB } from '../process-use.ts';
import type { Rig } from '../rig.ts';
import { type Scenario, takeTurns } from '../scenario.ts';
import { inParallel, PodGroups, range } from '../workloads.ts';

const POD_CHANGES = 100;
/** Twice this many of the gangs that fill both their nodes end, and the small cluster has 30. */
const TURNOVERS = 15;
const FOREIGN_PODS_PER_NODE = 2;
const START_TIMEOUT_MS = 120_000;

/** The gangs that run at first outrank all, so that nothing is preempted. */
const PRIORITY_CLASSES = [
  { metadata: { name: 'running' }, value: 1000 },
  { metadata: { name: 'high' }, value: 100 },
  { metadata: { name: 'high-patient' }, value: 100, preemptionPolicy: 'Never' },
  { metadata: { name: 'low' }, value: 10 },
];
const WAITING_CLASSES = ['high', 'low', 'high-patient', 'low', 'high'];

/** Every fifth node keeps two GPUs idle, which the waiting gangs compete for. */
const gpusUsedOn = (node: number): number => (node % 5 === 4 ? 6 : 8);
const nodesOf = (running: number): number[] => [2 * running, 2 * running + 1];

type Figures = Record<'podMs' | 'gpuPodMs' | 'turnoverMs' | 'residentMiB', number>;

/** A full GPU cluster with a long queue, and one of a tenth of its size in every respect. */
export const gangs: Scenario = async (rig, rounds) => {
  const head = { apiVersion: 'scheduling.k8s.io/v1', kind: 'PriorityClass' };
  const items = PRIORITY_CLASSES.map((each) => ({ ...head, ...each }));
  await rig.cluster.kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  const { small, large } = await takeTurns(rig, rounds, {
    small: () => whileGangsWait(rig, 100, 50),
    large: () => whileGangsWait(rig, 1000, 500),
  });
  const row = (change: string, figure: keyof Figures): ReturnType<typeof growthRow> =>
    growthRow(
      change,
      ['100 nodes and 50 gangs', small[figure]],
      ['1,000 nodes and 500 waiting gangs', large[figure]],
    );
  return [
    row('pod that comes or goes', 'podMs'),
    row('pod that takes or frees a GPU', 'gpuPodMs'),
    row('gang that ends and is replaced', 'turnoverMs'),
  ];
};

async function whileGangsWait(rig: Rig, nodes: number, waiting: number): Promise<Figures> {
  const { client } = rig;
  const namespace = await rig.createNamespace();
  const addForeign = (n: number, node: number, requests: Record<string, string>): Promise<Pod> => {
    const metadata = foreignMetadata(n);
    const restartPolicy = metadata.ownerReferences?.[0]?.kind === 'Job' ? 'Never' : 'Always';
    const spec = { nodeName: `node-${node % nodes}`, restartPolicy, terminationGracePeriodSeconds: 0 };
    return client.create(
      Pods,
      buildPod({ namespace, ...metadata }, spec, { resources: { requests, limits: requests } }),
    );
  };
  const addWithCpu = (n: number): Promise<Pod> => addForeign(n, n * 7, { cpu: '1' });
  const addWithGpu = (n: number): Promise<Pod> => addForeign(n, n * 35 + 4, { cpu: '1', [GPU]: '1' });
  const queued = new Map<string, { kind: number; size: number }>();
  const enqueue = (kind: number): Promise<void> => {
    const name = `gang-${queued.size}`;
    const shape = shapeOf(name, kind, { priorityClassName: WAITING_CLASSES[kind % WAITING_CLASSES.length] });
    queued.set(name, { kind, size: shape.members.length });
    return addGang(rig, namespace, name, shape);
  };

  await addGpuNodes(rig, nodes);
  await inParallel(range(nodes / 2), (n) => {
    const members = nodesOf(n).map((node) => ({
      gpus: gpusUsedOn(node),
      spec: { nodeName: `node-${node}`, priorityClassName: 'running' },
    }));
    return addGang(rig, namespace, `running-${n}`, { members });
  });
  const residents = nodes * FOREIGN_PODS_PER_NODE;
  await inParallel(range(residents), addWithCpu);
  await inParallel(range(waiting), enqueue);
  await rig.startScheduler();
  const tutti = await rig.startTutti();
  await allGangsWait(rig, waiting);

  const cpuPerPod = (add: (n: number) => Promise<Pod>): Promise<number> =>
    cpuPerChange(tutti, POD_CHANGES, (index) =>
      index % 2 === 0
        ? add(residents + index)
        : client.delete(Pods, { namespace, name: foreignMetadata(residents + index - 1).name }),
    );
  const podMs = await cpuPerPod(addWithCpu);
  const gpuPodMs = await cpuPerPod(addWithGpu);

  // Any waiting gang fits in the room of one of these.
  const ending = range(nodes / 2).filter((n) => nodesOf(n).every((node) => gpusUsedOn(node) === 8));
  const closed = new AbortController();
  const starts = startsIn(rig, namespace, (name) => queued.get(name)?.size, closed.signal);
  const turnoverMs = await cpuPerChange(tutti, TURNOVERS, async (index) => {
    const name = `running-${ending[index] ?? NaN}`;
    const giveUp = setTimeout(() => closed.abort(), START_TIMEOUT_MS);
    for (const member of range(2)) await client.delete(Pods, { namespace, name: `${name}-${member}` });
    await client.delete(PodGroups, { namespace, name });
    const started = await starts.next().catch(() => undefined);
    clearTimeout(giveUp);
    if (!started || started.done)
      throw new Error(`No gang took the room of ${name}:\n${await statesOf(rig)}`);
    // One of the same kind arrives, so that the queue keeps its length and its mix.
    await enqueue(queued.get(started.value)?.kind ?? 0);
  }).finally(() => closed.abort());
  return { podMs, gpuPodMs, turnoverMs, residentMiB: residentMiB(tutti) };
}

/** The name of each gang as the scheduler binds its last member. */
async function* startsIn(
  { client }: Rig,
  namespace: string,
  sizeOf: (name: string) => number | undefined,
  signal: AbortSignal,
): AsyncGenerator<string, void> {
  const bound = new Map<string, Set<string>>();
  const options = {
    namespace,
    labelSelector: GROUP_LABEL,
    resourceVersion: '0',
    silenceMs: START_TIMEOUT_MS,
  };
  for await (const { type, object } of client.scoped({ signal }).watch<Pod>(Pods, options)) {
    if (type === 'BOOKMARK' || !object.spec.nodeName) continue;
    const name = object.metadata.labels?.[GROUP_LABEL] ?? '';
    const members = bound.get(name) ?? new Set();
    if (members.has(object.metadata.uid)) continue;
    bound.set(name, members.add(object.metadata.uid));
    if (members.size === sizeOf(name)) yield name;
  }
}

async function statesOf({ client }: Rig): Promise<string> {
  const lines = (await client.list(PodGroups)).flatMap((group) => {
    const { reason, message } = findCondition(group, 'Admitted') ?? {};
    return reason && reason !== 'NotGated' ? `${group.metadata.name}: ${reason}: ${message ?? ''}` : [];
  });
  return lines.slice(0, 100).join('\n');
}
