// What is remembered of each waiting gang, though a group's record speaks of one gang at a time.
import { hasEnded } from '../jobs.ts';
import { type Gang, gangsOf, type GroupState } from './gang.ts';
import type { AdmissionRecord, History } from './record.ts';
import { MAX_WAIT_MS } from './timeout.ts';

/** Keeps the status small. A gang that is dropped starts its backoff afresh. */
const MAX_SET_ASIDE = 32;

type Named = Pick<AdmissionRecord, 'workloads'>;

function overlap({ workloads = [] }: Named, other: Named): boolean {
  return workloads.some((workload) => other.workloads?.includes(workload));
}

/** Whether the record speaks of this gang. */
export function isRecorded({ record }: GroupState, gang: Gang): boolean {
  return overlap(record, gang);
}

export function historyOf({ record }: GroupState, gang: Named): History {
  const { workloads, arrivalTime, requeues, cause, timeoutTime, notBefore } =
    [record, ...(record.setAside ?? [])].find((each) => overlap(each, gang)) ?? {};
  return { workloads, arrivalTime, requeues, cause, timeoutTime, notBefore };
}

export function wasRolledBack(state: GroupState, gang: Gang): boolean {
  return historyOf(state, gang).cause !== undefined;
}

/** Undefined once it has passed. */
export function backoffLeftMs({ notBefore }: History, now: number): number | undefined {
  const leftMs = Date.parse(notBefore ?? '') - now;
  return leftMs > 0 ? Math.min(leftMs, MAX_WAIT_MS) : undefined;
}

/** The gangs that were rolled back and have yet to start, other than the one that the `next` record speaks of. */
export function setAsideOf(state: GroupState, next: AdmissionRecord): History[] | undefined {
  const { record, groupJobs } = state;
  const { started, unstarted } = gangsOf(state);
  // A Job may have yet to make its pods again.
  const toCome = [
    ...unstarted,
    { workloads: groupJobs.flatMap((job) => (hasEnded(job) ? [] : job.metadata.uid)) },
  ];
  const histories = [historyOf(state, record), ...(record.setAside ?? [])].filter(
    (history) =>
      history.cause !== undefined &&
      toCome.some((gang) => overlap(history, gang)) &&
      ![next, ...started].some((gang) => overlap(history, gang)),
  );
  return histories.length > 0 ? histories.slice(0, MAX_SET_ASIDE) : undefined;
}
