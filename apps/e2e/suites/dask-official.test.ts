// What only the kubernetes.dask.org API has: its Python client, jobs and the idle timeout.
import { beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { ensureDaskKubernetes, eventually, findCondition } from '@tutti/testing';
import { SMALL } from '../src/dask/apis.ts';
import {
  apply,
  builtInDescribe,
  builtInTest,
  DaskCluster,
  OFFICIAL,
  read,
  SLOW,
  useCluster,
} from '../src/index.ts';
import { PythonSession } from '../src/python-session.ts';

const cluster = useCluster();
const { daskImage } = cluster.target;

beforeAll(() => cluster.installChart({ controllers: ['dask'] }));

builtInDescribe('the official KubeCluster client', "pods with the client's version of Dask", () => {
  let dask: DaskCluster;
  let user: PythonSession;
  // As from a laptop: the client forwards a port, and does not try to resolve the Service.
  const options = () => `namespace="${dask.key.namespace}", port_forward_cluster_ip=True, quiet=True`;

  beforeAll(async () => {
    const { python } = await ensureDaskKubernetes();
    dask = new DaskCluster(cluster, await cluster.createNamespace(), OFFICIAL, 'notebook');
    user = new PythonSession((args) => cluster.spawn(python, args));
  });

  test('creates a cluster that computes', async () => {
    const sum = await user.run(`
global cluster, client
from dask_kubernetes.operator import KubeCluster
cluster = KubeCluster(name="notebook", image="${daskImage}", n_workers=1, ${options()})
client = cluster.get_client()
return client.submit(sum, range(101)).result(timeout=120)`);
    expect(sum).toBe(5050);
  });

  test('scale adds a worker, and removes one without loss', async () => {
    await user.run('cluster.scale(2)');
    await dask.waitForJoined(2);
    const { values } = await dask.scatter();

    await user.run('cluster.scale(1)');
    await dask.waitForJoined(1);
    expect(await dask.gather()).toEqual(values);
    await dask.release();
  });

  test('add_worker_group adds workers of its own kind', async () => {
    await user.run(`cluster.add_worker_group("extra", n_workers=1, env={"GROUP": "extra"})`);
    await dask.waitForJoined(2);
    const groups = await user.run(`
import os
return sorted(client.run(lambda: os.environ.get("GROUP", "default")).values())`);
    expect(groups).toEqual(['default', 'extra']);
  });

  test('get_logs has the log of every pod', async () => {
    const expected = [
      ...(await dask.podNames('scheduler')).map((name) => [name, expect.stringContaining('Scheduler at')]),
      ...(await dask.podNames('worker')).map((name) => [name, expect.stringContaining('Registered to')]),
    ];
    expect(expected).toHaveLength(3);
    await eventually(async () =>
      expect(await user.run('return cluster.get_logs()')).toEqual(Object.fromEntries(expected)),
    );
  });

  test('from_name connects to the same scheduler, and closing that leaves it running', async () => {
    const seen = await user.run(`
from dask_kubernetes.operator import KubeCluster
from distributed import Client
with KubeCluster.from_name("notebook", ${options()}) as found, Client(found, set_as_default=False) as other:
    other.publish_dataset(shared=other.submit(pow, 2, 10))
value = client.get_dataset("shared").result(timeout=60)
client.unpublish_dataset("shared")
return value`);
    expect(seen).toBe(1024);
  });

  test('adapt goes up from zero for a task, and back to zero after it', async () => {
    await user.run('cluster.delete_worker_group("extra")\ncluster.scale(0)');
    await dask.waitForJoined(0);

    await user.run('cluster.adapt(minimum=0, maximum=2)');
    expect(await user.run('return client.submit(sum, range(11)).result(timeout=180)')).toBe(55);

    await dask.waitForJoined(0);
  });

  test('close removes the cluster, with its groups and its autoscaler', async () => {
    const kinds = ['daskworkergroups', 'daskautoscalers'].map((plural) => `${plural}.kubernetes.dask.org`);
    const left = () => dask.kubectl('get', [...kinds, 'services'].join(), '--output=name');
    expect(await left()).toContain('daskautoscaler');

    await user.run('client.close()\ncluster.close(timeout=120)');
    await dask.waitUntilGone();
    await eventually(async () => expect(await left()).toBe(''), SLOW);
  });
});

/** Runs a job whose script has a `client`, and waits until it has this status and its cluster is gone. */
async function runJob(
  script: string,
  jobStatus: string,
  { restartPolicy, backoffLimit }: { restartPolicy?: string; backoffLimit?: number } = {},
) {
  const dask = new DaskCluster(cluster, await cluster.createNamespace(), OFFICIAL, 'job');
  const { namespace, name } = dask.key;
  const args = ['python', '-c', `from distributed import Client\nclient = Client()\n${script}`];
  await apply(cluster, {
    apiVersion: 'kubernetes.dask.org/v1',
    kind: 'DaskJob',
    metadata: dask.key,
    spec: {
      job: {
        spec: { restartPolicy, containers: [{ name: 'job', image: daskImage, args, resources: SMALL }] },
      },
      cluster: { spec: OFFICIAL.spec(name, daskImage, 1) },
      backoffLimit,
    },
  });

  const job = await eventually(async () => {
    const found = await read(cluster, 'daskjobs.kubernetes.dask.org', dask.key);
    expect(found.status).toMatchObject({
      jobStatus,
      startTime: expect.any(String),
      endTime: expect.any(String),
    });
    return found;
  }, SLOW);
  await dask.waitUntilGone();
  return {
    failure: findCondition(job, 'Failed'),
    pods: async () => (await cluster.client.list(Pods, { namespace })).map(({ metadata }) => metadata.name),
    log: () => dask.kubectl('logs', 'job-runner'),
  };
}

const FAILING = 'client.submit(divmod, 1, 0).result()';

test.concurrent('a DaskJob succeeds, and only its runner is left', async () => {
  const job = await runJob('print("Sum:", client.submit(sum, range(101)).result())', 'Successful');
  expect(await job.pods()).toEqual(['job-runner']);
  expect(await job.log()).toContain('Sum: 5050');
});

test.concurrent('a DaskJob fails, and only its runner is left', async () => {
  const job = await runJob(FAILING, 'Failed', { restartPolicy: 'Never' });
  expect(await job.pods()).toEqual(['job-runner']);
  expect(await job.log()).toContain('ZeroDivisionError');
});

test.concurrent('a runner that the kubelet keeps restarting is deleted at the backoffLimit', async () => {
  const job = await runJob(FAILING, 'Failed', { backoffLimit: 1 });
  expect(job.failure?.reason).toBe('BackoffLimitExceeded');
  await eventually(async () => expect(await job.pods()).toEqual([]), SLOW);
});

test.concurrent('idleTimeout deletes an idle cluster, and a busy one only once it is idle', async () => {
  const namespace = await cluster.createNamespace();
  const busy = new DaskCluster(cluster, namespace, OFFICIAL, 'busy');
  const idle = new DaskCluster(cluster, namespace, OFFICIAL, 'idle');
  await Promise.all([busy.create(0), idle.create(0)]);
  // With no worker, the task waits for as long as it is published.
  await busy.python('client.publish_dataset(kept=client.submit(sum, [1]))');

  await busy.set('/spec/idleTimeout', 1);
  await idle.set('/spec/idleTimeout', 5);
  await idle.waitUntilGone();
  expect((await busy.read()).metadata.deletionTimestamp).toBeUndefined();

  await busy.release();
  await busy.waitUntilGone();
});

builtInTest('none of this got a Forbidden answer', 'the audit log', async () => {
  expect(await cluster.forbidden()).toEqual([]);
});
