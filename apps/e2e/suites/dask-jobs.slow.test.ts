// What a real kubelet shows of a job's cluster that starts late, or never.
import { beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { eventually, findCondition } from '@tutti/testing';
import { apply, builtInTest, read, SLOW, useCluster } from '../src/index.ts';

const cluster = useCluster();
const { daskImage } = cluster.target;

beforeAll(() => cluster.installChart({ controllers: ['dask'] }));

const SUM = 'from distributed import Client; print(Client().submit(sum, range(101)).result())';
const PROBED = { readinessProbe: { tcpSocket: { port: 8786 }, periodSeconds: 1 } };

interface Containers {
  job?: object;
  scheduler?: object;
  worker?: object;
}

async function submit({ job, scheduler, worker }: Containers, runner: object = {}) {
  const key = { namespace: await cluster.createNamespace(), name: 'calc' };
  const podOf = (name: string, args: string[], more?: object) => ({
    containers: [{ name, image: daskImage, args, ...more }],
    terminationGracePeriodSeconds: 3,
  });
  await apply(cluster, {
    apiVersion: 'kubernetes.dask.org/v1',
    kind: 'DaskJob',
    metadata: key,
    spec: {
      job: { spec: { ...podOf('job', ['python', '-c', SUM], job), restartPolicy: 'Never', ...runner } },
      cluster: {
        spec: {
          scheduler: {
            spec: podOf('scheduler', ['dask', 'scheduler'], { ...PROBED, ...scheduler }),
            service: {},
          },
          worker: { replicas: 1, spec: podOf('worker', ['dask', 'worker', '--no-nanny'], worker) },
        },
      },
    },
  });
  const get = () => read(cluster, 'daskjobs.kubernetes.dask.org', key);
  const pods = async () =>
    (await cluster.client.list(Pods, { namespace: key.namespace })).map(({ metadata }) => metadata.name);
  await eventually(async () => expect(await pods()).toContain((await get()).status?.jobRunnerPodName));

  const ended = await eventually(async () => {
    const found = await get();
    expect(found.status?.endTime).toBeDefined();
    return found;
  }, SLOW);
  return {
    jobStatus: ended.status?.jobStatus,
    failure: findCondition(ended, 'Failed'),
    leaves: (names: string[]) => eventually(async () => expect(await pods()).toEqual(names), SLOW),
  };
}

async function expectFailure(job: ReturnType<typeof submit>, reason: string, cause: RegExp): Promise<void> {
  const { jobStatus, failure, leaves } = await job;
  expect({ jobStatus, ...failure }).toMatchObject({
    jobStatus: 'Failed',
    reason,
    message: expect.stringMatching(cause),
  });
  await leaves([]);
}

test.concurrent('one image for all roles, as Flyte sends it, cannot be pulled', async () => {
  const missing = { image: 'localhost/no-such-tag:1' };
  const job = submit({ job: missing, scheduler: missing, worker: missing });
  await expectFailure(job, 'ImagePullBackOff', /cannot pull image localhost\/no-such-tag:1/);
});

test.concurrent('the scheduler has a mistyped argument', async () => {
  const job = submit({ scheduler: { args: ['dask', 'scheduler', '--typo'] } }, { activeDeadlineSeconds: 60 });
  await expectFailure(job, 'CrashLoopBackOff', /container scheduler has exited \d+ times/);
});

test('the workers have one, and are Ready between their crashes', async () => {
  const job = submit({ worker: { args: ['dask', 'worker', '--typo'] } });
  await expectFailure(job, 'CrashLoopBackOff', /container worker has exited \d+ times/);
});

test('a scheduler that takes longer than a client would wait fails no job', async () => {
  const job = await submit({ scheduler: { args: ['sh', '-c', 'sleep 45; exec dask scheduler'] } });
  expect(job.jobStatus).toBe('Successful');
  await job.leaves(['calc-runner']);
});

builtInTest('none of this got a Forbidden answer', 'the audit log', async () => {
  expect(await cluster.forbidden()).toEqual([]);
});
