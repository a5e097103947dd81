import type { Pod } from '@tutti/kube';
import { isPodFinished, Problem } from '@tutti/runtime';
import type { WorkerGroup } from './model.ts';
import type { Roster } from './roster.ts';
import type { RetireCalls } from './scheduler-session.ts';

export const POLL_MS = 1_000;

/**
 * How long a chosen pod that runs and is not on the scheduler gets: to finish joining, so that it is retired
 * and not killed just as it takes its first data, or to exit after its retirement.
 */
export const LINGER_MS = 10_000;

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
  | { state: 'silent'; problem: Problem; retryAt?: number }
  /** The roster was read after `calls.last` had ended. */
  | { state: 'answering'; roster: Roster; calls: RetireCalls };

/** A pod that has to go. */
export interface Victim {
  pod: Pod;
  running: boolean;
  /** The time of its stored retirement. */
  since?: string;
}

export type Step = { problem?: Problem; waitMs?: number } & (
  { action: 'drop' | 'force' | 'record' | 'wait' } | { action: 'retire'; addresses: readonly string[] }
);

/** What to do next about a pod that has to go, so that no result goes with it. */
export function stepFor(
  { pod, running, since }: Victim,
  { forceRemovalAfterSeconds = Infinity }: Pick<WorkerGroup, 'forceRemovalAfterSeconds'>,
  scheduler: SchedulerView,
  now: number,
): Step {
  const { name } = pod.metadata;
  if (scheduler.state === 'absent' || isPodFinished(pod)) return { action: 'drop' };
  const answer = scheduler.state === 'answering' ? scheduler : undefined;
  const addresses = answer?.roster.addresses.get(name);
  const strangers = (answer?.roster.strangers ?? 0) > 0;
  if (!addresses) {
    // A kubelet reports a start a moment late, so a stranger may be the worker of a pod with no address yet.
    const mayHaveStarted = strangers && pod.spec.nodeName !== undefined && !pod.status?.podIP;
    if (!running && !mayHaveStarted) return { action: 'drop' };
    if (answer?.calls.last?.pods.has(name)) return { action: 'drop' };
  }
  if (since === undefined || scheduler.state === 'unasked') return { action: 'record' };

  // The stored time is rounded down to the second.
  const chosenAt = Date.parse(since);
  const untilForce = chosenAt + 1000 + forceRemovalAfterSeconds * 1000 - now;
  const wait = (ms: number): number =>
    Math.max(Math.min(ms, untilForce > 0 ? untilForce : Infinity, MAX_WAIT_MS), MIN_WAIT_MS);
  const blockedBy = (problem: Problem, ms: number): Step =>
    untilForce > 0 ? { action: 'wait', problem, waitMs: wait(ms) } : { action: 'force' };

  if (scheduler.state === 'silent')
    return blockedBy(scheduler.problem, (scheduler.retryAt ?? Infinity) - now);
  if (!addresses) {
    if (now < chosenAt + LINGER_MS) return { action: 'wait', waitMs: POLL_MS };
    return strangers && running ? blockedBy(unidentified(name), LINGER_MS) : { action: 'drop' };
  }

  const { running: call, last } = scheduler.calls;
  const tried = last?.pods.has(name) && last.endedAt >= chosenAt ? last : undefined;
  if (untilForce <= 0 && (tried || (call && now - call.startedAt >= FAIR_TRY_MS))) return { action: 'force' };
  // A call is looked after soon at first, because most end at once.
  const pause = call ? Math.min(now - call.startedAt, 2 * POLL_MS) : (last?.retryAt ?? now) - now;
  return {
    action: 'retire',
    addresses,
    problem: tried?.problem,
    waitMs: wait(call || tried ? pause : Math.min(pause, POLL_MS)),
  };
}

function unidentified(pod: string): Problem {
  return new Problem(
    'WorkerNotIdentified',
    `Pod ${pod} stays: no worker has its IP or its name, but one of the scheduler's workers matches no ` +
      'pod and may run in it. Start workers with --name=$(DASK_WORKER_NAME)',
  );
}
