import type { Pod } from '@tutti/kube';
import { isPodFinished, Problem } from '@tutti/runtime';
import type { WorkerGroup } from '../model.ts';
import type { JoinedWorkers } from '../scheduler/joined-workers.ts';
import type { Contents, RetireCalls } from '../scheduler/session.ts';

export const POLL_MS = 1_000;

/**
 * How long a chosen pod that runs and is not on the scheduler gets: to finish joining, so that it is retired
 * and not killed just as it takes its first data, or to exit after its retirement.
 */
const LINGER_MS = 10_000;

/** A call that has only just begun, as after a restart, gets this long before a deadline cuts it short. */
const FAIR_TRY_MS = 5_000;
const OCCUPIED_POLL_MS = 5_000;
const MIN_WAIT_MS = 100;
const MAX_WAIT_MS = 30_000;

/** What is known of the scheduler in this pass. */
export type SchedulerView =
  /** No pod had to go. */
  | { state: 'unasked' }
  /** No scheduler runs, so there is no result to lose. */
  | { state: 'absent' }
  | { state: 'unreachable'; problem: Problem; retryAt?: number }
  /** The list of workers was read after `calls.last` had ended. With `contents`, it can retire nobody. */
  | {
      state: 'answering';
      workers: JoinedWorkers;
      calls: RetireCalls;
      contents?: ReadonlyMap<string, Contents>;
    };

/** What the fullest of a pod's workers holds. Undefined unless that is all there is to go by. */
export function contentsOf({ metadata }: Pod, scheduler: SchedulerView): Contents | undefined {
  if (scheduler.state !== 'answering' || !scheduler.contents) return undefined;
  const all = scheduler.workers.addresses.get(metadata.name)?.map((each) => scheduler.contents?.get(each));
  return (['occupied', 'seemingly-empty', 'empty'] as const).find((contents) => all?.includes(contents));
}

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

  if (scheduler.state === 'unreachable')
    return blockedBy(scheduler.problem, (scheduler.retryAt ?? Infinity) - now);
  if (!addresses) {
    if (now < chosenAt + LINGER_MS) return { action: 'wait', waitMs: POLL_MS };
    return unmatched && running ? blockedBy(unidentified(name), LINGER_MS) : { action: 'drop' };
  }

  const contents = contentsOf(pod, scheduler);
  if (contents === 'empty') return { action: 'drop' };
  if (contents === 'occupied') return blockedBy(occupied(name), OCCUPIED_POLL_MS);
  // A worker that has stopped sending heartbeats must not outlast the deadline.
  if (contents) return untilForce > -FAIR_TRY_MS ? { action: 'wait', waitMs: POLL_MS } : { action: 'force' };

  const { running: call, last } = scheduler.calls;
  const tried = last?.pods.has(uid) && last.endedAt >= chosenAt ? last : undefined;
  if (untilForce <= 0 && (tried || (call && now - call.startedAt >= FAIR_TRY_MS))) return { action: 'force' };
  // The end of a call wakes the cluster by itself.
  const pause = call ? 2 * POLL_MS : Math.max((last?.retryAt ?? now) - now, POLL_MS);
  return {
    action: 'retire',
    addresses,
    problem: tried?.problem,
    waitMs: wait(call || tried ? pause : POLL_MS),
  };
}

function occupied(pod: string): Problem {
  return new Problem(
    'WorkersHoldData',
    `Pod ${pod} stays: it has results or tasks, and the scheduler has no HTTP API with which to move them. ` +
      'Release them, or set forceRemovalAfterSeconds',
  );
}

function unidentified(pod: string): Problem {
  return new Problem(
    'WorkerNotIdentified',
    `Pod ${pod} stays: no worker has its IP or its name, but one of the scheduler's workers matches no ` +
      'pod and may run in it. Start workers with --name=$(DASK_WORKER_NAME)',
  );
}
