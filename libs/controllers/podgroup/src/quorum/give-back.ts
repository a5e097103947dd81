import type { Job, Pod } from '@tutti/kube';
import {
  type Cache,
  type EventRecorder,
  inParallel,
  ObjectMemory,
  type ReconcileContext,
  soonest,
} from '@tutti/runtime';
import { deleteMembers } from '../admission/delete-members.ts';
import { isGated } from '../admission/gate.ts';
import type { PodGroupApi } from '../apis.ts';
import { endSuspension, markedJobsOf, suspendFor, yieldingOf } from './job-yield.ts';
import { detach, detachedMs, detachedPodsOf } from './pod-yield.ts';
import type { GangState } from './prospects.ts';
import { type Yielding, yieldingCause } from './quota-causes.ts';
import { type Order, POLL_MS, TURN_MS, type Turns } from './turns.ts';

/** The writes by which a group gives its held pods back, and takes its place again. */
export class GiveBack {
  /** When this process first knew of a suspended Job or a detached pod. */
  private readonly seen = new ObjectMemory(10 * TURN_MS, () => ({ at: Date.now() }));

  constructor(
    private readonly jobs: Cache<Job>,
    private readonly pods: Cache<Pod>,
    private readonly events: EventRecorder,
  ) {}

  async obey(
    { client, key }: ReconcileContext,
    api: PodGroupApi,
    gang: GangState,
    order: Order,
  ): Promise<void> {
    if (!gang.live.every(isGated)) return;
    const { reason, message } = yieldingCause(order);
    const given = new Set(
      order.offers
        .flatMap<Job | Pod>(({ job, pods }) => (job ? [job] : pods))
        .map((each) => each.metadata.uid),
    );
    const isGiven = ({ metadata }: Job | Pod): boolean => given.has(metadata.uid);
    await inParallel(gang.jobs.filter(isGiven), async (job) => {
      this.seen.open(job);
      if (await suspendFor(client, job, { api, group: key.name }, order))
        this.events.normal(job, reason, `Suspended until another gang has its quorum. ${message}`);
    });
    await inParallel(gang.live.filter(isGiven), async (pod) => {
      await detach(client, pod, api, key.name);
      this.events.normal(
        pod,
        reason,
        `Deleting this held pod, so that another gang gets its quorum. ${message}`,
      );
    });
    order.offers = [];
  }

  /** Lets `turns` know of suspensions that an earlier manager made. */
  restore({ key }: ReconcileContext, api: PodGroupApi, turns: Turns): void {
    for (const job of markedJobsOf(this.jobs, api, key)) {
      const winner = yieldingOf(job)?.winner;
      if (winner && !this.seen.find(job)) turns.restore(winner, Date.now());
      this.seen.open(job);
    }
  }

  /** Deletes detached pods, and resumes the Jobs whose winner's turn is over. It needs no group. */
  async finish(
    { client, key }: ReconcileContext,
    api: PodGroupApi,
    winner: string | undefined,
  ): Promise<{ yielding?: Yielding; requeueAfterMs?: number }> {
    const marked = markedJobsOf(this.jobs, api, key);
    const waiting = marked.filter((job) => job.spec?.suspend && winner && yieldingOf(job)?.winner === winner);
    await inParallel(
      marked.filter((job) => !waiting.includes(job)),
      (job) => endSuspension(client, job),
    );
    const waits = await inParallel(detachedPodsOf(this.pods, api, key), async (pod) => {
      const leftMs = this.seen.open(pod).at + detachedMs(pod) - Date.now();
      if (leftMs > 0) return leftMs;
      await deleteMembers(client, [pod]);
      return undefined;
    });
    const [first] = waiting;
    return { yielding: first && yieldingOf(first), requeueAfterMs: soonest([...waits, first && POLL_MS]) };
  }
}
