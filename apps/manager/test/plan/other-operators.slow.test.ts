import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { controllerReference, isPodReady } from '@tutti/runtime';
import {
  eventually,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { KINDS, Layouts, OLD_CRDS, PASSWORD } from './layouts.ts';
import {
  expectAsPlanned,
  followSteps,
  planAsReader,
  readerIn,
  runPlan,
  snapshot,
  startManager,
} from './support.ts';

const namespace = 'team';
const operators = { namespace: 'operators' };

let cluster: TestCluster;
let layouts: Layouts;
let reader: string;
let plan;

beforeAll(async () => {
  cluster = await startTestCluster({
    chart: false,
    crds: OLD_CRDS,
    workloads: [new SimulatedDask(), new SimulatedWorkers()],
  });
  for (const name of [namespace, operators.namespace]) await cluster.createNamespace(name);
  reader = await readerIn(cluster);
  layouts = new Layouts(cluster, namespace);
  await layouts.domino('domino', 2);
  await layouts.domino('shrunk', 1, 3);
  await layouts.charm('charm');
  await layouts.create('v1', 'ServiceAccount', { name: 'ds-service-account' });
  await layouts.dsWorker('kept', 2);
  await layouts.dsWorker('edited', 3, { repository: 'mirror/worker' });
  await layouts.dsWorker('deleted', 1);
  await layouts.dsWorker('broken', 1, { version: 3 });
  await layouts.dsApi('api', { zookeeper_connect: 'other:2181' });
  await layouts.podGroup('running', 2, 2, 'Running');
  await layouts.podGroup('short', 2, 0, 'Scheduling');
  await layouts.operation('finished', true);
  const unfinished = await layouts.operation('unfinished', false);
  await cluster.kubectl(['delete', `${KINDS.dsworker}/deleted`, `-n=${namespace}`, '--wait=false']);

  const release = {
    'meta.helm.sh/release-name': 'plugins',
    'meta.helm.sh/release-namespace': operators.namespace,
  };
  for (const [name, image, annotations] of [
    ['compute', 'mirror.example.com:5000/domino/distributed-compute-operator:v0.8.2'],
    ['dask-controller', 'our-own-build:1'],
    ['dolphinscheduler-operator-controller-manager', 'controller:latest'],
    ['pg', 'example.com/scheduler-plugins/controller:v0.31.8', release],
    ['pg-scheduler', 'example.com/scheduler-plugins/kube-scheduler:v0.31.8', release],
    ['operator-controller-manager', 'controller:latest'],
  ] as const)
    await layouts.workload('Deployment', { ...operators, name, annotations }, image);
  const agent = {
    ...operators,
    name: 'controller-agent-unfinished',
    ownerReferences: [controllerReference(unfinished)],
  };
  await layouts.workload('DaemonSet', agent, 'controller:latest');
  await layouts.create(
    'v1',
    'Service',
    { ...operators, name: 'compute' },
    { spec: { selector: { app: 'compute' }, ports: [{ port: 443 }] } },
  );
  const domino = 'distributed-compute.dominodatalab.com';
  await layouts.webhook('Mutating', 'compute', { ...operators, name: 'compute' }, [domino]);
  await layouts.webhook('Validating', 'left-over', { ...operators, name: 'gone' }, [
    'ds.apache.dolphinscheduler.dev',
  ]);
  await layouts.webhook('Validating', 'policy-engine', { ...operators, name: 'policies' }, [domino, 'batch']);
  await eventually(async () =>
    expect((await cluster.client.list(Pods, { namespace })).filter(isPodReady)).toHaveLength(19),
  );
  plan = await planAsReader(cluster, reader);
}, 300_000);
afterAll(() => cluster.stop());

test('each object gets its verdict, with the pods, the fields or the cause', async () => {
  const text = await runPlan(cluster, reader);
  expect([plan.code, text.code]).toEqual([3, 3]);
  expect(plan.verdicts).toEqual({
    'Cluster charm': 'change',
    'DaskCluster domino': 'change',
    'DaskCluster shrunk': 'restart',
    'DSApi api': 'restart',
    'DSWorker broken': 'invalid',
    'DSWorker deleted': 'restart',
    'DSWorker edited': 'restart',
    'DSWorker kept': 'change',
    'Operation finished': 'unchanged',
    'Operation unfinished': 'unchanged',
    'PodGroup running': 'unchanged',
    'PodGroup short': 'unchanged',
    'RuntimeTask finished-node-1': 'unchanged',
    'RuntimeTaskGroup finished': 'unchanged',
    'RuntimeTaskGroup unfinished': 'change',
  });
  expect(plan.of('DSWorker', 'edited').restarts).toMatchObject([
    { action: 'replace', pods: ['edited-podaaaaa1', 'edited-podaaaaa2', 'edited-podaaaaa3'] },
  ]);
  expect(plan.of('DSWorker', 'edited').restarts[0].fields[0]).toBe('spec.containers[edited].image');
  expect(plan.of('DSApi', 'api').restarts[0].fields).toContain(
    'spec.template.spec.containers[ds-api].env[REGISTRY_ZOOKEEPER_CONNECT_STRING].value',
  );
  expect(plan.of('DaskCluster', 'shrunk').restarts).toMatchObject([
    { action: 'remove', pods: ['shrunk-dask-worker-1', 'shrunk-dask-worker-2'] },
  ]);
  expect(plan.of('DSWorker', 'broken').cause.message).toContain('spec.version');
  expect(plan.of('Cluster', 'charm').changes).toContainEqual(
    expect.objectContaining({ kind: 'Cluster', fields: ['spec.forgotten'] }),
  );
  expect(plan.of('PodGroup', 'short')).toMatchObject({
    phase: { from: 'Scheduling', to: 'Pending' },
    cause: { reason: 'WaitingForMembers' },
  });
  expect(['finished', 'unfinished'].map((name) => plan.of('Operation', name).uncertainties.length)).toEqual([
    0, 1,
  ]);
  expect(text.stdout).toMatch(/^team +DSWorker\.\S+ +edited +would restart pods/m);
  expect(text.stdout + plan.stdout).not.toContain(PASSWORD);
});

test("it lists the operators and their webhooks, and nobody else's", () => {
  expect(plan.oldOperators.flatMap(({ workloads }) => workloads.map(({ name }) => name))).toEqual([
    'compute',
    'pg',
    'controller-agent-unfinished',
  ]);
  expect(plan.oldOperators.flatMap(({ unconfirmed }) => unconfirmed.map(({ name }) => name))).toEqual([
    'dask-controller',
    'dolphinscheduler-operator-controller-manager',
    'operator-controller-manager',
  ]);
  expect(plan.webhooks).toMatchObject([
    { name: 'compute', calls: 'operator' },
    { name: 'left-over', calls: 'missingService' },
  ]);
});

test('controllers, features and namespaces narrow the plan', async () => {
  const charm = await planAsReader(cluster, reader, '--controllers=dask', '--dask-domino-api=false');
  expect([charm.code, charm.verdicts, charm.webhooks]).toEqual([0, { 'Cluster charm': 'change' }, []]);
  expect(JSON.stringify(charm.steps.flatMap(({ commands }) => commands))).not.toMatch(
    /compute|dominodatalab|podgroups/,
  );
  expect(charm.steps[0].notes).toContainEqual(expect.stringContaining('controllers.dask.dominoApi=false'));
  expect((await planAsReader(cluster, reader, '--namespaces=default')).objects).toEqual([]);
});

test('a webhook that may rewrite a pod template makes the prediction uncertain', async () => {
  await layouts.webhook(
    'Mutating',
    'injector',
    { ...operators, name: 'injector' },
    ['apps'],
    ['deployments'],
  );
  const charm = await planAsReader(cluster, reader, '--controllers=dask', '--dask-domino-api=false');
  await cluster.kubectl(['delete', 'mutatingwebhookconfiguration/injector']);
  expect([charm.code, charm.objects[0].uncertainties]).toEqual([4, [expect.stringContaining('injector')]]);
});

test('the printed commands take over, and Tutti does what was predicted', async () => {
  const stored = await snapshot(cluster, namespace, [KINDS.charm]);
  await followSteps(cluster, plan.steps);
  const left = await cluster.kubectl([
    'get',
    'deployments,daemonsets,validatingwebhookconfigurations,mutatingwebhookconfigurations',
    '-n=operators',
    '-o=name',
  ]);
  expect(left.match(/[^/\n]+$/gm)).toEqual([
    'dask-controller',
    'dolphinscheduler-operator-controller-manager',
    'operator-controller-manager',
    'pg',
    'pg-scheduler',
    'policy-engine',
  ]);

  const before = await snapshot(cluster, namespace, Object.values(KINDS));
  // The new CRD has already dropped this field.
  before.find(({ kind }) => kind === 'Cluster').spec.forgotten = stored.find(
    ({ kind }) => kind === 'Cluster',
  ).spec.forgotten;
  const manager = await startManager(cluster);
  const compare = async () =>
    expectAsPlanned(plan.objects, before, await snapshot(cluster, namespace, Object.values(KINDS)));
  await eventually(compare, { timeout: 100_000 });
  await manager.idle();
  await compare();

  const again = await planAsReader(cluster, reader);
  expect(again.steps.flatMap(({ commands }) => commands)).toEqual([]);
  expect(Object.entries(again.verdicts).filter(([, verdict]) => verdict !== 'unchanged')).toEqual([
    ['DSWorker broken', 'invalid'],
  ]);
}, 400_000);
