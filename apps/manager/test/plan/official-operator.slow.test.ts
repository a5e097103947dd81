// The official Dask operator runs as PyPI has it, with its own chart and CRDs. Its Deployment's pod is simulated, so
// the operator itself is a process of this test. The Dask pods are simulated too.
import { dirname } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { isPodReady } from '@tutti/runtime';
import {
  type Child,
  ensureDaskKubernetes,
  eventually,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { expectAsPlanned, followSteps, planAsReader, readerIn, snapshot, startManager } from './support.ts';

const KINDS = ['daskclusters', 'daskworkergroups', 'daskautoscalers', 'daskjobs'].map(
  (plural) => `${plural}.kubernetes.dask.org`,
);
const FLAGS = ['--controllers=dask'];
const SLOW = { timeout: 90_000 };
const namespace = 'team';
const dask = new SimulatedDask();

let cluster: TestCluster;
let operator: Child;
let manager: Manager;
let reader: string;

function clusterSpec(name: string, replicas: number) {
  const ports = Object.entries({ 'tcp-comm': 8786, 'http-dashboard': 8787 });
  const container = (role: string) => ({ name: role, image: 'dask:1', args: ['dask', role] });
  return {
    worker: { replicas, spec: { containers: [container('worker')] } },
    scheduler: {
      spec: {
        containers: [
          {
            ...container('scheduler'),
            ports: ports.map(([name, containerPort]) => ({ name, containerPort })),
          },
        ],
      },
      service: {
        type: 'ClusterIP',
        selector: { 'dask.org/cluster-name': name, 'dask.org/component': 'scheduler' },
        ports: ports.map(([name, port]) => ({ name, port, targetPort: name })),
      },
    },
  };
}

const create = (kind: string, name: string, spec: object) =>
  cluster.kubectl(
    ['create', '-f', '-'],
    JSON.stringify({ apiVersion: 'kubernetes.dask.org/v1', kind, metadata: { namespace, name }, spec }),
  );

beforeAll(async () => {
  const { python, crds } = await ensureDaskKubernetes();
  cluster = await startTestCluster({ chart: false, controllers: ['dask'], workloads: [dask] });
  await cluster.helm(['install', 'dask-op', dirname(crds), '-n=dask-system', '--create-namespace', '--wait']);
  await cluster.createNamespace(namespace);
  reader = await readerIn(cluster);
  operator = cluster.plane.sandbox.spawn(
    python,
    ['-m', 'kopf', 'run', '--module=dask_kubernetes.operator.controller', `--namespace=${namespace}`],
    { env: { KUBECONFIG: cluster.kubeconfig, HOME: cluster.plane.sandbox.folder } },
  );
  await create('DaskCluster', 'steady', clusterSpec('steady', 2));
  await create('DaskCluster', 'shrunk', clusterSpec('shrunk', 2));
  const job = { spec: { containers: [{ name: 'job', image: 'dask:1' }] } };
  await create('DaskJob', 'batch', { job, cluster: { spec: clusterSpec('batch', 1) } });
  await operator.waitUntil(
    async () => expect((await cluster.client.list(Pods, { namespace })).filter(isPodReady)).toHaveLength(9),
    150_000,
  );
}, 300_000);
afterAll(() => cluster.stop());

test('beside the running operator, it predicts no restart, and finds the operator and its release', async () => {
  const plan = await planAsReader(cluster, reader, ...FLAGS);
  expect(plan.code).toBe(0);
  expect(plan.verdicts).toEqual({
    'DaskCluster batch': 'change',
    'DaskJob batch': 'unchanged',
    'DaskWorkerGroup batch-default': 'change',
    'DaskCluster shrunk': 'change',
    'DaskCluster steady': 'change',
    'DaskWorkerGroup shrunk-default': 'change',
    'DaskWorkerGroup steady-default': 'change',
  });
  expect(plan.of('DaskCluster', 'steady').changes).toContainEqual({
    action: 'update',
    kind: 'Deployment',
    name: 'steady-scheduler',
    fields: ['spec.strategy.type', 'spec.strategy.rollingUpdate'],
  });
  expect(plan.oldOperators).toMatchObject([
    {
      name: 'the official Dask operator',
      workloads: [
        {
          name: 'dask-op-dask-kubernetes-operator',
          live: true,
          helmRelease: { name: 'dask-op', namespace: 'dask-system' },
        },
      ],
    },
  ]);
});

test('the printed commands take over, and Tutti does what was predicted', async () => {
  await operator.kill();
  await cluster.kubectl(['scale', 'daskworkergroup/shrunk-default', `-n=${namespace}`, '--replicas=0']);
  await create('DaskAutoscaler', 'negative', { cluster: 'steady', minimum: -1, maximum: 2 });
  await cluster.nodes.succeed({ namespace, name: 'batch-runner' });
  const calls = dask.schedulerOf({ namespace, name: 'shrunk' }).requests;
  const callsBefore = calls.length;
  const plan = await planAsReader(cluster, reader, ...FLAGS);
  expect(calls).toHaveLength(callsBefore);
  expect(plan.code).toBe(3);
  expect(plan.of('DaskAutoscaler', 'negative')).toMatchObject({
    verdict: 'invalid',
    cause: { message: expect.stringContaining('spec.minimum') },
  });
  expect(plan.of('DaskWorkerGroup', 'shrunk-default').restarts.flatMap(({ pods }) => pods)).toHaveLength(2);
  // The job has ended, so its cluster goes, with all that the garbage collector finds below it.
  expect(plan.verdicts).toMatchObject({
    'DaskCluster batch': 'restart',
    'DaskWorkerGroup batch-default': 'restart',
  });

  // A second plan in the middle of the migration has the remaining steps.
  const start = plan.steps.findIndex(({ title }) => title === 'Start Tutti');
  await followSteps(cluster, plan.steps.slice(0, start));
  await followSteps(cluster, (await planAsReader(cluster, reader, ...FLAGS)).steps);
  expect(await cluster.kubectl(['get', 'deployments', '-n=tutti-system', '-o=name'])).toContain('/tutti');
  expect(await cluster.kubectl(['get', 'crds', '-o=name'])).not.toMatch(/podgroups|dsworkers/);
  expect(await cluster.kubectl(['get', 'deployments,secrets', '-n=dask-system', '-o=name'])).toBe('');
  const before = await snapshot(cluster, namespace, KINDS);
  manager = await startManager(cluster);
  const compare = async () =>
    expectAsPlanned(plan.objects, before, await snapshot(cluster, namespace, KINDS));
  await eventually(compare, SLOW);
  await manager.idle();
  await compare();
  expect(calls.length).toBeGreaterThan(callsBefore);
}, 300_000);

test('afterwards it finds nothing left to do', async () => {
  await cluster.kubectl(['delete', 'daskautoscaler/negative', '--wait=false', `-n=${namespace}`]);
  const plan = await planAsReader(cluster, reader, ...FLAGS);
  expect(new Set(Object.values(plan.verdicts))).toEqual(new Set(['unchanged']));
  expect(plan).toMatchObject({ code: 0, steps: [], oldOperators: [] });
  expect(new Set(plan.crds.map(({ action }) => action))).toEqual(new Set(['keep']));
});

test("what depends on a scheduler's answer is called uncertain", async () => {
  await manager.stop();
  await create('DaskAutoscaler', 'adaptive', { cluster: 'steady', minimum: 1, maximum: 5 });
  const { requests } = dask.schedulerOf({ namespace, name: 'steady' });
  const { length } = requests;
  const plan = await planAsReader(cluster, reader, ...FLAGS);
  expect(plan.code).toBe(4);
  expect(plan.of('DaskCluster', 'steady').uncertainties).toEqual([
    expect.stringContaining('would call pod steady-scheduler'),
  ]);
  expect(requests).toHaveLength(length);
});
