// Decides whether a job's cluster has started, may yet start, or cannot.
import { formatTime, isDeleting, type Pod } from '@tutti/kube';
import { byName, type Cause, findCondition, isPodReady, soonest } from '@tutti/runtime';
import type { DaskJob, OfficialCluster } from '../kinds.ts';
import { daskContainer, droppedCommand } from '../translate.ts';
import type { PodsByRole } from './cluster-pods.ts';
import { faultOf, type PodFault } from './pod-faults.ts';

/** How long a fault may last. A Dask client waits as long for its scheduler, which is what fails a job upstream. */
const GRACE_MS = 30_000;
/** A worker may still exit for want of a scheduler that has just turned Ready. */
const CONNECT_MS = 5_000;

const PASSING_REFUSAL = /exceeded quota|status unknown for quota|failed calling webhook|Internal error/i;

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
  fields: { clusterUpTime?: string; firstFaultTime?: string };
  /** Why the cluster cannot start, once that is certain. */
  failure?: Cause;
  requeueAfterMs?: number;
}

interface Fault extends Cause {
  /** It fails the job `GRACE_MS` after this time, and never if that is Infinity. */
  from: number;
  /** Its clock also waits for `firstFaultTime`. */
  isTimed: boolean;
}

/** From then on trouble fails no job: the cluster may recover, and hours of work may be at stake. */
export function hasClusterStarted({ status }: DaskJob, now: number): boolean {
  return now - Date.parse(status?.clusterUpTime ?? '') >= GRACE_MS;
}

export function judgeStartup(state: StartupState): Startup {
  const { job, now } = state;
  const { status = {} } = job;
  if (hasClusterStarted(job, now)) return { fields: { clusterUpTime: status.clusterUpTime } };
  const clusterUpTime = upSince(state.pods);
  // An edit that has not been acted on may be the remedy.
  const faults = status.observedGeneration === job.metadata.generation ? faultsOf(state) : [];
  const firstFaultTime = faults.some(({ isTimed }) => isTimed)
    ? (status.firstFaultTime ?? formatTime(new Date(now)))
    : undefined;
  const waitOf = ({ from, isTimed }: Fault): number =>
    Math.max(from, isTimed ? Date.parse(firstFaultTime ?? '') : 0) + GRACE_MS - now;
  const due = faults.find((fault) => waitOf(fault) <= 0);
  return {
    fields: { clusterUpTime, firstFaultTime },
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

/** Since when the scheduler and one worker have run without a break. With no probe, a pod is Ready between crashes. */
function upSince(pods: PodsByRole | undefined): string | undefined {
  const workers = (pods?.workers ?? []).flatMap((pod) => {
    const status = pod.status?.containerStatuses?.find(({ name }) => name === containerOf(pod, 'worker'));
    const running = status?.state?.running;
    return running ? [Math.max(timeOf(running.startedAt), readinessChangedAt(pod))] : [];
  });
  const scheduler = pods?.schedulers.find(isPodReady);
  if (!scheduler || workers.length === 0) return undefined;
  return formatTime(new Date(Math.max(readinessChangedAt(scheduler), Math.min(...workers))));
}

function faultsOf({ cluster, pods, problem, isReleased, now }: StartupState): Fault[] {
  // A webhook's denial is left to wait, as for a Job's pod.
  const isInvalid = problem?.reason === 'InvalidSpec' && !/denied (the )?request/.test(problem.message);
  const own = isInvalid && !isReleased ? [refused(problem)] : [];
  if (!cluster || !pods || isDeleting(cluster)) return own;
  if (cluster.status?.observedGeneration !== cluster.metadata.generation) return own;
  const hasNoWorkers = pods.workers.length === 0 && (cluster.spec?.worker.replicas ?? 0) > 0;
  return [
    ...own,
    ...(isReleased ? [] : refusalIn(cluster, 'SchedulerReady')),
    ...pods.schedulers.flatMap((pod) => {
      const fault = faultOf(pod, now);
      return fault ? [timed(fault, 'scheduler')] : [];
    }),
    ...(hasNoWorkers ? refusalIn(cluster, 'WorkersReady') : workerFaults(pods, now)),
  ];
}

/** None unless every worker that has a node is failing. */
function workerFaults({ schedulers, workers }: PodsByRole, now: number): Fault[] {
  const placed = workers.filter(({ spec }) => spec.nodeName).sort(byName);
  const faults = placed.flatMap((pod) => faultOf(pod, now, containerOf(pod, 'worker')) ?? []);
  if (faults.length < placed.length) return [];
  const scheduler = schedulers.find(isPodReady);
  const readyAt = scheduler ? readinessChangedAt(scheduler) : Infinity;
  return faults.map((each) => {
    const fault = timed(each, 'worker');
    if (each.crashedAt === undefined) return fault;
    // Workers exit when they find no scheduler, and may still be backing off long after it has come.
    return { ...fault, from: each.crashedAt > readyAt + CONNECT_MS ? readyAt : Infinity };
  });
}

function timed({ pod, crashedAt, mayBeStale, ...cause }: PodFault, role: 'scheduler' | 'worker'): Fault {
  const { reason, message } = droppedCommand([pod], containerOf(pod, role)) ?? cause;
  const from = mayBeStale ? Infinity : timeOf(pod.status?.startTime ?? pod.metadata.creationTimestamp);
  return { reason, message, from, isTimed: crashedAt === undefined };
}

/** A child of the cluster that the API server will not take. */
function refusalIn(cluster: OfficialCluster, type: string): Fault[] {
  const conditions = cluster.status?.conditions;
  const { reason = '', message = '' } =
    findCondition(conditions, type) ?? findCondition(conditions, 'Ready') ?? {};
  // QuotaExceeded also stands for a pod that lacks a request or limit which the quota demands.
  const isRefusal = ['InvalidSpec', 'Forbidden', 'FailedCreate', 'QuotaExceeded'].includes(reason);
  return isRefusal && !PASSING_REFUSAL.test(message) ? [refused({ reason, message })] : [];
}

function refused({ reason, message }: Cause): Fault {
  return { reason, message, from: 0, isTimed: true };
}

function containerOf({ spec }: Pod, role: 'scheduler' | 'worker'): string {
  return daskContainer(spec, role)?.name ?? '';
}

function readinessChangedAt({ status }: Pod): number {
  return timeOf(findCondition(status?.conditions, 'Ready')?.lastTransitionTime);
}

function timeOf(timestamp: string | undefined): number {
  return timestamp ? Date.parse(timestamp) : 0;
}
