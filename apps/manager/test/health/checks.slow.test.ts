// The generated health checks, judged by the code of Argo CD and Flux, on objects that the manager has brought to each state.
import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { COMMAND_NAMES } from '@tutti/agent';
import { ConfigMaps, type Pod, Pods, resourceName } from '@tutti/kube';
import { type CustomKind, healthOf, type ReadyClass } from '@tutti/runtime';
import {
  type AnyObject,
  ensureGitOpsHealth,
  eventually,
  type Manager,
  repositoryPath,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { parse } from 'yaml';
import {
  Autoscaler,
  Charm,
  create,
  DASK,
  DaskJob,
  Domino,
  KINDS,
  LegacyPodGroup,
  Official,
  Operation,
  POD_GROUPS,
  PodGroup,
  reaches,
  rulesOf,
  SERVERS,
  type Shape,
  type Subject,
  Task,
  TaskGroup,
  titleOf,
  WorkerGroup,
} from './subjects.ts';

const ARGOCD_PATCH = repositoryPath('deploy/gitops/argocd-cm.yaml');
const FLUX_PATCH = repositoryPath('deploy/gitops/flux-kustomization.yaml');

interface Verdicts {
  argo: string;
  argoMessage: string;
  flux: string;
  /** What Flux says of a kind that has no expression. */
  kstatus: string;
}

const VERDICTS: Record<ReadyClass, Partial<Verdicts>> = {
  healthy: { argo: 'Healthy', flux: 'Current' },
  progressing: { argo: 'Progressing', flux: 'InProgress' },
  queued: { argo: 'Progressing', flux: 'InProgress' },
  suspended: { argo: 'Suspended', flux: 'InProgress' },
  blocked: { argo: 'Degraded', flux: 'Failed' },
  failed: { argo: 'Degraded', flux: 'Failed' },
};
const NAMESPACED = [...DASK, ...SERVERS, ...POD_GROUPS];

let engines: string;
let cluster: TestCluster;
let manager: Manager;
let argoConfig: Record<string, string> | undefined;
/** The healths that each kind has been judged in. */
const judged = new Map(KINDS.map((kind) => [kind, new Set<ReadyClass>()]));

beforeAll(async () => {
  engines = await ensureGitOpsHealth();
  cluster = await startTestCluster({
    nodes: [{ name: 'cp', labels: { 'node-role.kubernetes.io/control-plane': '' }, capacity: { cpu: '10' } }],
    workloads: [new SimulatedDask(), new SimulatedWorkers()],
    agent: { allowedCommands: [...COMMAND_NAMES] },
  });
  manager = await cluster.startManager();
  // As the documented command does it, to a ConfigMap that has other settings.
  const key = { namespace: 'default', name: 'argocd-cm' };
  await cluster.client.create(ConfigMaps, { metadata: key, data: { url: 'https://argocd.example' } });
  await cluster.kubectl(['patch', 'configmap', key.name, '--type=merge', `--patch-file=${ARGOCD_PATCH}`]);
  argoConfig = (await cluster.client.get(ConfigMaps, key)).data;
}, 1_800_000);
afterAll(() => cluster.stop());

async function judge(objects: AnyObject[]): Promise<Verdicts[]> {
  const { spec } = parse(readFileSync(FLUX_PATCH, 'utf8')) as { spec: object };
  const stdin = JSON.stringify({ argoConfig, ...spec, objects });
  return JSON.parse(await cluster.plane.sandbox.run(engines, [], { stdin })) as Verdicts[];
}

/** Waits for the reason, and compares what Tutti, Argo CD and Flux then make of each object. */
async function expectHealth(
  subjects: Subject[],
  reason: string | RegExp,
  health: ReadyClass,
  more: Partial<Record<keyof Verdicts, unknown>> = {},
): Promise<void> {
  expect(subjects).not.toEqual([]);
  const objects = await Promise.all(subjects.map((subject) => reaches(cluster, subject, reason)));
  const verdicts = await judge(objects);
  for (const [index, subject] of subjects.entries()) {
    const [title, object] = [titleOf(subject), objects[index]!];
    const found = { title, health: healthOf(rulesOf(subject.kind), object), ...verdicts[index] };
    expect(found).toMatchObject({ title, health, ...VERDICTS[health], ...more });
    judged.get(subject.kind)?.add(health);
  }
}

const only = (subjects: Subject[], ...kinds: CustomKind[]): Subject[] =>
  subjects.filter(({ kind }) => kinds.includes(kind));
const without = (subjects: Subject[], ...kinds: CustomKind[]): Subject[] =>
  subjects.filter(({ kind }) => !kinds.includes(kind));
const patch = ({ kind, key }: Subject, body: object): Promise<unknown> =>
  cluster.client.patch(kind, key, body);

async function createAll(namespace: string, kinds: CustomKind[], shape?: Shape): Promise<Subject[]> {
  const subjects = [];
  for (const kind of kinds) subjects.push(await create(cluster, namespace, kind, shape));
  return subjects;
}

async function podsIn(namespace: string, pattern: RegExp): Promise<Pod[]> {
  return (await cluster.client.list(Pods, { namespace })).filter(({ metadata }) =>
    pattern.test(metadata.name),
  );
}

/** An Operation that renews certificates, with the group and the task that do so. */
async function renew(name: string, more: object = {}): Promise<Subject[]> {
  await cluster.client.create(Operation, { metadata: { name }, spec: { renewCertificates: {}, ...more } });
  return eventually(async () => {
    const tasks = await cluster.client.list(Task);
    const task = tasks.find(
      ({ metadata }) => metadata.name.startsWith(name) && metadata.name.includes('renew'),
    );
    expect(task).toBeDefined();
    return [
      { kind: Operation, key: { name } },
      { kind: TaskGroup, key: { name: task!.metadata.ownerReferences![0]!.name } },
      { kind: Task, key: { name: task!.metadata.name } },
    ];
  });
}

/** The objects that have become healthy, for the last tests to edit and delete. */
const settled: Subject[] = [];

test('workloads are in progress while their pods start, and then healthy', async () => {
  const namespace = await cluster.createNamespace();
  const start = cluster.nodes.keepPending(
    ({ metadata }) => metadata.namespace === namespace,
    'ContainerCreating',
  );
  const subjects = await createAll(namespace, NAMESPACED);
  await expectHealth(subjects, /\w+Starting|\w+NotReady/, 'progressing', { kstatus: 'InProgress' });
  start();
  await expectHealth(subjects, /Running|\w+sReady/, 'healthy', { kstatus: 'Current' });
  settled.push(...subjects);
});

test('a cause that the user must remove is a failure, which ends with the cause', async () => {
  const namespace = await cluster.createNamespace();
  const mend = cluster.nodes.keepPending(({ metadata }) => metadata.namespace === namespace);
  const subjects = await createAll(
    namespace,
    NAMESPACED.filter((kind) => kind !== Autoscaler),
  );
  const argoMessage = expect.stringMatching(/^ImagePullBackOff: .*cannot pull image/);
  await expectHealth(subjects, 'ImagePullBackOff', 'blocked', { argoMessage, kstatus: 'InProgress' });
  mend();
  await expectHealth(subjects, /Running|\w+sReady/, 'healthy');
  await expectHealth(
    await createAll(await cluster.createNamespace(), [Autoscaler]),
    'ClusterNotFound',
    'blocked',
  );
});

test('what is scaled to zero is healthy, and so is a PodGroup whose pods come in a later wave', async () => {
  const subjects = await createAll(await cluster.createNamespace(), NAMESPACED, { size: 0 });
  await expectHealth(without(subjects, ...POD_GROUPS), /Running|\w+sReady/, 'healthy');
  await expectHealth(only(subjects, ...POD_GROUPS), 'WaitingForMembers', 'healthy', {
    kstatus: 'InProgress',
  });
});

test('a PodGroup is in progress while it lacks members, and healthy with spare ones pending', async () => {
  const namespace = await cluster.createNamespace();
  cluster.nodes.keepPending(
    ({ metadata }) => metadata.namespace === namespace && metadata.annotations?.spare === 'true',
    'ContainerCreating',
  );
  const groups = await createAll(namespace, POD_GROUPS);
  for (const group of groups) await patch(group, { spec: { minMember: 4 } });
  await eventually(() => expectHealth(groups, 'WaitingForMembers', 'progressing'));
  for (const group of groups) await patch(group, { spec: { minMember: 2 } });
  await expectHealth(groups, 'Running', 'healthy');
  for (const { key } of groups) {
    const [{ metadata, spec }] = (await podsIn(namespace, new RegExp(`^${key.name}-`))) as [Pod];
    const labels = Object.fromEntries(
      Object.entries(metadata.labels ?? {}).filter(([name]) => name.includes('pod-group')),
    );
    await cluster.client.create(Pods, {
      metadata: { namespace, name: `spare-${key.name}`, labels, annotations: { spare: 'true' } },
      spec: { containers: spec.containers.map(({ name, image }) => ({ name, image })) },
    });
  }
  await expectHealth(groups, 'MembersPending', 'healthy', { kstatus: 'InProgress' });
});

test('work that has finished is healthy, and work that has failed is not', async () => {
  for (const succeeds of [true, false]) {
    const namespace = await cluster.createNamespace();
    const subjects = await createAll(namespace, [DaskJob, ...POD_GROUPS]);
    await expectHealth(subjects, 'Running', 'healthy');
    for (const pod of await podsIn(namespace, /^(podgroup|legacy)-|-runner$/))
      await (succeeds ? cluster.nodes.succeed(pod) : cluster.nodes.evict(pod));
    if (succeeds) await expectHealth(subjects, /Succeeded|Finished/, 'healthy', { kstatus: 'Current' });
    else await expectHealth(subjects, /Failed|RunnerFailed/, 'failed', { kstatus: 'InProgress' });
  }
});

test('a DaskJob that could not start has failed, whatever its reason', async () => {
  const namespace = await cluster.createNamespace();
  cluster.nodes.keepPending(({ metadata }) => metadata.namespace === namespace);
  const jobs = await createAll(namespace, [DaskJob]);
  await eventually(() => expectHealth(jobs, 'ImagePullBackOff', 'failed'), { timeout: 120_000 });
});

test('a gang that queues is in progress, and one that can never start has failed', async () => {
  await expectHealth(
    await createAll(await cluster.createNamespace(), [PodGroup], { gang: true, cpu: '4' }),
    'Running',
    'healthy',
  );
  const gangs = [...DASK, ...POD_GROUPS];
  const namespaces = [await cluster.createNamespace(), await cluster.createNamespace()] as const;
  const queueing = await createAll(namespaces[0], gangs, { gang: true, cpu: '4' });
  await expectHealth(queueing, /WaitingForGang|WaitingForRoom/, 'queued');
  const tooLarge = await createAll(namespaces[1], gangs, { gang: true, cpu: '11' });
  await expectHealth(tooLarge, /GangBlocked|DoesNotFit/, 'blocked');
  await cluster.kubectl(['delete', 'namespace', '--wait=false', ...namespaces]);
});

test('what is paused is suspended', async () => {
  const namespace = await cluster.createNamespace();
  cluster.nodes.keepUnready(({ metadata }) => metadata.namespace === namespace);
  const subjects = await createAll(namespace, [...SERVERS, DaskJob, Domino]);
  for (const server of only(subjects, ...SERVERS)) await patch(server, { spec: { paused: true } });
  await expectHealth(only(subjects, ...SERVERS), 'Paused', 'suspended');
  await patch(only(subjects, DaskJob)[0]!, { spec: { suspend: true } });
  await expectHealth(only(subjects, DaskJob), 'Suspended', 'suspended');
  const annotations = { 'controller.dominodatalab.com/skip-reconcile': 'true' };
  await patch(only(subjects, Domino)[0]!, { metadata: { annotations } });
  await expectHealth(only(subjects, Domino), /\w+/, 'suspended');
});

test('node operations: waiting for approval, paused, running, failed and finished', async () => {
  const controlled = await renew('controlled', { executionMode: 'Controlled' });
  await expectHealth(controlled, 'WaitingForApproval', 'suspended');
  await patch(controlled[0]!, { spec: { paused: true } });
  await expectHealth(controlled, 'Paused', 'suspended');
  await cluster.kubectl(['delete', 'operation', 'controlled', '--cascade=foreground']);

  const finish = cluster.agents.hold(({ task }) => task.startsWith('auto'));
  cluster.agents.failNext(({ task }) => task.startsWith('auto'));
  const auto = await renew('auto');
  await expectHealth(auto, 'Running', 'progressing');
  await eventually(() => expect(cluster.agents.journal).not.toEqual([]));
  finish();
  await expectHealth(auto, /TaskFailed|CommandFailed/, 'blocked');
  await patch(auto[2]!, { spec: { recoveryMode: 'RetryFailedCommand' } });
  await expectHealth(auto, 'Succeeded', 'healthy', { kstatus: 'Current' });
  settled.push(...auto);
});

test('with no manager, a new object and an edited one are in progress', async () => {
  await manager.stop();
  const namespace = await cluster.createNamespace();
  const copies = [];
  for (const { kind, key } of settled) {
    const { spec } = await cluster.client.get(kind, key);
    const metadata = { namespace: kind.namespaced ? namespace : undefined, name: `${key.name}-copy` };
    await cluster.client.create(kind, { metadata, spec });
    copies.push({ kind, key: metadata });
  }
  expect(copies.map(({ kind }) => resourceName(kind)).sort()).toEqual(KINDS.map(resourceName).sort());
  // No expression can test for the status. Flux takes the error for "unknown", and goes on waiting.
  const flux = expect.stringMatching(/^error: .*no such attribute\(s\): status/s);
  await expectHealth(without(copies, Task), 'NotReconciled', 'progressing', { flux, kstatus: 'Current' });
  // Its CRD gives it a status by default.
  await expectHealth(only(copies, Task), 'NotReconciled', 'progressing', { kstatus: 'Current' });

  const edits = new Map<CustomKind, object>([
    [Charm, { workers: { replicas: 3 } }],
    ...[Domino, Official, WorkerGroup].map((kind) => [kind, { worker: { replicas: 3 } }] as const),
    [Autoscaler, { maximum: 3 }],
    [DaskJob, { suspend: true }],
    ...SERVERS.map((kind) => [kind, { replicas: 3 }] as const),
    ...POD_GROUPS.map((kind) => [kind, { minMember: 3 }] as const),
    [Operation, { paused: true }],
    [TaskGroup, { maxParallel: 2 }],
    [Task, { approvedCommands: 9 }],
  ]);
  for (const subject of settled) await patch(subject, { spec: edits.get(subject.kind) });
  await expectHealth(without(settled, LegacyPodGroup), 'NotReconciled', 'progressing', {
    kstatus: 'InProgress',
  });
  // Each status write raises its generation, so nothing tells that its status is of an earlier spec.
  await expectHealth(only(settled, LegacyPodGroup), 'Running', 'healthy');
});

test('an object that is being deleted is in progress, even without a status', async () => {
  const objects = await Promise.all(
    KINDS.map(async (kind) =>
      (await cluster.client.list(kind)).map(({ metadata }) => ({ kind, key: metadata })),
    ),
  );
  const subjects = [...settled, ...objects.flat().filter(({ key }) => key.name.endsWith('-copy'))];
  for (const subject of subjects) await patch(subject, { metadata: { finalizers: ['example.com/hold'] } });
  for (const { kind, key } of subjects)
    await cluster.client.delete(kind, { namespace: key.namespace, name: key.name });
  await expectHealth(subjects, 'Deleting', 'progressing', { kstatus: 'Terminating' });
});

test('every kind has been judged healthy, in progress and blocked', () => {
  for (const [kind, healths] of judged)
    expect([kind.kind, ...healths]).toEqual(expect.arrayContaining(['healthy', 'progressing', 'blocked']));
});
