import { Pods } from '@tutti/kube';
import {
  deleteNamespace,
  type Backup,
  backUp,
  eventually,
  findCondition,
  restore,
  type RestoreOptions,
} from '@tutti/testing';
import { DaskJobs, OfficialClusters } from '../src/apis/official/kinds.ts';
import { cluster, edit, ends, read, runnerOf, submit, submitWaiting, useCluster } from './support/jobs.ts';
import { Site } from './support/official.ts';

useCluster();
beforeAll(() => cluster.startManager());

const backUpJob = ({ namespace }: Site) =>
  backUp(cluster.client, { namespaces: [namespace], kinds: [Pods, OfficialClusters, DaskJobs] });

async function restoreElsewhere(from: Site, backup: Backup, options?: RestoreOptions): Promise<Site> {
  const to = await Site.inNewNamespace(cluster);
  await restore(cluster.client, backup, { ...options, namespaceMapping: { [from.namespace]: to.namespace } });
  return to;
}

async function expectNothingMade({ namespace }: Site): Promise<void> {
  const writes = await cluster.audit.writes();
  const made = writes.filter((write) => write.namespace === namespace && write.verb === 'create');
  expect(made.map(({ resource }) => resource).filter((resource) => resource !== 'events')).toEqual([]);
}

test.concurrent.each([
  ['Complete', 'Succeeded', true],
  ['Failed', 'RunnerFailed', false],
] as const)('a job that is %s stays so when it is restored', async (type, reason, asVelero) => {
  const site = await submit();
  await cluster.nodes[type === 'Complete' ? 'succeed' : 'fail'](await runnerOf(site));
  const message = await ends(site, type, reason);
  const { startTime, endTime } = (await read(site)).status!;

  const restored = await restoreElsewhere(site, await backUpJob(site), { asVelero });
  expect(await ends(restored, type, reason)).toBe(message);
  expect((await read(restored)).status).toMatchObject({ startTime, endTime });
  await expectNothingMade(restored);
});

test.concurrent(
  'an ended job that kubectl exported with no record stays ended, and a renamed copy runs',
  async () => {
    const site = await submit();
    await cluster.nodes.succeed(await runnerOf(site));
    await ends(site, 'Complete', 'Succeeded');
    const { metadata, ...job } = await read(site);
    const apply = async (name: string, annotations?: object): Promise<Site> => {
      const copy = await Site.inNewNamespace(cluster, name);
      const manifest = {
        ...job,
        metadata: { ...metadata, ...copy.key, annotations, managedFields: undefined },
      };
      await cluster.kubectl(['apply', '--filename=-'], JSON.stringify(manifest));
      return copy;
    };
    const restored = await apply('calc');
    await ends(restored, 'Complete', 'Succeeded');
    await expectNothingMade(restored);
    await runnerOf(await apply('again', metadata.annotations));
  },
);

test.concurrent(
  'a job that was running follows its restored runner, and says that it has started again',
  async () => {
    const site = await submit();
    await runnerOf(site);
    const backup = await backUpJob(site);
    await deleteNamespace(cluster.client, site.namespace);
    await cluster.createNamespace(site.namespace);
    const restored = await restore(cluster.client, backup);

    const runner = await runnerOf(site);
    expect(restored.map(({ metadata }) => metadata.uid)).toContain(runner.metadata.uid);
    await site.hasEvent(await read(site), 'Warning RunnerRestarted');
    await cluster.nodes.succeed(runner);
    await ends(site, 'Complete', 'Succeeded');
  },
);

test.concurrent.each([
  ['without its runner', (backup: Backup) => backup.filter(({ kind }) => kind === DaskJobs), false],
  ['with stale owner references', (backup: Backup) => backup, true],
])('a job that was running, restored %s, waits for approval', async (_, select, keepOwners) => {
  const site = await submit();
  await runnerOf(site);
  const restored = await restoreElsewhere(site, select(await backUpJob(site)), { keepOwners });
  await restored.reaches(DaskJobs, 'calc', 'WaitingForApproval');
  await restored.isGone(Pods, 'calc-runner');
  // As `kubectl replace` with the first manifest does.
  await cluster.client.patch(DaskJobs, restored.key, {
    metadata: { labels: null, annotations: null },
  } as object);
  await eventually(async () =>
    expect(findCondition(await read(restored), 'Ready')?.message).toContain('may have run'),
  );
  await restored.kubectl('annotate', 'daskjob/calc', 'tutti.operator/approved=true');
  await runnerOf(restored);
  expect(findCondition(await read(restored), 'Restored')?.reason).toBe('Approved');
  expect((await read(restored)).metadata.annotations).not.toHaveProperty(['tutti.operator/approved']);
});

test.concurrent("a restored job that has ended clears its own children away, and nobody else's", async () => {
  const site = await submit();
  const runner = await runnerOf(site);
  // A backup reads one kind after another, and the job ends meanwhile.
  const children = (await backUpJob(site)).filter(({ kind }) => kind !== DaskJobs);
  await cluster.nodes.succeed(runner);
  await ends(site, 'Complete', 'Succeeded');
  const job = await backUpJob(site);

  const ownChildren = children.filter(({ object }) => /^calc(-runner)?$/.test(object.metadata.name));
  const restored = await restoreElsewhere(site, [...ownChildren, ...job]);
  await ends(restored, 'Complete', 'Succeeded');
  await restored.isGone(Pods, 'calc-runner');

  const beside = await Site.running(cluster, 0);
  await restore(cluster.client, job, { namespaceMapping: { [site.namespace]: beside.namespace } });
  await beside.reaches(DaskJobs, 'calc', 'Succeeded');
  expect((await beside.read()).metadata.ownerReferences).toBeUndefined();
});

test.concurrent("a job that is restored without pods adopts the upstream operator's cluster", async () => {
  const site = await submit();
  await runnerOf(site);
  const backup = (await backUpJob(site)).filter(({ kind }) => kind !== Pods);
  for (const { object } of backup) delete object.metadata.annotations;
  const restored = await restoreElsewhere(site, backup);
  await restored.reaches(DaskJobs, 'calc', 'WaitingForApproval');
  await restored.kubectl('annotate', 'daskjob/calc', 'tutti.operator/approved=true');
  await runnerOf(restored);
  expect((await restored.read()).metadata.labels).toHaveProperty(['velero.io/restore-name']);
});

test.concurrent('a job that had not started needs no approval after a restore', async () => {
  const site = await submit({ suspend: true });
  await eventually(async () => expect((await read(site)).metadata.annotations).toBeDefined());
  const restored = await restoreElsewhere(site, await backUpJob(site));
  await edit(restored, { suspend: false });
  expect((await runnerOf(restored)).metadata.labels).not.toHaveProperty(['velero.io/restore-name']);
});

test.concurrent('a job whose runner was gated needs no approval, and gets the new address', async () => {
  const { site } = await submitWaiting();
  await eventually(async () => expect((await read(site)).metadata.annotations).toBeDefined());
  const restored = await restoreElsewhere(site, await backUpJob(site));
  const runner = await runnerOf(restored);
  expect(runner.spec.containers[0]?.env?.[0]?.value).toContain(`.${restored.namespace}.`);
  expect(findCondition(await read(restored), 'Restored')).toBeUndefined();
});

test.concurrent(
  'a job that started between the backup of its gated runner and its own waits for approval',
  async () => {
    const { site, becomeReady } = await submitWaiting();
    const children = (await backUpJob(site)).filter(({ kind }) => kind !== DaskJobs);
    becomeReady();
    await runnerOf(site);
    const job = (await backUpJob(site)).filter(({ kind }) => kind === DaskJobs);
    await deleteNamespace(cluster.client, site.namespace);
    await cluster.createNamespace(site.namespace);
    await restore(cluster.client, [...children, ...job]);
    await site.reaches(DaskJobs, 'calc', 'WaitingForApproval');
    await site.isGone(Pods, 'calc-runner');
  },
);

test.concurrent('the TTL of a restored job counts from its first end', async () => {
  const site = await submit({ ttlSecondsAfterFinished: 3600 });
  await cluster.nodes.succeed(await runnerOf(site));
  await ends(site, 'Complete', 'Succeeded');
  const backup = await backUpJob(site);
  const { annotations } = backup.find(({ kind }) => kind === DaskJobs)!.object.metadata;
  const record = JSON.parse(annotations!['tutti.operator/run']!) as object;
  annotations!['tutti.operator/run'] = JSON.stringify({ ...record, endTime: '2025-01-01T00:00:00Z' });
  const restored = await restoreElsewhere(site, backup);
  await restored.isGone(DaskJobs, 'calc');
  await expectNothingMade(restored);
});
