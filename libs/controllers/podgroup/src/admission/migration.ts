// Reads the record of release 0.1.0, which has no state and names no members.
import type { Pod } from '@tutti/kube';
import { quorumOf } from '../phase.ts';
import { requeueOf } from './annotations.ts';
import { type GroupState, liveOf, workloadOf } from './gang.ts';
import { isGated } from './gate.ts';
import { type AdmissionRecord, unplanned } from './record.ts';

export function migrate(state: GroupState): AdmissionRecord | undefined {
  const { group, record } = state;
  const { witness, placed, time, timeoutTime, ...backoff } = record;
  if (record.state || !(time ?? timeoutTime)) return undefined;
  const live = liveOf(state);
  const workloads = [...new Set(live.map(workloadOf))].sort();
  const quorum = quorumOf(group);
  if (timeoutTime) {
    const isEarlier = (pod: Pod): boolean =>
      !isGated(pod) && Date.parse(pod.metadata.creationTimestamp) < Date.parse(timeoutTime);
    const members = unplanned(live.filter(isEarlier));
    return {
      ...backoff,
      state: 'RollingBack',
      workloads,
      quorum,
      members,
      timeoutTime,
      cause: 'not placed in time',
    };
  }
  if (live.every(isGated) && !live.some(({ metadata }) => metadata.uid === witness)) return { state: 'Idle' };
  if (placed) return { state: 'Placed', time, workloads, started: workloads };
  // An upgrade restarts no workload: what that release let go is rolled back only if its user asked for it.
  const members = unplanned(requeueOf([group, ...live]) ? live : live.filter(isGated));
  return { ...backoff, state: 'Placing', time, workloads, quorum, members };
}
