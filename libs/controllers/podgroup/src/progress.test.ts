import type { Job } from '@tutti/kube';
import { ago, NOW, podsOf } from '../test/group-model.ts';
import { CURRENT } from './apis.ts';
import { memberOf } from './members.ts';
import { progressOf } from './progress.ts';
import { assess } from './status.ts';

function job(uid: string, age: number, succeeded: number, end?: string, spec: object = {}): Job {
  return {
    metadata: { uid, creationTimestamp: ago(age) },
    spec: { parallelism: 2, completions: 2, ...spec },
    status: {
      succeeded,
      conditions: end && [{ type: end, status: 'True', lastTransitionTime: ago(age - 5) }],
    },
  } as unknown as Job;
}

function statusOf(text: string, jobs: Job[], restartPolicy = 'Never') {
  const pods = podsOf(text).map((pod) => ({ ...pod, spec: { ...pod.spec, restartPolicy } }));
  const members = pods.flatMap((pod) => memberOf(CURRENT, pod) ?? []);
  return assess(CURRENT, { spec: { minMember: 2 } }, members, new Date(NOW), progressOf(2, jobs, pods))
    .fields;
}

const done = job('a', 99, 2, 'Complete');
const single = { parallelism: 1, completions: 1 };

test.each([
  ['successes whose pods were removed', 'a:fs', [done], 'Finished'],
  [
    'a Job that is paused',
    'a:ss',
    [job('a', 9, 2, undefined, { parallelism: 0, completions: 4 })],
    'Pending',
  ],
  ['a second Job that fails', 'a:ss b:ff', [done, job('b', 9, 0, 'Failed')], 'Failed'],
  ['one that succeeds', 'a:ff b:ss', [job('a', 99, 0, 'Failed'), job('b', 9, 2, 'Complete')], 'Finished'],
  [
    'a Job that failed after such successes',
    'a:ff',
    [job('a', 9, 2, 'Failed', { completions: 6 })],
    'Failed',
  ],
  ['pods of no Job that fail after a Job', 'ff', [job('a', 9999, 2, 'Complete')], 'Failed'],
  [
    'small Jobs that ran side by side',
    'a:s b:f c:s',
    [
      job('a', 9, 1, 'Complete', single),
      job('b', 8, 0, 'Failed', single),
      job('c', 7, 1, 'Complete', single),
    ],
    'Finished',
  ],
  ['a small Job after a gang', 'a:ss b:s', [done, job('b', 9, 1, 'Complete', single)], 'Finished'],
])('a group with %s (%s)', (_, pods, jobs, phase) => {
  expect(statusOf(pods, jobs).phase).toBe(phase);
});

test("pods that a node's shutdown has stopped finish no group, though they are counted", () => {
  expect(statusOf('ss', [], 'Always')).toMatchObject({ phase: 'Pending', succeeded: 2 });
});
