import {
  ApiError,
  isAlreadyExists,
  keyOf,
  Pods,
  resourceName,
  type Write,
  type WriteOutcome,
} from '@tutti/kube';
import { backoffMs } from '../backoff.ts';
import { isCustomKind } from '../kinds/custom-kind.ts';
import { problemOf } from '../objects/problem.ts';
import type { WorkItem } from './work-queue.ts';

const FIRST_BACKOFF_MS = 5;
/** No watch tells of a raised quota or a freed name, so a problem is looked at again sooner. */
const MAX_BACKOFF_MS = { problem: 30_000, error: 1_000_000 };
/** A timer may fire this much before its time. */
const TIMER_SLACK_MS = 2;

interface Refusal {
  name: string;
  error: ApiError;
}

/** A problem is for the user to mend. An error is anything else, such as an outage or a conflict. */
export type FailureCause = keyof typeof MAX_BACKOFF_MS;

interface Failure {
  counts: Record<FailureCause, number>;
  retryAt: number;
  attempt: Attempt;
}

/** The writes of one reconcile, as far as they bear on its retry. */
export class Attempt {
  readonly refusals: Map<string, Refusal>;
  /** Each write that went through, with the version that it left. */
  readonly accepted = new Set<string>();

  constructor(
    readonly key: string,
    /** For a poll during a backoff: the refusals that still stand. */
    readonly standing?: ReadonlyMap<string, Refusal>,
  ) {
    this.refusals = new Map(standing);
  }

  /** Answers a write that is backing off with its last refusal, so that polls go on without repeating it. */
  admit(write: Write): void {
    const refusal = this.standing?.get(targetOf(write));
    if (!refusal) return;
    const { code, status, message } = refusal.error;
    throw new ApiError(code, { ...status, message: message.replaceAll(refusal.name, write.key.name) });
  }

  record(outcome: WriteOutcome): void {
    if ('error' in outcome) {
      const { error, key } = outcome;
      // An outage or a stale cache may be over by the next poll.
      if (error instanceof ApiError && !isAlreadyExists(error) && problemOf(error, 'write'))
        this.refusals.set(targetOf(outcome), { name: key.name, error });
    } else if (!this.mayBeStatus(outcome)) {
      const version = 'stored' in outcome ? outcome.stored.metadata.resourceVersion : outcome.deletedUid;
      this.accepted.add(`${targetOf(outcome)} ${version ?? ''}`);
    }
  }

  /** Reporting a failure is no progress. */
  private mayBeStatus({ resource, subresource, key }: Write): boolean {
    return (
      subresource === 'status' ||
      (isCustomKind(resource) && !resource.statusSubresource && keyOf(key) === this.key)
    );
  }
}

/** The retry policy: a backoff for each key, which doubles with each failure and starts anew on progress. */
export class Retries {
  private readonly failures = new Map<string, Failure>();

  begin({ key, delayed }: WorkItem): Attempt {
    const failure = this.failures.get(key);
    const isEarly = failure && delayed && performance.now() < failure.retryAt - TIMER_SLACK_MS;
    return new Attempt(key, isEarly ? failure.attempt.refusals : undefined);
  }

  /** Returns how long to wait before the retry. */
  failed(attempt: Attempt, cause: FailureCause): number {
    const now = performance.now();
    const last = this.failures.get(attempt.key);
    // A write that changes nothing leaves the same version each time.
    const progressed = [...attempt.accepted].some((write) => !last?.attempt.accepted.has(write));
    const failure = last && !progressed ? last : { counts: { problem: 0, error: 0 }, retryAt: now, attempt };
    const isPoll = failure === last && attempt.standing !== undefined;
    failure.attempt = attempt;
    this.failures.set(attempt.key, failure);
    // One outage must not cost an object that has long been blocked a long wait, with none of its polls.
    if (cause === 'problem') failure.counts.error = 0;
    if (cause === 'problem' && isPoll) return Math.max(failure.retryAt - now, 1);
    const waitMs = backoffMs(++failure.counts[cause], FIRST_BACKOFF_MS, MAX_BACKOFF_MS[cause]);
    if (!isPoll) failure.retryAt = now + waitMs;
    return waitMs;
  }

  forget(key: string): void {
    this.failures.delete(key);
  }
}

/** Each try at making a pod has another random name, so those are told apart by their owner. */
function targetOf({ verb, resource, subresource, key }: Write): string {
  const owner = verb === 'create' && resource === Pods ? key.ownerReferences?.[0]?.uid : undefined;
  return [verb, resourceName(resource), subresource, owner ?? keyOf(key)].join(' ');
}
