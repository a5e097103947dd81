// More ways to restore than restore.ts has. Each group runs its steps in order, for all subjects at once.
import { beforeAll, describe, expect, test } from '@jest/globals';
import { type Pod, Pods } from '@tutti/kube';
import { isPodReady } from '@tutti/runtime';
import {
  deleteNamespace,
  type Backup,
  backUp,
  ensureRelease,
  findCondition,
  RELEASES,
  restore,
} from '@tutti/testing';
import { DaskClusters, DaskJobs } from './kinds.ts';
import {
  expectAdopted,
  expectMoved,
  RESTORABLE,
  restoreInto,
  startAndBackUp,
  withAddresses,
} from './restore.ts';
import {
  cluster,
  manager,
  once,
  Run,
  runsOf,
  testAtOnce,
  testNoWritesAtRest,
  titleOf,
  useCluster,
} from './run.ts';

useCluster();

const WORKLOADS = RESTORABLE.filter((name) => !name.endsWith('podgroup'));

/** A release needs rights that the present chart does not grant. */
async function releaseAccount(): Promise<string> {
  const account = { namespace: await cluster.createNamespace(), name: 'default' };
  await cluster.kubectl([
    ...['create', 'clusterrolebinding', account.namespace, '--clusterrole=cluster-admin'],
    `--serviceaccount=${account.namespace}:${account.name}`,
  ]);
  return cluster.serviceAccountKubeconfig(account);
}

async function podsNotRestored(run: Run): Promise<string[]> {
  const pods = await run.list([Pods]);
  return pods.filter(({ metadata }) => !metadata.labels?.['velero.io/restore-name']).map(titleOf);
}

describe.each(RELEASES)('a backup taken under %s', (commit) => {
  const runs = runsOf('old', WORKLOADS);
  const ended = new Run('ended', 'job');
  const addressed = new Run('addressed', 'official');
  const takeBackups = once(async () => {
    const { bundle } = await ensureRelease(commit);
    await manager.stop();
    const release = await cluster.startManager({ bundle, kubeconfig: await releaseAccount() });
    const backups = new Map<Run, Backup>();
    await Promise.all([
      ...[...runs, ended].map(async (run) => backups.set(run, await startAndBackUp(run))),
      startAndBackUp(addressed, withAddresses(addressed)).then((backup) => backups.set(addressed, backup)),
    ]);
    await cluster.nodes.succeed({ namespace: ended.id, name: 'app-runner' });
    await ended.until(async () =>
      expect((await ended.list([Pods])).map(titleOf)).toEqual(['Pod app-runner']),
    );
    backups.set(ended, await backUp(cluster.client, { namespaces: [ended.id] }));
    await release.stop();
    await manager.restart();
    return (run: Run): Backup => backups.get(run) ?? [];
  });

  beforeAll(takeBackups, 600_000);

  test('does not run a job again that had ended', async () => {
    const to = new Run('unrecorded', 'job');
    await restoreInto(to, ended, (await takeBackups())(ended));
    await to.until(async () =>
      expect(findCondition(await to.read(), 'Ready')).toMatchObject({
        reason: 'WaitingForApproval',
        message: expect.stringContaining('tutti.operator/approved=true'),
      }),
    );
    expect(await to.list([Pods, DaskClusters])).toEqual([]);
  }, 600_000);

  test('has the end of that job once the present manager has seen it', async () => {
    await takeBackups();
    await ended.until(async () =>
      expect((await ended.read()).metadata.annotations).toHaveProperty(['tutti.operator/run']),
    );
    const to = new Run('recorded', 'job');
    await restoreInto(to, ended, await backUp(cluster.client, { namespaces: [ended.id], kinds: [DaskJobs] }));
    await to.until(async () => expect((await to.read()).status?.jobStatus).toBe('Successful'));
    expect(await to.list([Pods, DaskClusters])).toEqual([]);
  });

  test("loses the old scheduler's address that the user wrote", async () => {
    const to = new Run('rewritten', 'official');
    await restoreInto(to, addressed, (await takeBackups())(addressed));
    await expectMoved(to, addressed);
  });

  testAtOnce('keeps its restored pods in the same namespace, and follows an edit', runs, async (run) => {
    const backup = (await takeBackups())(run);
    await deleteNamespace(cluster.client, run.id, { timeout: 300_000 });
    await run.prepare();
    await restoreInto(run, run, backup);
    await expectAdopted(run);
    expect(await podsNotRestored(run)).toEqual([]);
    await run.proceed();
  });

  // Velero restores these last, so Tutti may well create them first.
  testAtOnce(
    'keeps its restored pods if their Deployment or StatefulSet comes late, and follows an edit',
    runs.filter(({ name }) => !name.startsWith('ds')),
    async (from) => {
      const backup = (await takeBackups())(from);
      // The same namespace, with the manifests from before the edit above.
      const run = new Run('old', from.name);
      const isLate = ({ object }: Backup[number]): boolean => /^(Deployment|StatefulSet)$/.test(object.kind);
      await deleteNamespace(cluster.client, run.id, { timeout: 300_000 });
      await run.prepare();
      await restoreInto(
        run,
        run,
        backup.filter((item) => !isLate(item)),
      );
      await expectAdopted(run);
      expect(await podsNotRestored(run)).toEqual([]);
      await run.proceed();
    },
  );
});

describe('a tool that leaves no sign and restores owners first, with addresses in the spec', () => {
  const rows = WORKLOADS.map((name) => ({
    name,
    from: new Run('source', name),
    to: new Run('target', name),
  }));

  testAtOnce('leaves no address in the old namespace, and no pod too many', rows, async ({ from, to }) => {
    const backup = await startAndBackUp(from, withAddresses(from));
    // The API server refuses a pod whose service account is missing.
    const accounts = backup.filter(({ object }) => object.kind === 'ServiceAccount');
    await restoreInto(to, from, [...accounts, ...backup.toReversed()], { asVelero: false });
    await expectMoved(to, from);
    expect(await to.warnings('FieldOverwritten')).toEqual([]);
  });

  testNoWritesAtRest(rows.map(({ to }) => to));
});

test('a DolphinScheduler worker leaves the old ZooKeeper even if no new one comes up', async () => {
  const [from, to] = [new Run('registered', 'dsworker'), new Run('stranded', 'dsworker')];
  const backup = await startAndBackUp(from, withAddresses(from));
  const hasOldAddress = ({ spec }: Pod): boolean => JSON.stringify(spec).includes(from.id);
  cluster.nodes.keepUnready((pod) => to.has(pod.metadata) && !hasOldAddress(pod));
  const podsFirst = backup.findIndex(({ object }) => object.kind === 'DSWorker');
  await restoreInto(to, from, backup.slice(0, podsFirst));
  await to.until(async () => expect((await to.list<Pod>([Pods])).map(isPodReady)).toEqual([true]));
  await restore(cluster.client, backup.slice(podsFirst), { namespaceMapping: { [from.id]: to.id } });
  await to.until(async () => expect((await to.list<Pod>([Pods])).map(hasOldAddress)).toEqual([false]));
  await to.until(async () => expect(await to.warnings('Relocated')).toHaveLength(1));
});

describe('a tool that leaves no sign and restores children first', () => {
  testAtOnce(
    'is not taken for somebody who has set their fields',
    runsOf('plain', WORKLOADS),
    async (from) => {
      const to = new Run('copied', from.name);
      await restoreInto(to, from, await startAndBackUp(from), { asVelero: false });
      await expectMoved(to, from);
      await to.proceed();
      expect([...(await to.warnings('FieldOverwritten')), ...(await to.warnings('FieldConflict'))]).toEqual(
        [],
      );
    },
  );
});
