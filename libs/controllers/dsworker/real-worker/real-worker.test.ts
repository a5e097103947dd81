import type { Server } from 'node:net';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { isDeleting, Pods } from '@tutti/kube';
import {
  DOLPHINSCHEDULER_VERSION,
  ensureDolphinScheduler,
  eventually,
  findCondition,
  Sandbox,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { exposeApiServer } from './api-access.ts';
import {
  DATABASE_PASSWORD,
  DATABASE_USER,
  registeredWorkers,
  startBackends,
  ZOOKEEPER_PORT,
} from './backends.ts';
import { startShellTask } from './tasks.ts';
import { type RealWorker, RealWorkers } from './workers.ts';

const sandbox = new Sandbox('tutti-dolphinscheduler-');
let cluster: TestCluster;
let apiRelay: Server | undefined;
let workers: RealWorkers;

beforeAll(async () => {
  const tools = await ensureDolphinScheduler();
  await startBackends(sandbox, tools);
  cluster = await startTestCluster({ controllers: ['dsworker'] });
  apiRelay = await exposeApiServer(cluster);
  workers = new RealWorkers(cluster, sandbox, tools);
  cluster.nodes.addWorkload(workers);
  await cluster.startManager();
});
afterAll(async () => {
  try {
    await cluster?.stop();
  } finally {
    apiRelay?.close();
    await sandbox.close();
  }
});

const kubectl = (namespace: string, ...args: string[]) =>
  cluster.kubectl(['--namespace', namespace, ...args]);
const read = async (namespace: string) =>
  JSON.parse(await kubectl(namespace, 'get', 'dsworker/etl', '-o=json'));
const scale = (namespace: string, replicas: number) =>
  kubectl(namespace, 'scale', 'dsworker/etl', `--replicas=${replicas}`);

/** Makes the DSWorker `etl` in a new namespace, and waits until it is Ready. */
async function deploy(variables: Record<string, string> = {}): Promise<string> {
  const namespace = await cluster.createNamespace();
  await cluster.client.request({
    method: 'POST',
    path: `/apis/ds.apache.dolphinscheduler.dev/v1alpha1/namespaces/${namespace}/dsworkers`,
    body: {
      apiVersion: 'ds.apache.dolphinscheduler.dev/v1alpha1',
      kind: 'DSWorker',
      metadata: { name: 'etl' },
      spec: {
        replicas: 1,
        version: DOLPHINSCHEDULER_VERSION,
        zookeeper_connect: `zookeeper:${ZOOKEEPER_PORT}`,
        datasource: {
          drive_name: 'org.postgresql.Driver',
          url: 'jdbc:postgresql://postgres:5432/postgres',
          username: DATABASE_USER,
          password: DATABASE_PASSWORD,
        },
        pod: {
          resources: { limits: { memory: '1Gi' } },
          envs: Object.entries(variables).map(([name, value]) => ({ name, value })),
        },
      },
    },
  });
  await started(namespace, 1);
  return namespace;
}

async function started(namespace: string, count: number): Promise<RealWorker[]> {
  await eventually(() => expect(workers.in(namespace)).toHaveLength(count));
  await Promise.all(workers.in(namespace).map(({ ready }) => ready));
  await reaches(namespace, 'WorkersReady');
  return workers.in(namespace);
}

function reaches(namespace: string, reason: string) {
  return eventually(async () => {
    const dsworker = await read(namespace);
    expect(findCondition(dsworker, 'Ready')).toMatchObject({
      reason,
      observedGeneration: dsworker.metadata.generation,
    });
    return dsworker;
  });
}

async function livePods(namespace: string): Promise<string[]> {
  const pods = await cluster.client.list(Pods, { namespace });
  return pods.filter((pod) => !isDeleting(pod)).map(({ metadata }) => metadata.name);
}

function probeAnswers(worker: RealWorker): Promise<number[]> {
  const { startupProbe, readinessProbe, livenessProbe } = worker.pod.spec.containers[0];
  return Promise.all([startupProbe, readinessProbe, livenessProbe].map((probe) => worker.probe(probe)));
}

async function runningTasks(worker: RealWorker): Promise<number> {
  const page = await (await worker.get('/actuator/prometheus')).text();
  return Number(/^ds_task_running\{.*\} (\S+)$/m.exec(page)?.[1]);
}

describe('two workers with the default ports', () => {
  let namespace: string;
  let first: RealWorker;
  let second: RealWorker;

  beforeAll(async () => {
    // One after the other: two that find an empty registry race to fill it, and the loser exits.
    namespace = await deploy();
    await scale(namespace, 2);
    [first, second] = await started(namespace, 2);
  });

  test('all three probes answer 200', async () => {
    expect(await probeAnswers(first)).toEqual([200, 200, 200]);
  });

  test('the worker logs in to the database, with a password that has dollar signs', async () => {
    expect(await (await first.get('/actuator/health')).json()).toMatchObject({
      components: { db: { status: 'UP', details: { database: 'PostgreSQL' } } },
    });
  });

  test("the worker's settings have the alert server's name", async () => {
    const setting = await (await first.get('/actuator/env/worker.alert-listen-host')).json();
    expect(setting).toMatchObject({ property: { value: 'ds-alert-service' } });
  });

  test('the service account may read and watch ConfigMaps, as the worker does', async () => {
    const user = `system:serviceaccount:${namespace}:ds-service-account`;
    const requests = await cluster.audit.requests({ user });
    expect(requests).toContainEqual(expect.objectContaining({ verb: 'watch', resource: 'configmaps' }));
    expect(await cluster.audit.forbidden({ user })).toEqual([]);
  });

  test('each registers as <pod>.ds-service:1234, without setHostnameAsFQDN', async () => {
    expect(first.pod.spec.setHostnameAsFQDN).toBeFalsy();
    const names = [first, second].map(({ pod }) => `${pod.metadata.name}.ds-service:1234`);
    expect(await registeredWorkers()).toEqual(expect.arrayContaining(names));
  });

  test("the JVM's heap is half the memory limit, and its time zone is UTC", () => {
    expect(/-XX:MaxHeapSize=(\d+)/.exec(first.banner)?.[1]).toBe(String(512 * 2 ** 20));
    expect(/user\.timezone = (.*)/.exec(first.banner)?.[1]).toBe('UTC');
  });

  test('ds_task_running follows the shell tasks', async () => {
    expect(await runningTasks(first)).toBe(0);
    const tasks = [await startShellTask(first), await startShellTask(first)];
    expect(await runningTasks(first)).toBe(2);
    for (const task of tasks) task.release();
    await eventually(async () => expect(await runningTasks(first)).toBe(0));
  });

  test('a scale-down takes the idle worker, and waits for the task of the busy one', async () => {
    // Warms the page up, whose first rendering may take longer than the manager waits.
    expect(await runningTasks(first)).toBe(0);
    const task = await startShellTask(second);
    const busy = second.pod.metadata.name;
    expect(await runningTasks(second)).toBe(1);

    await scale(namespace, 1);
    await reaches(namespace, 'WorkersReady');
    expect(await livePods(namespace)).toEqual([busy]);

    await scale(namespace, 0);
    expect((await reaches(namespace, 'WaitingForIdle')).status.draining).toMatchObject([{ pod: busy }]);
    expect(await livePods(namespace)).toEqual([busy]);
    expect(task.completed()).toBe(false);

    task.release();
    await reaches(namespace, 'WorkersReady');
    expect(await livePods(namespace)).toEqual([]);
    expect(task.completed()).toBe(true);
  });
});

test('the preStop hook makes the worker leave the registry and end', async () => {
  const [worker] = workers.in(await deploy());
  const name = `${worker.pod.metadata.name}.ds-service:1234`;
  expect(await registeredWorkers()).toContain(name);

  await workers.exec(worker, worker.pod.spec.containers[0].lifecycle!.preStop!.exec!.command!);
  await worker.jvm.exited;
  // A killed worker would stay registered until its session expires.
  expect(await registeredWorkers()).not.toContain(name);
});

test.each<[Record<string, string>, number, number]>([
  [{ SERVER_PORT: '8080', WORKER_LISTEN_PORT: '4321' }, 8080, 4321],
  [{ SERVER_PORT: '8080', MANAGEMENT_SERVER_PORT: '9090' }, 9090, 1234],
])('with %j, the probes, the tasks and the manager find the worker', async (variables, actuator, rpc) => {
  const namespace = await deploy(variables);
  const [worker] = workers.in(namespace);
  expect([worker.port('actuator'), worker.port('rpc')]).toEqual([actuator, rpc]);
  expect(await probeAnswers(worker)).toEqual([200, 200, 200]);
  expect(await registeredWorkers()).toContain(`${worker.pod.metadata.name}.ds-service:${rpc}`);

  const task = await startShellTask(worker);
  await scale(namespace, 0);
  await reaches(namespace, 'WaitingForIdle');
  // A worker whose gauge the manager cannot read would now stay for ten minutes.
  task.release();
  await reaches(namespace, 'WorkersReady');
  expect(await livePods(namespace)).toEqual([]);
  expect(task.completed()).toBe(true);
});
