// Makes, changes and deletes objects of every controller for a while, and shows whether the manager grows.
import { parseArgs } from 'node:util';
import { type Draft, type KubeObject, messageOf, Pods, type Resource, sleep } from '@tutti/kube';
import {
  describeEnvironment,
  ensureImageNode,
  eventually,
  findCondition,
  type Manager,
  RELEASE_NAMESPACE,
  repositoryPath,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
  sumOf,
  type TestCluster,
} from '@tutti/testing';
import { churnSection, FULL_MINUTES } from './churn-page.ts';
import { residentMiB } from './process-use.ts';
import { figure, table } from './report.ts';
import { median } from './statistics.ts';
import {
  createGang,
  daskCluster,
  DaskClusters,
  dsworker,
  DSWorkers,
  PodGroups,
  range,
  taskGroup,
  TaskGroups,
} from './workloads.ts';

const CYCLE_MS = 4000;
/** How far the last quarter's median may exceed the second's. The first quarter is the warm-up. */
const MAX_GROWTH = {
  'Resident memory, MiB': 1.1,
  'Heap in use, MiB': 1.15,
  // Pooled connections come and go.
  'Open files and sockets': 1.25,
  'Active handles, requests and timers': 1.25,
  'Metric series': 1.02,
};
type Sample = Record<keyof typeof MAX_GROWTH, number>;

async function cycle({ client }: TestCluster, namespace: string, name: string): Promise<void> {
  const settled = (kind: Resource, key: Draft<KubeObject>['metadata']): Promise<void> =>
    eventually(async () => {
      const object = await client.get(kind, key);
      const ready = findCondition(object, 'Ready');
      if (ready?.status !== 'True' || ready.observedGeneration !== object.metadata.generation)
        throw new Error(`${kind.kind} ${name} is not Ready: ${ready?.message ?? ''}`);
    });
  const live = async (kind: Resource, draft: Draft<KubeObject>, edit?: object): Promise<void> => {
    await client.create(kind, draft);
    await settled(kind, draft.metadata);
    if (edit) await client.patch(kind, draft.metadata, { spec: edit });
    await settled(kind, draft.metadata);
    await client.delete(kind, draft.metadata);
  };
  const gang = async (): Promise<void> => {
    await createGang(client, namespace, name, '10m');
    await settled(PodGroups, { namespace, name });
    await client.delete(PodGroups, { namespace, name });
    for (const member of range(4)) await client.delete(Pods, { namespace, name: `${name}-${member}` });
  };
  await Promise.all([
    live(DSWorkers, dsworker(namespace, name, 3), { replicas: 1 }),
    live(DaskClusters, daskCluster(namespace, name, 3), { worker: { replicas: 1 } }),
    live(TaskGroups, taskGroup(name, 2)),
    gang(),
  ]);
  await eventually(async () => {
    if ((await client.list(Pods, { namespace })).length > 0) throw new Error(`${name} has left pods`);
  });
}

async function sample(manager: Manager): Promise<Sample> {
  const series = await manager.metrics();
  return {
    'Resident memory, MiB': residentMiB(manager),
    'Heap in use, MiB': sumOf(series, 'nodejs_heap_size_used_bytes') / 2 ** 20,
    'Open files and sockets': sumOf(series, 'process_open_fds'),
    'Active handles, requests and timers': sumOf(series, 'nodejs_active_resources_total'),
    'Metric series': series.length,
  };
}

async function main(): Promise<void> {
  const minutes = Number(
    parseArgs({ options: { minutes: { type: 'string' } } }).values.minutes ?? FULL_MINUTES,
  );
  if (!(minutes >= 1 && minutes <= 1440)) throw new Error('--minutes takes 1 to 1440');
  // Another bundle's figures are not this checkout's.
  const section = process.env.TUTTI_BUNDLE
    ? undefined
    : churnSection(repositoryPath('docs/reliability.md'), minutes);
  const node = await ensureImageNode();
  const cluster = await startTestCluster({
    agent: {},
    nodes: ['node-1', 'node-2'],
    workloads: [new SimulatedDask(), new SimulatedWorkers()],
  });
  const samples: Sample[] = [];
  let environment: string;
  try {
    environment = await describeEnvironment(cluster, node);
    const args = ['--log-level=info', '--leader-elect', `--leader-election-namespace=${RELEASE_NAMESPACE}`];
    const manager = await cluster.startManager({ args, node });
    const namespace = await cluster.createNamespace();
    for (const end = performance.now() + minutes * 60_000; performance.now() < end;) {
      await Promise.all([cycle(cluster, namespace, `churn-${samples.length}`), sleep(CYCLE_MS)]);
      samples.push(await sample(manager));
      if (samples.length % 10 === 1) console.error(JSON.stringify(samples.at(-1)));
    }
  } finally {
    await cluster.stop();
  }

  const size = samples.length / 4;
  const rows = (Object.keys(MAX_GROWTH) as (keyof Sample)[]).map((name) => {
    const quarters = range(4).map((n) =>
      median(samples.slice(n * size, (n + 1) * size).map((each) => each[name])),
    );
    const isFlat = (quarters[3] ?? NaN) <= (quarters[1] ?? NaN) * MAX_GROWTH[name];
    if (!isFlat) process.exitCode = 1;
    return [name, ...quarters.map((value) => figure(value, '')), isFlat ? 'yes' : '**no**'];
  });
  const report = [
    table(['Median of', 'First quarter', 'Second', 'Third', 'Last', 'Within the limit'], rows),
    `${samples.length} cycles in ${minutes} min, on ${environment}.`,
  ];
  console.log(report.join('\n\n'));
  section?.write(report);
}

await main().catch((error: unknown) => {
  console.error(messageOf(error));
  process.exitCode = 2;
});
