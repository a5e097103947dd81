// A group's state for tests of the pure state machine.
import { formatTime, type Job, type Pod } from '@tutti/kube';
import { candidatesOf } from '../src/admission/candidate.ts';
import { JOB_TRACKING } from '../src/admission/delete-members.ts';
import { GATE } from '../src/admission/gate.ts';
import type { AdmissionRecord } from '../src/admission/record.ts';
import { nextStep, presentState } from '../src/admission/states.ts';
import type { PodGroup } from '../src/kinds.ts';
import type { Verdict } from '../src/queue/verdict.ts';

export const NOW = Date.parse('2030-01-01T00:00:00Z');
export const ago = (seconds: number): string => formatTime(new Date(NOW - seconds * 1000));

/**
 * A letter for each pod: gated, also gated by another (x), unbound, refused by the scheduler (r), bound, succeeded, failed, stopped with 0 (t), or marked as a victim (v).
 * In upper case it has no controller. Words are separated by spaces, and `a:gg` gives the pods to Job `a`.
 * A pod's uid is its Job's name, or `p`, and its place in the word.
 */
export function podsOf(text: string): Pod[] {
  return text.split(' ').flatMap((word, age) => {
    const [job, letters = ''] = word.includes(':') ? word.split(':') : [undefined, word];
    return [...letters].map((letter, index) => {
      const state = letter.toLowerCase();
      const owner = job
        ? { apiVersion: 'batch/v1', kind: 'Job', name: job, uid: job }
        : { apiVersion: 'apps/v1', kind: 'ReplicaSet', name: 'set', uid: 'set' };
      const uid = `${job ?? 'p'}${index}`;
      const mark = { type: 'DisruptionTarget', status: 'True', reason: 'PreemptionByScheduler' };
      const refusal = { type: 'PodScheduled', status: 'False', reason: 'Unschedulable' };
      return {
        metadata: {
          name: uid,
          uid,
          creationTimestamp: ago(999 - age),
          deletionTimestamp: state === 't' ? ago(0) : undefined,
          finalizers: job ? [JOB_TRACKING] : [],
          ownerReferences: state === letter ? [{ ...owner, controller: true }] : [],
        },
        spec: {
          containers: [],
          schedulingGates: { g: [{ name: GATE }], x: [{ name: GATE }, { name: 'a.io/quota' }] }[state],
          nodeName: 'bsftv'.includes(state) ? 'n' : undefined,
        },
        status: {
          phase: { f: 'Failed', s: 'Succeeded', t: 'Succeeded' }[state] ?? 'Pending',
          conditions: { v: [{ ...mark, lastTransitionTime: ago(20) }], r: [refusal] }[state] ?? [],
        },
      } as unknown as Pod;
    });
  });
}

export interface Given {
  minMember?: number;
  minResources?: Record<string, string>;
  timeout?: number;
  annotations?: Record<string, string>;
  record?: AdmissionRecord;
  /** By name. */
  jobs?: Record<
    string,
    {
      parallelism: number;
      completions?: number;
      suspend?: boolean;
      failedIndexes?: string;
      succeeded?: number;
    }
  >;
  /** `release` plans every member on node `n`. */
  verdict?: Verdict | 'release';
  /** The place among the group's candidates of the one that the verdict is on. */
  turn?: number;
  checksRoom?: boolean;
  leadingFor?: number;
}

export function decide(pods: string | Pod[], given: Given = {}) {
  const {
    minMember = 2,
    minResources,
    timeout,
    annotations,
    record = {},
    jobs = {},
    checksRoom = true,
    leadingFor = 999,
  } = given;
  const groupJobs = Object.entries(jobs).map(
    ([uid, { failedIndexes, succeeded, ...spec }]) =>
      ({ metadata: { uid }, spec, status: { failedIndexes, succeeded } }) as Job,
  );
  const state = presentState({
    id: 'g',
    group: {
      metadata: { name: 'g', annotations },
      spec: { minMember, minResources, scheduleTimeoutSeconds: timeout },
    } as PodGroup,
    record,
    pods: typeof pods === 'string' ? podsOf(pods) : [...pods],
    jobs: { get: ({ name }) => groupJobs.find(({ metadata }) => metadata.uid === name) },
    groupJobs,
  });
  const candidate = candidatesOf(state, NOW)[given.turn ?? 0];
  const nodes = new Map(candidate?.members.map(({ metadata }) => [metadata.uid, 'n']));
  const verdict = given.verdict === 'release' ? { step: given.verdict, nodes, unjudged: [] } : given.verdict;
  const step = nextStep(state, {
    turn: candidate && { candidate, verdict },
    checksRoom,
    now: NOW,
    leadingSince: NOW - leadingFor * 1000,
  });
  const names = (sign: string, chosen: Pod[] = []) => chosen.map(({ metadata }) => sign + metadata.name);
  /** The state, the condition's reason, and each pod that is released (+) or deleted (-). */
  const summary = [
    step.record?.state ?? 'none',
    step.condition?.reason ?? 'none',
    ...names('+', step.release),
    ...names('-', step.remove),
  ].join(' ');
  return { ...step, state, candidate, summary };
}

export type Row = [title: string, pods: string, given: Given, expected: string];
export const check = (_title: string, pods: string, given: Given, expected: string) =>
  expect(decide(pods, given).summary).toBe(expected);

export const started = (...workloads: string[]): AdmissionRecord => ({
  state: 'Placed',
  workloads,
  started: workloads,
});
