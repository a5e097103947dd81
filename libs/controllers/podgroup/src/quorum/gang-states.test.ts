import type { Job, Pod } from '@tutti/kube';
import type { GroupState } from '../admission/gang.ts';
import { GATE } from '../admission/gate.ts';
import type { AdmissionRecord } from '../admission/record.ts';
import { gangStatesOf } from './gang-states.ts';
import { obstacleOf } from './obstacles.ts';

type Pods = 'none' | 'held' | 'running' | 'succeeded';

/** For each gang of a group of 4 whose Jobs have 2 pods each: its Jobs, what it lacks, and its obstacle. */
function gangsWith(podsByJob: Record<string, Pods>, record: AdmissionRecord): string[] {
  const names = Object.keys(podsByJob);
  const jobs = names.map((name) => ({
    metadata: { name, uid: name },
    spec: { parallelism: 2, completions: 2, template: {} },
    status: { conditions: podsByJob[name] === 'succeeded' ? [{ type: 'Complete', status: 'True' }] : [] },
  })) as unknown as Job[];
  const pods = Object.entries(podsByJob).flatMap(([name, state]) =>
    (state === 'none' ? [] : [0, 1]).map((index) => ({
      metadata: {
        name: `${name}-${index}`,
        ownerReferences: [{ apiVersion: 'batch/v1', kind: 'Job', name, uid: name, controller: true }],
      },
      spec: state === 'held' ? { schedulingGates: [{ name: GATE }] } : { nodeName: 'node' },
      status: { phase: state === 'succeeded' ? 'Succeeded' : 'Pending' },
    })),
  ) as unknown as Pod[];
  const state: GroupState = {
    id: 'g',
    group: { metadata: { name: 'g' }, spec: { minMember: 4 } } as GroupState['group'],
    record,
    pods,
    jobs: { get: ({ name }) => jobs[names.indexOf(name)] },
    groupJobs: jobs,
  };
  const known = { workloads: [], refusals: new Map(), templates: new Map(), samples: new Map() };
  const unended = jobs.filter(({ metadata }) => podsByJob[metadata.name] !== 'succeeded');
  return gangStatesOf(state, unended, known).map(
    (gang) =>
      `${gang.jobs.map(({ metadata }) => metadata.name).join('')} ${gang.missing} ${obstacleOf(gang)?.reason ?? 'ok'}`,
  );
}

test('a small Job without pods belongs to the next run, and not to the one that has started', () => {
  const pods = { a: 'running', b: 'running', c: 'held', d: 'none' } as const;
  expect(gangsWith(pods, { started: ['a', 'b'] })).toEqual(['ab 0 ok', 'cd 2 ok']);
});

test('a Job between two tries needs no pods of a sibling that has finished', () => {
  expect(gangsWith({ a: 'succeeded', b: 'none' }, { workloads: ['a', 'b'] })).toEqual(['b 2 ok']);
});

test('a new Job gains nothing from an earlier run', () => {
  expect(gangsWith({ a: 'succeeded', c: 'none' }, { workloads: ['a', 'b'] })).toEqual(['c 4 TooFewReplicas']);
});
