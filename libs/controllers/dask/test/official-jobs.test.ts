import { Pods } from '@tutti/kube';
import { buildPod, eventually, expectNoWritesAtRest, findCondition, type Manager } from '@tutti/testing';
import { DaskJobs, OfficialClusters } from '../src/apis/official/kinds.ts';
import { namesOf } from './support/fixture.ts';
import {
  cluster,
  dask,
  edit,
  ends,
  failingJob,
  gatedRunnerOf,
  read,
  runnerOf,
  starts,
  submit,
  submitWaiting,
  useCluster,
} from './support/jobs.ts';
import { podOf, Site, specOf } from './support/official.ts';

let manager: Manager;

useCluster();
beforeAll(async () => {
  manager = await cluster.startManager();
});

test.concurrent(
  'the runner starts once the scheduler is Ready, and its success removes the cluster',
  async () => {
    const site = await Site.inNewNamespace(cluster);
    const becomeReady = cluster.nodes.keepUnready(site.hasRole('scheduler'));
    await submit(
      { cluster: { metadata: { labels: { tier: 'b' } }, spec: specOf(1, { idleTimeout: 900 }) } },
      site,
    );
    await site.settles(1);
    await site.reaches(DaskJobs, 'calc', 'SchedulerStarting');
    expect((await read(site)).status).toMatchObject({ jobStatus: 'ClusterCreated', clusterName: 'calc' });
    expect(await site.read()).toMatchObject({
      metadata: { labels: { team: 'a', tier: 'b' } },
      spec: { idleTimeout: 900 },
    });
    const gated = await gatedRunnerOf(site);

    becomeReady();
    const runner = await runnerOf(site);
    expect(runner.metadata).toMatchObject({
      uid: gated.metadata.uid,
      name: 'calc-runner',
      labels: { team: 'a', 'sidecar.istio.io/inject': 'false' },
    });
    expect(runner.spec).toMatchObject({
      restartPolicy: 'OnFailure',
      containers: [
        {
          env: [{ name: 'DASK_SCHEDULER_ADDRESS', value: `tcp://calc-scheduler.${site.namespace}.svc:8786` }],
        },
      ],
    });
    expect((await read(site)).status).toMatchObject({
      jobStatus: 'Running',
      jobRunnerPodName: 'calc-runner',
      startTime: expect.any(String) as string,
    });

    await cluster.nodes.succeed(runner);
    await ends(site, 'Complete', 'Succeeded');
    expect(namesOf(await site.pods('job-runner'))).toEqual(['calc-runner']);

    await cluster.client.delete(Pods, runner.metadata);
    await site.isGone(Pods, 'calc-runner');
    await edit(site, { backoffLimit: 3, suspend: false });
    await ends(site, 'Complete', 'Succeeded');
    expect(await site.pods('job-runner')).toEqual([]);
  },
);

test.concurrent('a failed runner fails the job, and stays for its log', async () => {
  const site = await submit({ job: failingJob('Never') });
  expect(await ends(site, 'Failed', 'RunnerFailed')).toContain('exited with code 3');
  expect(namesOf(await site.pods('job-runner'))).toEqual(['calc-runner']);
  await site.hasEvent(await read(site), 'Warning RunnerFailed');
});

test.concurrent('backoffLimit gives a failed runner that many more pods', async () => {
  const site = await submit({ job: failingJob('Never'), backoffLimit: 1 });
  const { message } = await site.reaches(DaskJobs, 'calc', 'BackingOff');
  expect(message).toMatch(/Retry 1 starts at \S+Z\. .* exited with code 3/);
  await ends(site, 'Failed', 'BackoffLimitExceeded');
  expect(namesOf(await site.pods('job-runner'))).toEqual(['calc-runner', 'calc-runner-1']);
  expect((await read(site)).status).toMatchObject({ retries: 1, jobRunnerPodName: 'calc-runner-1' });
});

test.concurrent.each([
  [2, 3],
  [undefined, 7],
])(
  'with backoffLimit %s, a runner that keeps restarting is stopped after %i tries',
  async (backoffLimit, tries) => {
    const site = await submit({ job: failingJob(), backoffLimit });
    expect(await ends(site, 'Failed', 'BackoffLimitExceeded')).toContain(`its ${tries - 1} retries`);
    await site.isGone(Pods, 'calc-runner');
    expect(starts.get(site.namespace)).toBeGreaterThanOrEqual(tries);
  },
);

test.concurrent('a suspended job has no children, and runs afresh when it is resumed', async () => {
  const site = await submit({ suspend: true });
  const isSuspended = async () => {
    expect((await site.reaches(DaskJobs, 'calc', 'Suspended', 'Suspended')).status).toBe('True');
    await eventually(async () => expect(await site.kubectl('get', 'dsk,pods', '-o', 'name')).toBe(''));
    expect((await read(site)).status).not.toHaveProperty('startTime');
  };
  await isSuspended();
  await edit(site, { suspend: false });
  await runnerOf(site);
  await edit(site, { suspend: true });
  await isSuspended();
  await edit(site, { suspend: false });
  const first = await runnerOf(site);

  // Resumed before the old runner has gone.
  const letGo = cluster.nodes.holdDeletion(site.hasRole('job-runner'));
  await edit(site, { suspend: true });
  await site.isGone(OfficialClusters, 'calc');
  await edit(site, { suspend: false });
  await site.reaches(DaskJobs, 'calc', 'RunnerStarting');
  letGo();
  const second = await runnerOf(site);
  expect(second.metadata.uid).not.toBe(first.metadata.uid);
  expect(findCondition(await read(site), 'Suspended')?.status).toBe('False');
  await cluster.nodes.succeed(second);
  await ends(site, 'Complete', 'Succeeded');
});

test.concurrent('a deleted runner fails the job', async () => {
  const site = await submit();
  await cluster.client.delete(Pods, (await runnerOf(site)).metadata, { gracePeriodSeconds: 0 });
  await ends(site, 'Failed', 'RunnerDeleted');
  expect(await site.pods('job-runner')).toEqual([]);
});

test.concurrent(
  "the job's cluster can be scaled, takes the job's edits, and is restored when deleted",
  async () => {
    const site = await submit();
    const runner = await runnerOf(site);
    await site.kubectl('scale', 'dsk/calc', '--replicas=2');
    await site.settles(2);
    await edit(site, { cluster: { spec: { worker: { replicas: 3 } } } });
    await site.settles(3);
    const { metadata } = await site.read();
    await cluster.client.delete(OfficialClusters, metadata);
    await eventually(async () => expect((await site.read()).metadata.uid).not.toBe(metadata.uid));
    await site.reaches(OfficialClusters, 'calc', 'Running');
    expect((await runnerOf(site)).metadata.uid).toBe(runner.metadata.uid);
  },
);

test.concurrent('a cluster that timed out stays deleted, and the runner decides the end', async () => {
  const site = await submit({ cluster: { spec: specOf(1, { idleTimeout: 60 }) } });
  const runner = await runnerOf(site);
  dask.schedulerOf(site.key).idleSince = Date.now() / 1000 - 120;
  await site.reaches(DaskJobs, 'calc', 'ClusterDeleted');
  expect(await cluster.client.find(OfficialClusters, site.key)).toBeUndefined();
  await cluster.nodes.succeed(runner);
  await ends(site, 'Complete', 'Succeeded');
});

test.concurrent('a taken name and a refused runner hold the job with their cause', async () => {
  const site = await Site.running(cluster, 0);
  const foreign = await cluster.client.create(
    Pods,
    buildPod({
      ...site.at('calc-runner'),
      labels: { 'dask.org/cluster-name': 'calc', 'dask.org/component': 'job-runner' },
    }),
  );
  await submit({ job: { spec: podOf('job', { imagePullPolicy: 'Sometimes' }) } }, site);
  const message = async () => (await site.reaches(DaskJobs, 'calc', 'NameConflict')).message;
  expect(await message()).toContain('DaskCluster calc');
  await cluster.client.delete(OfficialClusters, site.key);
  await eventually(async () => expect(await message()).toContain('Pod calc-runner'));
  expect((await read(site)).status?.jobRunnerPodName).toBeUndefined();
  await cluster.client.delete(Pods, foreign.metadata);
  await eventually(async () =>
    expect(findCondition(await read(site), 'Ready')?.message).toContain('imagePullPolicy'),
  );
  await edit(site, { job: { spec: podOf('job') } });
  await runnerOf(site);
});

test.concurrent(
  'a gated runner follows edits, is made again when deleted, and keeps the gates of others',
  async () => {
    const { site, becomeReady, gated } = await submitWaiting();
    await cluster.client.delete(Pods, gated.metadata);
    expect((await gatedRunnerOf(site)).metadata.uid).not.toBe(gated.metadata.uid);

    const schedulingGates = [{ name: 'example.com/queue' }];
    await edit(site, { job: { spec: { ...podOf('job', { image: 'job:2' }), schedulingGates } } });
    becomeReady();
    await eventually(async () =>
      expect((await site.pods('job-runner')).map(({ spec }) => spec)).toMatchObject([
        { containers: [{ image: 'job:2' }], schedulingGates },
      ]),
    );
    expect((await read(site)).status).not.toHaveProperty('retries');
  },
);

test.concurrent("a runner's labels change in place, while it is gated and while it runs", async () => {
  const { site, becomeReady, gated } = await submitWaiting();
  const runner = async () => (await cluster.client.get(Pods, gated.metadata)).metadata;
  await edit(site, { job: { metadata: { labels: { tier: 'b' } } } });
  await eventually(async () => expect((await runner()).labels).toMatchObject({ team: 'a', tier: 'b' }));
  becomeReady();
  await runnerOf(site);
  await site.kubectl('label', 'daskjob/calc', 'team-');
  await eventually(async () => expect((await runner()).labels).not.toHaveProperty('team'));
  expect((await runner()).uid).toBe(gated.metadata.uid);
});

test.concurrent('a runner that names its node waits like any other, and then runs there', async () => {
  const nodeName = (await cluster.nodes.add('pinned')).metadata.name;
  const { site, becomeReady } = await submitWaiting({ job: { spec: { ...podOf('job'), nodeName } } });
  becomeReady();
  expect((await runnerOf(site)).spec.nodeName).toBe(nodeName);
});

test.concurrent('a gated runner leaves the last of a quota to the scheduler', async () => {
  const site = await Site.inNewNamespace(cluster);
  await site.kubectl('create', 'quota', 'few', '--hard=pods=1');
  await site.kubectl('wait', 'quota/few', '--for=jsonpath={.status.used.pods}=0');
  await submit({ cluster: { spec: specOf(0) } }, site);
  await site.reaches(OfficialClusters, 'calc', 'Running');
  expect((await site.reaches(DaskJobs, 'calc', 'QuotaExceeded')).message).toContain('calc-runner');
  expect((await read(site)).status?.jobRunnerPodName).toBeUndefined();
  await site.kubectl('delete', 'quota', 'few');
  await runnerOf(site);
});

test.concurrent('the deadline ends a wait, says what for, and leaves no Pending runner', async () => {
  const { site } = await submitWaiting({ backoffLimit: 5 });
  await site.reaches(DaskJobs, 'calc', 'SchedulerStarting');
  await edit(site, { activeDeadlineSeconds: 4 });
  expect(await ends(site, 'Failed', 'DeadlineExceeded')).toMatch(/of 4 s\. \w+Starting: /);
  await site.isGone(Pods, 'calc-runner');
  await site.hasEvent(await read(site), 'Warning DeadlineExceeded');
});

test.concurrent('the deadline stops a running job, and a TTL that is set later deletes it', async () => {
  const site = await submit({ ttlSecondsAfterFinished: 3600 });
  await runnerOf(site);
  await edit(site, { activeDeadlineSeconds: 1 });
  await ends(site, 'Failed', 'DeadlineExceeded');
  await site.isGone(Pods, 'calc-runner');
  await edit(site, { ttlSecondsAfterFinished: 3 });
  await site.isGone(DaskJobs, 'calc');
});

test.concurrent('a TTL of 0 deletes a job with all that it has, once it has ended', async () => {
  const site = await submit({ ttlSecondsAfterFinished: 0 });
  await cluster.nodes.succeed(await runnerOf(site));
  await eventually(async () => expect(await site.kubectl('get', 'djb,dsk,pods', '-o', 'name')).toBe(''));
});

test('nothing is written at rest for waiting, running, suspended and ended jobs', async () => {
  await (await submitWaiting({ activeDeadlineSeconds: 3600 })).site.settles(1);
  await runnerOf(await submit());
  await (await submit({ suspend: true })).reaches(DaskJobs, 'calc', 'Suspended');
  await ends(await submit({ job: failingJob('Never') }), 'Failed', 'RunnerFailed');
  await expectNoWritesAtRest(cluster, manager);
});

test('the end is stored before the clean-up, which the next manager finishes', async () => {
  const site = await submit();
  const runner = await runnerOf(site);
  const proxy = await cluster.startProxy();
  const deletion = { method: 'DELETE', path: `/namespaces/${site.namespace}/daskclusters/calc` };
  proxy.hang(deletion);
  await manager.stop();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  await cluster.nodes.succeed(runner);
  await eventually(() => expect(proxy.requestsMatching(deletion)).toHaveLength(1));
  expect((await read(site)).status?.jobStatus).toBe('Successful');

  await manager.kill();
  await cluster.client.delete(Pods, runner.metadata);
  await site.isGone(Pods, 'calc-runner');
  manager = await cluster.startManager();
  await ends(site, 'Complete', 'Succeeded');
  expect(await site.pods('job-runner')).toEqual([]);
});

test('a runner that may have been ungated when the manager died is not run again', async () => {
  const { site, becomeReady, gated } = await submitWaiting();
  const proxy = await cluster.startProxy();
  const ungating = { method: 'PATCH', path: `/namespaces/${site.namespace}/pods/calc-runner` };
  proxy.hang(ungating);
  await manager.stop();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  becomeReady();
  await eventually(() => expect(proxy.requestsMatching(ungating)).toHaveLength(1));
  expect((await read(site)).metadata.annotations?.['tutti.operator/run']).toContain('Started');

  await manager.kill();
  await cluster.client.delete(Pods, gated.metadata);
  manager = await cluster.startManager();
  await ends(site, 'Failed', 'RunnerDeleted');
});
