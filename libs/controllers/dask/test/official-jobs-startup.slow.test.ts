// Slow, since a cluster gets 30 s before it fails its job.
import { Pods } from '@tutti/kube';
import { eventually } from '@tutti/testing';
import { DaskJobs } from '../src/apis/official/kinds.ts';
import { cluster, ends, gatedRunnerOf, read, runnerOf, submit, useCluster } from './support/jobs.ts';
import { podOf, Site, type Spec, specOf } from './support/official.ts';

useCluster(['dask', 'podgroup']);
beforeAll(() => cluster.startManager());

const CRASHING = { image: 'job:failing' };
const INVALID = { imagePullPolicy: 'Sometimes' };
const scheduler = (container: object): Partial<Spec> => ({
  scheduler: { spec: podOf('scheduler', container), service: {} },
});
const worker = (container: object): Partial<Spec> => ({
  worker: { replicas: 2, spec: podOf('worker', container) },
});

async function failsWith(site: Site, reason: string, cause: RegExp): Promise<void> {
  await eventually(async () => expect((await read(site)).status?.jobStatus).toBe('Failed'), {
    timeout: 120_000,
  });
  expect(await ends(site, 'Failed', reason)).toMatch(cause);
  await site.isGone(Pods, 'calc-runner');
  await site.hasEvent(await read(site), `Warning ${reason}`);
}

test.concurrent.each([
  ['a scheduler that crashes', scheduler(CRASHING), 'CrashLoopBackOff', /container scheduler .* code 3/],
  ['workers that crash', worker(CRASHING), 'CrashLoopBackOff', /container worker .* code 3/],
  ['an invalid scheduler', scheduler(INVALID), 'InvalidSpec', /imagePullPolicy/],
  ['invalid workers', worker(INVALID), 'InvalidSpec', /imagePullPolicy/],
])('a job fails for %s, whatever its backoffLimit', async (_, more, reason, cause) => {
  await failsWith(await submit({ cluster: { spec: specOf(1, more) }, backoffLimit: 3 }), reason, cause);
});

test.concurrent('a job fails for an invalid runner', async () => {
  await failsWith(await submit({ job: { spec: podOf('job', INVALID) } }), 'InvalidSpec', /calc-runner/);
});

test.concurrent('a job fails for a forbidden runner', async () => {
  const spec = { ...podOf('job'), serviceAccountName: 'missing' };
  await failsWith(await submit({ job: { spec } }), 'Forbidden', /calc-runner.*"missing" not found/);
});

test.concurrent(
  'a bad image fails a job, but a slow pull, a gang and a cluster that had started do not',
  async () => {
    const started = await submit();
    await runnerOf(started);
    await eventually(async () =>
      expect(Date.now() - Date.parse((await read(started)).status!.clusterUpTime!)).toBeGreaterThan(30_000),
    );
    const mend = cluster.nodes.keepPending(started.hasRole('worker'));
    await cluster.nodes.evict((await started.workers())[0]!);
    await started.reaches(DaskJobs, 'calc', 'ImagePullBackOff');

    const slow = await Site.inNewNamespace(cluster);
    const finishPull = cluster.nodes.keepPending(slow.hasRole('scheduler'), 'ContainerCreating');
    await gatedRunnerOf(await submit({}, slow));
    const huge = worker({ resources: { requests: { cpu: '100000' } } });
    const gang = await submit({ cluster: { spec: specOf(1, { ...huge, startAsGang: true }) } });
    await gang.reaches(DaskJobs, 'calc', 'GangBlocked');

    // This one's trouble begins last, so the others have outlasted theirs by the time it fails.
    const bad = await Site.inNewNamespace(cluster);
    cluster.nodes.keepPending(bad.hasRole('scheduler'));
    await gatedRunnerOf(await submit({}, bad));
    await failsWith(bad, 'ImagePullBackOff', /cannot pull image dask:1/);

    await gatedRunnerOf(gang);
    mend();
    finishPull();
    await Promise.all([runnerOf(started), runnerOf(slow)]);
  },
);
