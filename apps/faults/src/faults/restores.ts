import { isDeleting, isNotFound, sleep } from '@tutti/kube';
import { type Backup, backUp, findCondition, namedKind, restore } from '@tutti/testing';
import { type AnyObject, kindOf, KINDS } from '../kinds.ts';
import { DECOY } from '../plot.ts';
import type { Run } from '../run.ts';
import { type Fault, untilEach } from './fault.ts';
import { strikeMidway } from './midway.ts';

const POLL_MS = 100;
const ReplicaSets = namedKind('apps/v1', 'ReplicaSet');

/** By the reason in Ready, the annotation that its message asks for. */
const APPROVALS: Partial<Record<string, string>> = {
  WaitingForApproval: 'tutti.operator/approved',
  RestoredNeedsApproval: 'tutti.operator/rerun',
};

/** A restore ends pods and brings others back, so only the limit on live pods holds after it. */
function beginRestore(run: Run): void {
  run.scenario.releaseResults?.(run.plot);
  run.plot.wasRestored = true;
  run.podsDestroyed = Infinity;
}

export const etcdRestore: Fault = {
  name: 'etcd-restore',
  title: 'etcd restored to the midst of a step that was done',
  async inject(setting) {
    const { stage } = setting;
    await stage.soleReplica();
    return strikeMidway(setting, async (resume, runs) => {
      const snapshot = await stage.cluster.snapshotEtcd();
      const waiting = new Set<Run>();
      const restored = untilEach(runs, (run) => waiting.has(run)).then(async () => {
        waiting.forEach(beginRestore);
        await snapshot.restore();
        await stage.catchUp();
      });
      for (const run of runs) {
        run.rewind = () => {
          waiting.add(run);
          return restored;
        };
      }
      resume();
      await restored;
    });
  },
};

export const veleroRestore: Fault = {
  name: 'velero',
  title: 'Everything deleted, and a backup from the midst of the step restored',
  async inject(setting) {
    const { stage } = setting;
    await stage.soleReplica();
    return strikeMidway(
      setting,
      async (resume, runs) => {
        const backup = await backUp(stage.cluster.client, { kinds: [...KINDS, ReplicaSets] });
        for (const run of runs) run.rewind = () => deleteAndRestore(run, backup);
        resume();
        await Promise.all(runs.map(approveOnRequest));
      },
      { during: ({ name, skipsVelero }) => name !== 'delete' && !skipsVelero },
    );
  },
};

/** Not a decoy, and no pod of a decoy's. */
function isOwn({ metadata: { name, ownerReferences } }: AnyObject): boolean {
  return !name.endsWith(DECOY) && ownerReferences?.[0]?.name !== DECOY;
}

async function deleteAndRestore(run: Run, backup: Backup): Promise<void> {
  const { plot } = run;
  beginRestore(run);
  const tops = plot.objects.filter(({ metadata }) => !metadata.ownerReferences?.length);
  await Promise.all(tops.map((object) => plot.delete(object)));
  await plot.until('everything to go', () => !plot.objects.some(isOwn));

  run.isJudgedByOutline = true;
  const items = backup.filter(({ object }) => {
    const { namespace = '', name } = object.metadata;
    return `${namespace}/${name}`.includes(plot.id) && isOwn(object);
  });
  await restore(plot.cluster.client, items);
}

/** Does what a user would whose restored work asks for it, until the run ends. */
async function approveOnRequest(run: Run): Promise<void> {
  const { plot } = run;
  const approved = new Set<string>();
  while (!run.ended) {
    await sleep(POLL_MS);
    for (const object of plot.objects) {
      const { uid, ownerReferences } = object.metadata;
      const key = APPROVALS[findCondition(object, 'Ready')?.reason ?? ''];
      if (!key || ownerReferences?.length || isDeleting(object) || approved.has(uid)) continue;
      approved.add(uid);
      await plot.cluster.client
        .patch(kindOf(object), object.metadata, { metadata: { annotations: { [key]: 'true' } } })
        .catch((error: unknown) => {
          if (!isNotFound(error)) throw error;
        });
    }
  }
}
