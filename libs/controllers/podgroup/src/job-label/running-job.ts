// Suspending a Job deletes its pods. This decides whether a Job that was not prepared in time can afford that.
import type { Job, Pod } from '@tutti/kube';
import { hasFinalizer, isPodLive } from '@tutti/runtime';
import { JOB_TRACKING } from '../admission/delete-members.ts';
import { isUnschedulable } from '../admission/gang.ts';
import { hasSucceeded, podsDueOf } from '../jobs.ts';
import { isInState, templateAsksForGang } from './labels.ts';

/** How long after the last pod was made the scheduler may take to place the rest. */
const PLACING_MS = 10_000;
/** A pod that was made this long after the first is a replacement, in a Job that may well have run whole. */
const FIRST_WAVE_MS = 60_000;

export type Judgement =
  /** `placed` is how many pods give their node back, if any of them has started. */
  { verdict: 'suspend'; placed?: number } | { verdict: 'wait' } | { verdict: 'leave'; because: string };

export function judgeRunningJob(job: Job, pods: readonly Pod[], now: number): Judgement {
  const live = pods.filter(isPodLive);
  // Its next pods are refused until it is a gang, and it has none to lose.
  const hasPodsDue = podsDueOf(job, pods.filter(hasSucceeded).length) > 0;
  if (templateAsksForGang(job) && live.length === 0 && hasPodsDue) return { verdict: 'suspend' };

  // A gang that another controller has stopped and resumed starts over anyway, whatever had finished before.
  const { succeeded, failed } = job.status ?? {};
  // A pod that is being deleted has its Job's finalizer only if it will count.
  const isUncounted = (pod: Pod): boolean => !isPodLive(pod) && hasFinalizer(pod, JOB_TRACKING);
  const hasResults = succeeded || failed || pods.some((pod) => isUncounted(pod) || hasSucceeded(pod));
  if (hasResults && !isInState(job, 'prepared', 'resuming', 'reverted'))
    return { verdict: 'leave', because: 'some of its pods have already finished' };

  const placed = live.filter(({ spec }) => spec.nodeName);
  if (placed.length === 0) return { verdict: 'suspend' };
  if (placed.length >= podsDueOf(job, 0)) return { verdict: 'leave', because: 'it already runs whole' };
  if (!placed.some(hasStarted)) return { verdict: 'suspend' };

  const times = live.map(({ metadata }) => Date.parse(metadata.creationTimestamp)).sort((a, b) => a - b);
  const [first = now, last = now] = [times[0], times.at(-1)];
  if (last - first > FIRST_WAVE_MS) return { verdict: 'leave', because: 'it has been running for a while' };

  // Half placed, it holds nodes that it cannot use, and is rolled back like any gang in that state.
  // The Job controller has tried to make all pods before it sets the start time, so one that is missing was refused.
  const isStuck = live.length < podsDueOf(job, 0) || live.some(isUnschedulable) || now - last > PLACING_MS;
  return isStuck ? { verdict: 'suspend', placed: placed.length } : { verdict: 'wait' };
}

function hasStarted({ status }: Pod): boolean {
  const containers = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
  return containers.some(
    ({ state, restartCount }) => restartCount > 0 || state?.running || state?.terminated,
  );
}
