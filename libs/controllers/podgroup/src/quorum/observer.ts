import { isDeleting, type Job, Jobs, type KubeClient, type Pod, type PodSpec } from '@tutti/kube';
import {
  backoffMs,
  type Cache,
  controllerOf,
  findCondition,
  ObjectMemory,
  type ReconcileContext,
} from '@tutti/runtime';
import { type GroupState, liveOf } from '../admission/gang.ts';
import { isGated } from '../admission/gate.ts';
import { ADMITTED } from '../admission/step.ts';
import type { PodGroupApi } from '../apis.ts';
import { hasEnded, jobOf, jobsIn } from '../jobs.ts';
import { quorumOf } from '../phase.ts';
import { gangStatesOf, type Knowledge, withSamples } from './gang-states.ts';
import { type GangState, knownBatchesOf } from './prospects.ts';
import { WAITING_FOR_QUOTA } from './quota-causes.ts';
import { Scout } from './scout.ts';
import { FIRST_RECHECK_MS, MAX_RECHECK_MS, WorkloadReader } from './workload-reader.ts';

/** A controller that is making pods pauses for less: the Job controller, the slowest, for a second. */
const SETTLE_MS = 2_000;

export interface Observation {
  gangs: readonly GangState[];
  /** When the group's members or Jobs last changed. */
  since: number;
  /** It has stood still for a moment, and its workloads have been read since. */
  isSettled: boolean;
  requeueAfterMs?: number;
}

interface Note extends Knowledge {
  fingerprint?: string;
  since: number;
  /** How often its workloads were read since then. */
  reads: number;
  readAt: number;
}

/** Tells a gang that stands still from one whose pods are arriving, and reads the workloads of the first. */
export class Observer {
  private readonly reader = new WorkloadReader();
  private readonly scout = new Scout(this.reader);
  private readonly notes = new ObjectMemory<Note>(5 * MAX_RECHECK_MS, () => ({
    since: 0,
    reads: 0,
    readAt: 0,
    workloads: [],
    refusals: new Map(),
    templates: new Map(),
    samples: new Map(),
  }));

  constructor(private readonly jobs: Cache<Job>) {}

  /** For a group that has gone. */
  forget(id: string): void {
    this.scout.stop(id);
  }

  /** `hasCause` tells that the group's condition gives a cause of its missing members, which must be kept true. */
  async observe(
    context: ReconcileContext,
    api: PodGroupApi,
    state: GroupState,
    { hasQuota, hasCause }: { hasQuota: boolean; hasCause: boolean },
  ): Promise<Observation> {
    const note = this.notes.open(state.group);
    const live = liveOf(state);
    const named = jobsIn(this.jobs, api, state.group.metadata);
    const jobs = [...new Set([...named, ...live.flatMap((pod) => jobOf(this.jobs, pod) ?? [])])].filter(
      (job) => !hasEnded(job) && !isDeleting(job),
    );
    const uids = [...jobs.map(({ metadata }) => metadata.uid), ...note.workloads.map(({ uid }) => uid)];
    // Pods that went for any other cause than a quota may not be wanted again.
    const isOwedPods = findCondition(state.group.status?.conditions, ADMITTED)?.reason === WAITING_FOR_QUOTA;
    note.samples = withSamples(isOwedPods || live.length > 0 ? note.samples : new Map(), live, new Set(uids));
    let gangs = gangStatesOf(state, jobs, note);

    const fingerprint = fingerprintOf(state, live, jobs);
    if (fingerprint !== note.fingerprint) {
      // After a restart, a held gang must say at once what it said before. A short one repeats its stored cause.
      const isAsBefore = note.fingerprint === undefined && gangs.every(({ missing }) => missing === 0);
      const since = isAsBefore ? Math.min(newestOf(live) + 1000, Date.now()) : Date.now();
      Object.assign(note, { fingerprint, since, reads: 0, readAt: since + SETTLE_MS });
    }
    const { since } = note;
    const isEmpty = live.length + jobs.length === 0;
    const isOver = ['Finished', 'Failed'].includes(state.group.status?.phase ?? '');
    const isIdle = (): boolean => isEmpty && !hasCause && !note.workloads.some(({ wants }) => wants > 0);
    if (isOver || !isIdle()) this.scout.stop(state.id);
    const isUnwanted = isEmpty && (isOver || (isIdle() && !this.scout.hasFound(context, api)));
    const mayContend = hasQuota && state.group.status?.admission !== undefined;
    if (isUnwanted || !gangs.some((gang) => isWorthReading(gang, mayContend))) {
      const leftMs = since + SETTLE_MS - Date.now();
      const matters = hasCause || (hasQuota && live.some(isGated));
      return {
        gangs,
        since,
        isSettled: leftMs <= 0,
        requeueAfterMs: matters && leftMs > 0 ? leftMs : undefined,
      };
    }
    if (Date.now() >= note.readAt) {
      await this.read(context.client, api, state, jobs, note);
      this.scout.stop(state.id);
      gangs = gangStatesOf(state, jobs, note);
    }
    return { gangs, since, isSettled: note.reads > 0, requeueAfterMs: Math.max(note.readAt - Date.now(), 1) };
  }

  private async read(
    client: KubeClient,
    api: PodGroupApi,
    state: GroupState,
    jobs: readonly Job[],
    note: Note,
  ): Promise<void> {
    const { name, namespace = '' } = state.group.metadata;
    const waitMs = backoffMs(note.reads + 1, FIRST_RECHECK_MS, MAX_RECHECK_MS);
    const notBefore = Date.now() - waitMs / 4;
    const workloads = await this.reader.workloadsIn(client, namespace, notBefore);
    note.workloads = workloads.filter(({ labels }) => labels[api.label] === name);
    const lacking = gangStatesOf(state, jobs, note)
      .filter(({ missing }) => missing > 0)
      .flatMap(knownBatchesOf)
      .flatMap(({ workload }) => workload ?? []);
    note.refusals =
      lacking.length > 0 ? await this.reader.refusalsIn(client, namespace, notBefore) : new Map();
    const templates = new Map<string, PodSpec>();
    for (const { kind, name, uid } of lacking) {
      if (kind !== 'Job' || note.samples.has(uid)) continue;
      const template =
        note.templates.get(uid) ?? (await client.find(Jobs, { namespace, name }))?.spec?.template.spec;
      if (template) templates.set(uid, template);
    }
    Object.assign(note, { templates, reads: note.reads + 1, readAt: Date.now() + waitMs });
  }
}

function fingerprintOf({ group }: GroupState, live: readonly Pod[], jobs: readonly Job[]): string {
  return [
    quorumOf(group),
    ...live.map((pod) => `${pod.metadata.uid.slice(0, 8)}${isGated(pod) ? '' : '+'}`),
    ...jobs.map(({ metadata }) => `${metadata.uid}@${metadata.generation}`).sort(),
  ].join();
}

function newestOf(pods: readonly Pod[]): number {
  return pods.reduce((newest, { metadata }) => Math.max(newest, Date.parse(metadata.creationTimestamp)), 0);
}

function isWorthReading({ live, missing, workloads, jobs }: GangState, mayContend: boolean): boolean {
  // A gang that has its quorum may still be held in the middle of a rollout.
  if (missing === 0)
    return (
      live.every(isGated) && live.some((pod) => /^(Replica|Stateful)Set$/.test(controllerOf(pod)?.kind ?? ''))
    );
  if (live.length > 0) return mayContend || live.some(isGated);
  return jobs.length === 0 || workloads.some(({ wants }) => wants > 0);
}
