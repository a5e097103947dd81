// Decides whether a job's cluster has started, may yet start, or cannot.
import { formatTime, isDeleting, type Pod } from '@tutti/kube';
import { byName, type Cause, findCondition, hashOf, isPodReady, soonest } from '@tutti/runtime';
import type { DaskJob, OfficialCluster } from '../kinds.ts';
import { daskContainer, droppedCommand } from '../translate.ts';
import type { PodsByRole } from './cluster-pods.ts';
import { faultOf, type PodFault } from './pod-faults.ts';
import { readinessChangedAt, timeOf, type Uptime, uptimeOf } from './uptime.ts';

/** How long a fault may last. A Dask client waits as long for its scheduler, which is what fails a job upstream. */
const GRACE_MS = 30_000;
/** A worker may still exit for want of a scheduler that has just turned Ready. */
const CONNECT_MS = 5_000;

/** QuotaExceeded also stands for a pod that lacks a request or limit which the quota demands. */
const REFUSALS = new Set(['InvalidSpec', 'Forbidden', 'FailedCreate', 'QuotaExceeded']);
/** These are no fault of the job's. The last is a permission that the manager lacks. */
const PASSING_REFUSAL =
  /exceeded quota|status unknown for quota|failed calling webhook|Internal error|cannot \w+ resource/i;

export interface StartupState {
  job: DaskJob;
  cluster?: OfficialCluster;
  pods?: PodsByRole;
  /** The job's own write that was refused. */
  problem?: Cause;
  isReleased: boolean;
  now: number;
}

export interface Startup {
  fields: Uptime['fields'] & { startupFaults?: { id: string; since: string }[] };
  /** Why the cluster cannot start, once that is certain. */
  failure?: Cause;
  requeueAfterMs?: number;
}

interface Fault extends Cause {
  /** It fails the job `GRACE_MS` after this time, and never if that is Infinity. */
  from: number;
  /** For a fault that shows no history: the id under which the status times it. Both times have to pass. */
  clock?: string;
}

export function judgeStartup(state: StartupState): Startup {
  const { job, now } = state;
  const { status = {} } = job;
  const { stage, fields } = uptimeOf(job, state.pods, now);
  // An edit that has not been acted on may be the remedy.
  const faults = status.observedGeneration === job.metadata.generation ? faultsOf(state, stage) : [];
  const clocks = [...new Set(faults.flatMap(({ clock }) => clock ?? []))].map(
    (id) => status.startupFaults?.find((each) => each.id === id) ?? { id, since: formatTime(new Date(now)) },
  );
  const waitOf = ({ from, clock }: Fault): number =>
    Math.max(from, timeOf(clocks.find(({ id }) => id === clock)?.since)) + GRACE_MS - now;
  const due = faults.find((fault) => waitOf(fault) <= 0);
  return {
    fields: { ...fields, startupFaults: clocks.length > 0 ? clocks : undefined },
    failure: due && { reason: due.reason, message: `The job could not start. ${due.message}` },
    requeueAfterMs: soonest(faults.map(waitOf)),
  };
}

/** Whether a quota keeps the scheduler from starting. A gated runner counts against quotas, so it has to make room. */
export function lacksQuota(cluster: OfficialCluster | undefined): boolean {
  const [scheduler, workers] = ['SchedulerReady', 'WorkersReady'].map((type) =>
    findCondition(cluster?.status?.conditions, type),
  );
  if (scheduler?.status !== 'False') return false;
  // A gang's scheduler starts only once all its workers exist.
  const needed = cluster?.spec?.startAsGang ? [scheduler, workers] : [scheduler];
  return needed.some((condition) => condition?.message?.includes('exceeded quota'));
}

function faultsOf(
  { cluster, pods, problem, isReleased, now }: StartupState,
  stage: Uptime['stage'],
): Fault[] {
  // A webhook's denial is left to wait, as for a Job's pod.
  const isDenied = /denied (the )?request/.test(problem?.message ?? '');
  // With no runner there is no work to lose, however well the cluster does.
  const own = isReleased || isDenied ? [] : refusal('job', problem);
  // A stable cluster may recover, and hours of work may be at stake.
  if (stage === 'stable' || !cluster || !pods || isDeleting(cluster)) return own;
  if (cluster.status?.observedGeneration !== cluster.metadata.generation) return own;
  if (stage === 'started') return [...own, ...workerFaults(pods, now, ({ isOwnError }) => isOwnError)];
  const hasNoWorkers = pods.workers.length === 0 && (cluster.spec?.worker.replicas ?? 0) > 0;
  return [
    ...own,
    ...(isReleased ? [] : refusalIn(cluster, 'SchedulerReady')),
    ...pods.schedulers.flatMap((pod) => {
      const fault = faultOf(pod, now);
      return fault ? [timed(fault, 'scheduler', clockOf('scheduler', [fault]))] : [];
    }),
    ...(hasNoWorkers ? refusalIn(cluster, 'WorkersReady') : workerFaults(pods, now)),
  ];
}

/** None unless every worker that has a node is failing, in a way that counts. */
function workerFaults(
  { schedulers, workers }: PodsByRole,
  now: number,
  counts = (_fault: PodFault): boolean | undefined => true,
): Fault[] {
  const placed = workers.filter(({ spec }) => spec.nodeName).sort(byName);
  const faults = placed.flatMap((pod) => faultOf(pod, now, containerOf(pod, 'worker')) ?? []).filter(counts);
  if (faults.length < placed.length) return [];
  const scheduler = schedulers.find(isPodReady);
  const readyAt = scheduler ? readinessChangedAt(scheduler) : Infinity;
  // One worker that recovers is enough, so the last to fail gets its time too.
  const clock = clockOf('workers', faults);
  return faults.map((each) => {
    const fault = timed(each, 'worker', clock);
    if (each.crashedAt === undefined) return fault;
    // Workers exit when they find no scheduler, and may still be backing off long after it has come.
    return { ...fault, from: each.crashedAt > readyAt + CONNECT_MS ? readyAt : Infinity };
  });
}

/** Another pod, or another reason, gives another clock. Crashes need none. */
function clockOf(subject: string, faults: PodFault[]): string | undefined {
  const untimed = faults.filter(({ crashedAt }) => crashedAt === undefined);
  if (untimed.length === 0) return undefined;
  return `${subject}-${hashOf(untimed.map(({ pod, reason }) => [pod.metadata.name, reason]))}`;
}

function timed(fault: PodFault, role: 'scheduler' | 'worker', clock: string | undefined): Fault {
  const { pod, mayBeStale } = fault;
  const { reason, message } = droppedCommand([pod], containerOf(pod, role)) ?? fault;
  const from = mayBeStale ? Infinity : timeOf(pod.status?.startTime ?? pod.metadata.creationTimestamp);
  return { reason, message, from, clock };
}

/** A child of the cluster that the API server will not take. */
function refusalIn({ status }: OfficialCluster, type: string): Fault[] {
  return refusal(type, findCondition(status?.conditions, type) ?? findCondition(status?.conditions, 'Ready'));
}

function refusal(clock: string, { reason = '', message = '' }: Partial<Cause> = {}): Fault[] {
  return REFUSALS.has(reason) && !PASSING_REFUSAL.test(message) ? [{ reason, message, from: 0, clock }] : [];
}

function containerOf({ spec }: Pod, role: 'scheduler' | 'worker'): string {
  return daskContainer(spec, role)?.name ?? '';
}
