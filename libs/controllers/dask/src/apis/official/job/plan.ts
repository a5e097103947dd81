import { formatTime, isDeleting, type Pod } from '@tutti/kube';
import {
  backoffMs,
  blockedBy,
  type Cause,
  type ConditionUpdate,
  findCondition,
  hasFinalizer,
  pending,
  podProblem,
  Problem,
  soonest,
  type StatusFields,
} from '@tutti/runtime';
import { isOutdated } from '../../../engine/children.ts';
import { CLUSTER_NAME } from '../../fields.ts';
import type { DaskJob, JobSpec, OfficialCluster } from '../kinds.ts';
import type { PodsByRole } from './cluster-pods.ts';
import { isGated } from './gate.ts';
import { isEnd } from './record.ts';
import {
  deleted,
  endOf,
  pastRestartLimit,
  revisionOfRunner,
  runnerNameOf,
  templateOf,
  UNRECORDED,
} from './runner.ts';
import { judgeStartup, lacksQuota, type Startup } from './startup.ts';
import { activationTimeOf, untilDeadline } from './time-limits.ts';

/** As on a Job: 10 s, doubling to 6 minutes. */
const FIRST_RETRY_MS = 10_000;
const MAX_RETRY_MS = 360_000;

type Fields = StatusFields<DaskJob>;

export interface JobState {
  job: DaskJob;
  spec: JobSpec;
  /** The job's own. A runner that is absent here is known not to exist. */
  cluster?: OfficialCluster;
  runner?: Pod;
  /** The cluster's, until it is stable. */
  pods?: PodsByRole;
  /** That of the last try, unless it has been deleted. */
  failedRunner?: Pod;
  /** A write that was refused, or a name that is taken. */
  problem?: Problem;
  now: number;
}

export interface JobPlan {
  fields: Fields;
  conditions: ConditionUpdate[];
  /**
   * The four that name the runner keep the cluster too. `clean-up` deletes the cluster and stops the runner. It and
   * `delete-gated-runner` must follow the status write.
   */
  action:
    | 'keep-cluster'
    | 'create-gated-runner'
    | 'delete-gated-runner'
    | 'ungate-runner'
    | 'create-runner'
    | 'clean-up'
    | 'none';
  requeueAfterMs?: number;
}

export function hasEnded({ status }: DaskJob): boolean {
  return isEnd(status?.jobStatus);
}

/** For a job whose end is stored. The upstream operator stored no condition with it. */
export function planEnded({ status = {} }: DaskJob): JobPlan {
  const succeeded = status.jobStatus === 'Successful';
  const { reason = 'RunnerFailed', message = 'The runner failed' } =
    findCondition(status.conditions, 'Failed') ?? {};
  return {
    fields: status,
    conditions: succeeded ? completed() : failed({ reason, message }, false),
    action: 'clean-up',
  };
}

/** For a job that may not start yet, and has nothing of its own to show. */
export function planHeld({ status }: DaskJob, cause: Cause): JobPlan {
  return {
    fields: { jobStatus: 'JobCreated', retries: status?.retries },
    conditions: conditionsOf(blockedBy(cause)),
    action: 'none',
  };
}

/** The next step for a job that has not ended. */
export function planJob(state: JobState): JobPlan {
  const { job, spec, now } = state;
  const { status = {} } = job;
  const name = runnerNameOf(job);
  const isRecorded = status.jobRunnerPodName === name && !status.runnerGated;
  // A suspension takes the runner out of the status before it deletes it, so that the deletion is no failure.
  // Nor is the loss of a gated one, which has never run.
  const hasGate = state.runner !== undefined && isGated(state.runner);
  const runner =
    state.runner &&
    !hasGate &&
    (isRecorded || !isDeleting(state.runner) || hasFinalizer(state.runner, UNRECORDED))
      ? state.runner
      : undefined;
  const startup = startupOf(state, runner);
  const time = formatTime(new Date(now));
  const hasStarted = runner !== undefined && (runner.status?.phase ?? 'Pending') !== 'Pending';
  const fields: Fields = {
    ...status,
    clusterName: state.cluster?.metadata.name ?? status.clusterName,
    jobRunnerPodName: runner || hasGate ? name : undefined,
    runnerGated: undefined,
    activationTime: activationTimeOf(job, now),
    clusterUpTime: startup.fields.clusterUpTime,
    longestUpSeconds: startup.fields.longestUpSeconds,
    startupFaults: startup.fields.startupFaults,
    startTime: status.startTime ?? (hasStarted ? time : undefined),
    endTime: undefined,
  };
  const end = (jobStatus: Fields['jobStatus'], conditions: ConditionUpdate[]): JobPlan => ({
    fields: {
      ...fields,
      jobStatus,
      jobRunnerPodName: runner ? name : status.jobRunnerPodName,
      startupFaults: undefined,
      endTime: time,
    },
    conditions,
    action: 'clean-up',
  });

  const ending = runner ? endOf(runner, spec.job.spec) : isRecorded && !hasGate ? deleted(name) : undefined;
  if (ending === 'succeeded') return end('Successful', completed());
  const leftMs = untilDeadline(job, spec, now);
  const fatal =
    CLUSTER_NAME.check(job) ??
    (leftMs !== undefined && leftMs <= 0 ? deadlineExceeded(state) : undefined) ??
    (spec.suspend ? undefined : startup.failure) ??
    (runner && !ending ? pastRestartLimit(runner, spec.backoffLimit) : undefined);
  if (fatal) return end('Failed', failed(fatal));
  if (ending) {
    const { retries = 0 } = status;
    if (retries >= (spec.backoffLimit ?? 0)) {
      const exhausted = {
        reason: 'BackoffLimitExceeded',
        message: `${ending.message}, and its ${retries} retries are used up`,
      };
      return end('Failed', failed(retries > 0 ? exhausted : ending));
    }
    return {
      fields: {
        ...progressOf(fields),
        jobRunnerPodName: undefined,
        retries: retries + 1,
        lastFailureTime: time,
      },
      conditions: conditionsOf(blockedBy(ending)),
      action: 'none',
    };
  }
  if (spec.suspend) {
    const { retries, lastFailureTime } = status;
    return {
      fields: { jobStatus: 'JobCreated', retries, lastFailureTime },
      conditions: conditionsOf(pending('Suspended', 'The job is suspended'), 'Suspended'),
      action: 'clean-up',
    };
  }
  const { ready, runnerGated, ...step } = runner ? whileRunning(state, runner) : beforeRunning(state);
  return {
    action: step.action,
    requeueAfterMs: soonest([step.requeueAfterMs, startup.requeueAfterMs, leftMs]),
    fields: progressOf({ ...fields, runnerGated }),
    conditions: conditionsOf(state.problem ? blockedBy(state.problem) : ready),
  };
}

/** A runner from before an upgrade or a takeover is left to end by itself: its cluster may have worked for hours. */
function startupOf(state: JobState, runner: Pod | undefined): Startup {
  if (runner && !revisionOfRunner(runner)) return { fields: {} };
  return judgeStartup({ ...state, isReleased: runner !== undefined });
}

/** It keeps what the job was waiting for, which is lost with the cluster. */
function deadlineExceeded({ job, spec }: JobState): Cause {
  const ready = findCondition(job.status?.conditions, 'Ready');
  const waiting = ready?.status === 'False' ? `. ${ready.reason ?? ''}: ${ready.message ?? ''}` : '';
  const message = `The job was active for longer than its deadline of ${spec.activeDeadlineSeconds ?? 0} s${waiting}`;
  return { reason: 'DeadlineExceeded', message };
}

type Step = Pick<JobPlan, 'action' | 'requeueAfterMs'> & { ready: ConditionUpdate; runnerGated?: true };

function whileRunning({ spec, cluster }: JobState, runner: Pod): Step {
  const { name } = runner.metadata;
  const isRunning = runner.status?.phase === 'Running';
  // Making the cluster again would undo its idle timeout, and the runner may well be done with it.
  if (isRunning && spec.cluster.spec.idleTimeout > 0 && (!cluster || isDeleting(cluster))) {
    const message = `The cluster has been deleted, by its idle timeout or by hand. Pod ${name} runs on without it`;
    return { action: 'none', ready: blockedBy({ reason: 'ClusterDeleted', message }) };
  }
  const problem = podProblem(runner);
  const ready = problem
    ? blockedBy(problem)
    : isRunning
      ? (clusterUnready(cluster, 'Ready') ?? {
          type: 'Ready',
          status: true,
          reason: 'Running',
          message: `Pod ${name} is running`,
        })
      : pending('RunnerStarting', `Pod ${name} is not running yet`);
  return { action: 'keep-cluster', ready };
}

/** For a job whose runner is gated, missing or on its way out. */
function beforeRunning(state: JobState): Step {
  const { job, spec, cluster, runner } = state;
  const wait = waitBeforeRunning(state);
  const starting = (message: string): Pick<Step, 'ready'> =>
    wait ?? { ready: pending('RunnerStarting', message) };
  if (!runner) {
    const action = !wait ? 'create-runner' : lacksQuota(cluster) ? 'keep-cluster' : 'create-gated-runner';
    return { ...starting('The runner is about to be made'), action };
  }
  const runnerGated = isGated(runner) || undefined;
  if (isDeleting(runner))
    return { ...starting('The last runner has yet to go'), action: 'keep-cluster', runnerGated };
  if (
    isOutdated(runner, templateOf(job, spec).revision) ||
    lacksQuota(cluster) ||
    (!wait && spec.job.spec.nodeName)
  )
    return { ...starting('The runner is being made again'), action: 'delete-gated-runner', runnerGated };
  const step = starting(`Pod ${runner.metadata.name} is not running yet`);
  if (wait) return { ...step, action: 'keep-cluster', runnerGated };
  // The status gives up `runnerGated` before the gate goes, so that a runner which then vanishes is not run twice.
  const isStored = job.status?.jobRunnerPodName === runner.metadata.name && !job.status.runnerGated;
  return isStored
    ? { ...step, action: 'ungate-runner' }
    : { ...step, action: 'keep-cluster', requeueAfterMs: 1 };
}

/** What keeps the next runner from starting, if anything does. */
function waitBeforeRunning({
  job,
  spec,
  cluster,
  failedRunner,
  now,
}: JobState): Omit<Step, 'action'> | undefined {
  const { retries = 0, lastFailureTime } = job.status ?? {};
  const pause = backoffMs(retries, FIRST_RETRY_MS, MAX_RETRY_MS);
  const wait = lastFailureTime ? Date.parse(lastFailureTime) + pause - now : 0;
  if (wait > 0) {
    const ending = failedRunner && endOf(failedRunner, spec.job.spec);
    const cause = ending instanceof Problem ? ending.message : 'The last runner is gone';
    const message = `Retry ${retries} starts at ${formatTime(new Date(now + wait))}. ${cause}`;
    return { ready: pending('BackingOff', message), requeueAfterMs: wait };
  }
  const ready = clusterUnready(cluster, 'SchedulerReady');
  return ready && { ready };
}

/** The job's Ready while this condition of its cluster does not hold. The Events about it are the cluster's. */
function clusterUnready(cluster: OfficialCluster | undefined, type: string): ConditionUpdate | undefined {
  const starting = pending('ClusterStarting', 'The cluster is being made');
  if (!cluster || isDeleting(cluster) || cluster.status?.observedGeneration !== cluster.metadata.generation)
    return starting;
  const conditions = cluster.status?.conditions;
  const condition = findCondition(conditions, type) ?? findCondition(conditions, 'Ready');
  if (condition?.status === 'True') return undefined;
  return condition?.reason
    ? pending(condition.reason, `DaskCluster ${cluster.metadata.name}: ${condition.message ?? ''}`)
    : starting;
}

function progressOf(fields: Fields): Fields {
  return {
    ...fields,
    jobStatus: fields.startTime ? 'Running' : fields.clusterName ? 'ClusterCreated' : 'JobCreated',
  };
}

/** `Ready`, and the three conditions of a Job, of which `holding` is true for the same cause. */
function conditionsOf(ready: ConditionUpdate, holding?: string): ConditionUpdate[] {
  const others = (['Complete', 'Failed', 'Suspended'] as const).map((type) =>
    type === holding
      ? { ...ready, type, status: true }
      : { type, status: false, reason: `Not${type}`, message: `The job is not ${type.toLowerCase()}` },
  );
  return [ready, ...others];
}

function completed(): ConditionUpdate[] {
  return conditionsOf(
    { type: 'Ready', status: true, reason: 'Succeeded', message: 'The runner succeeded' },
    'Complete',
  );
}

function failed(cause: Cause, warn = true): ConditionUpdate[] {
  return conditionsOf({ ...blockedBy(cause), warn }, 'Failed');
}
