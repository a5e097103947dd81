import type { Pod } from '@tutti/kube';
import { isPodFinished, Problem } from '@tutti/runtime';
import type { WorkerGroup } from '../model.ts';
import { type Activity, isClosing } from '../scheduler/activity.ts';
import type { JoinedWorkers } from '../scheduler/joined-workers.ts';
import type { Order } from '../scheduler/orders.ts';
import type { RetireCalls, Unreachable } from '../scheduler/session.ts';

export const POLL_MS = 1_000;

/**
 * How long a chosen pod that runs and is not on the scheduler gets: to finish joining, so that it is retired
 * and not killed just as it takes its first data, or to exit after its retirement.
 */
const LINGER_MS = 10_000;

/** A call that has only just begun, as after a restart, gets this long before a deadline cuts it short. */
const FAIR_TRY_MS = 5_000;
const MIN_WAIT_MS = 100;
const MAX_WAIT_MS = 30_000;

/** What is known of the scheduler in this pass. */
export type SchedulerView =
  /** No pod had to go. */
  | { state: 'unasked' }
  /** No scheduler runs, so there is no result to lose. */
  | { state: 'absent' }
  | Unreachable
  /** The workers were listed after `calls.last` had ended. `activity` is by pod name. */
  | {
      state: 'answering';
      workers: JoinedWorkers;
      activity: ReadonlyMap<string, Activity>;
      calls: RetireCalls;
    };

/** Undefined unless the scheduler has listed a worker of this pod. */
export function activityOf({ metadata }: Pod, scheduler: SchedulerView): Activity | undefined {
  return scheduler.state === 'answering' ? scheduler.activity.get(metadata.name) : undefined;
}

/** A pod that has to go. */
export interface Victim {
  pod: Pod;
  running: boolean;
  /** The time of its stored retirement. */
  since?: string;
}

export type Step = {
  /** What needs a person, and as a clause, what needs only time. */
  problem?: Problem;
  waitingFor?: string;
  waitMs?: number;
} & ({ action: 'drop' | 'force' | 'record' | 'wait' } | { action: 'order'; order: Order });

/** What to do next about a pod that has to go, so that no result goes with it and no task starts again. */
export function stepFor(
  { pod, running, since }: Victim,
  { forceRemovalAfterSeconds = Infinity }: Pick<WorkerGroup, 'forceRemovalAfterSeconds'>,
  scheduler: SchedulerView,
  now: number,
): Step {
  const { name, uid } = pod.metadata;
  if (scheduler.state === 'absent' || isPodFinished(pod)) return { action: 'drop' };
  const answer = scheduler.state === 'answering' ? scheduler : undefined;
  const addresses = answer?.workers.addresses.get(name);
  const unmatched = (answer?.workers.unmatched ?? 0) > 0;
  if (!addresses) {
    // A kubelet reports a start a moment late, so an unmatched worker may belong to a pod with no address yet.
    const mayHaveStarted = unmatched && pod.spec.nodeName !== undefined && !pod.status?.podIP;
    if (!running && !mayHaveStarted) return { action: 'drop' };
    if (answer?.calls.last?.pods.has(uid)) return { action: 'drop' };
  }
  if (since === undefined || scheduler.state === 'unasked') return { action: 'record' };

  // The stored time is rounded down to the second.
  const chosenAt = Date.parse(since);
  const untilForce = chosenAt + 1000 + forceRemovalAfterSeconds * 1000 - now;
  const wait = (ms: number): number =>
    Math.max(Math.min(ms, untilForce > 0 ? untilForce : Infinity, MAX_WAIT_MS), MIN_WAIT_MS);
  const blockedBy = (problem: Problem, ms: number): Step =>
    untilForce > 0 ? { action: 'wait', problem, waitMs: wait(ms) } : { action: 'force' };

  if (scheduler.state === 'unreachable') {
    const { problem, retryAt = Infinity, isConnecting } = scheduler;
    // A deadline cuts short no attempt to save the results that has yet to begin.
    if (!isConnecting) return blockedBy(problem, retryAt - now);
    return {
      action: 'wait',
      waitingFor: 'the relay to the scheduler is starting',
      waitMs: wait(retryAt - now),
    };
  }
  const activity = activityOf(pod, scheduler);
  if (!addresses || !activity) {
    if (now < chosenAt + LINGER_MS) return { action: 'wait', waitMs: POLL_MS };
    return unmatched && running ? blockedBy(unidentified(name), LINGER_MS) : { action: 'drop' };
  }

  const { running: call, last } = scheduler.calls;
  const tried = last && last.endedAt >= chosenAt ? last.pods.get(uid) : undefined;
  const failure = tried && last?.refused?.has(uid) !== false ? last?.problem : undefined;
  const isHopeless = failure !== undefined || tried === 'retire' || tried === 'interrupt';
  if (untilForce <= 0 && (isHopeless || (call && now - call.startedAt >= FAIR_TRY_MS)))
    return { action: 'force' };

  const isStranded = tried === 'retire' && last?.refused?.has(uid) === true;
  const step =
    untilForce <= 0 ? (activity.hasFinished ? 'retire' : 'interrupt') : nextStep(activity, isStranded);
  const causes = {
    problem: activity.neededFor === 'actor' ? holdsActor(name) : failure,
    waitingFor: awaitedOf(name, activity),
  };
  if (!step) return { action: 'wait', ...causes, waitMs: wait(POLL_MS) };
  const checkActors = activity.closing === 'unsupported' && untilForce > 0;
  const order: Order = { step, addresses, hasFinished: activity.hasFinished, checkActors };
  // The end of a call wakes the cluster by itself.
  const pause = call ? 2 * POLL_MS : Math.max((last?.retryAt ?? now) - now, POLL_MS);
  return { action: 'order', order, ...causes, waitMs: wait(call || tried ? pause : POLL_MS) };
}

/** A worker is closed, finishes what it runs, and is retired. Undefined while there is only waiting to do. */
function nextStep(activity: Activity, isStranded: boolean): Order['step'] | undefined {
  const { neededFor, closing, hasFinished } = activity;
  // A closed worker starts no task, yet Dask gives it a part in any shuffle that begins.
  // And one whose last results nobody can take may be all that there is room for.
  if ((neededFor || isStranded) && isClosing(activity)) return 'resume';
  if (neededFor === 'shuffle') return undefined;
  if (hasFinished) return 'retire';
  // Only another try shows whether an actor is still there.
  return closing === 'none' || closing === 'some' ? 'close' : undefined;
}

/** What a pod's removal waits for, as a clause. It holds no count, so that the status stays still. */
export function awaitedOf(
  pod: string,
  { neededFor, closing, isIdle, hasFinished }: Activity,
): string | undefined {
  if (neededFor === 'shuffle')
    return `pod ${pod} is needed for a shuffle, for a task that submits others, or by a scheduler plug-in`;
  if (isIdle || hasFinished) return undefined;
  return closing === 'unsupported'
    ? `pod ${pod} has tasks, and this version of Dask cannot stop giving it more`
    : `pod ${pod} is finishing its tasks`;
}

function holdsActor(pod: string): Problem {
  return new Problem(
    'WorkerHoldsActor',
    `Pod ${pod} stays: it holds an actor, which Dask cannot move. Release the actor, or set forceRemovalAfterSeconds`,
  );
}

function unidentified(pod: string): Problem {
  return new Problem(
    'WorkerNotIdentified',
    `Pod ${pod} stays: no worker has its IP or its name, but one of the scheduler's workers matches no ` +
      'pod and may run in it. Start workers with --name=$(DASK_WORKER_NAME)',
  );
}
