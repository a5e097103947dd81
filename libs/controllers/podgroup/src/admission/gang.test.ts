import { ago, check, decide, podsOf, type Row, started } from '../../test/group-model.ts';
import { REQUEUE_ANNOTATION } from './annotations.ts';

const verdict = 'release';
const pair = { parallelism: 2, completions: 2 };
const one = { parallelism: 1, completions: 1 };

test.each<Row>([
  [
    'a second Job is a new gang',
    'a:bb b:gg',
    { jobs: { a: pair, b: pair }, record: started('a') },
    'Queued Queued',
  ],
  [
    'also before the cache shows it',
    'a:bb b:g',
    { jobs: { a: pair }, record: started('a') },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    "while the first one's retries pass",
    'a:bfg b:gg',
    { jobs: { a: pair, b: pair }, record: started('a') },
    'Queued Queued +a2',
  ],
  [
    'the earlier of two goes first',
    'b:gg a:gg',
    { jobs: { a: pair, b: pair }, verdict },
    'Placing Released +b0 +b1',
  ],
  [
    'unless it has no quorum',
    'b:g a:gg',
    { jobs: { a: pair, b: pair }, verdict },
    'Placing Released +a0 +a1',
  ],
  [
    'two halves make no gang',
    'a:g b:g',
    { jobs: { a: pair, b: pair }, verdict },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    'small Jobs are one gang',
    'a:g b:gg',
    { minMember: 3, jobs: { a: one, b: pair }, verdict },
    'Placing Released +a0 +b0 +b1',
  ],
  [
    'a small Job joins what runs',
    'a:bb b:g',
    { jobs: { a: pair, b: one }, record: started('a') },
    'Placed Released +b0',
  ],
  [
    "an earlier Job's successes do not count",
    'a:ss b:g',
    { jobs: { a: pair, b: pair }, record: started('a'), verdict },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    'those of a Job of the same release do',
    'a:ss b:fg',
    { minMember: 3, jobs: { a: pair, b: one }, record: started('a', 'b'), verdict },
    'Placing Released +b1',
  ],
  [
    'also after their pods have been collected',
    'b:fg',
    { minMember: 3, jobs: { a: { ...pair, succeeded: 2 }, b: one }, record: started('a', 'b'), verdict },
    'Placing Released +b1',
  ],
  [
    'a Job with no pod on a node starts afresh, though a replacement is pending',
    'a:ffrg',
    { jobs: { a: pair }, record: started('a') },
    'RollingBack NotPlaced -a2',
  ],
  [
    'unless that may yet be placed',
    'a:ffug',
    { jobs: { a: pair }, record: started('a') },
    'Placed Released +a3',
  ],
  [
    'a gang of two Jobs waits for both, whatever one of them has done',
    'b:gg',
    {
      minMember: 4,
      jobs: { a: { parallelism: 2, completions: 6, succeeded: 2 }, b: pair },
      record: started('a', 'b'),
      verdict,
    },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    'and waits for that while another gang is being placed',
    'a:ffrg b:uu',
    {
      jobs: { a: pair, b: pair },
      record: {
        state: 'Placing',
        workloads: ['b'],
        started: ['a'],
        quorum: 2,
        time: ago(1),
        members: { b0: 'n', b1: 'n' },
      },
    },
    'Placing Released',
  ],
  ['but a rollout may replace pending pods', 'rg', { record: started('other') }, 'Placed Released +p1'],
  [
    'pods that exit with 0 as they are stopped have not succeeded',
    'a:ttg',
    { jobs: { a: pair }, verdict },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    'the pods of a Job that has just been suspended are about to go, and start nothing',
    'a:gg',
    { jobs: { a: { ...pair, suspend: true } }, verdict },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    "a mended Job does not inherit another's backoff",
    'b:gg',
    { jobs: { b: pair }, record: { state: 'BackingOff', workloads: ['a'], notBefore: ago(-99) }, verdict },
    'Placing Released +b0 +b1',
  ],
  [
    'a second pair of small Jobs is a new gang',
    'a:b b:b c:g',
    { jobs: { a: one, b: one, c: one, d: one }, record: started('a', 'b') },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    'and keeps no retry of the first pair waiting',
    'a:b b:fg c:g d:g',
    { jobs: { a: one, b: one, c: one, d: one }, record: started('a', 'b') },
    'Queued Queued +b1',
  ],
  [
    'a quorum of other pods beside a Job is a new gang',
    'a:bb gg',
    { jobs: { a: pair }, record: started('a') },
    'Queued Queued',
  ],
  [
    "a launcher's retry counts the workers that have succeeded",
    'ss a:fg',
    { minMember: 3, jobs: { a: one }, record: started('a', 'other'), verdict },
    'Placing Released +a1',
  ],
  [
    'and workers that are made again count the launcher',
    'a:s gg',
    { minMember: 3, jobs: { a: one }, record: started('a', 'other'), verdict },
    'Placing Released +p0 +p1',
  ],
  [
    'but not those of the next run',
    'a:s gg',
    { minMember: 3, jobs: { b: one }, record: started('a', 'other'), verdict },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    'workers that outlive their launcher keep their quorum',
    'a:s bb',
    {
      minMember: 3,
      jobs: { a: one },
      annotations: { [REQUEUE_ANNOTATION]: 'true' },
      record: { ...started('a', 'other'), belowQuorumTime: ago(99) },
    },
    'Placed Released',
  ],
])('%s', check);

test.each([
  ['the last two of six', 'a:ssssgg', { parallelism: 4, completions: 6 }, 2],
  ['a whole second wave', 'a:ssssgggg', { parallelism: 4, completions: 12 }, 4],
  ['the last retry', 'a:sssfg', { parallelism: 4, completions: 4 }, 1],
  [
    'a retry beside indexes that have failed for good',
    'a:sfffg',
    { parallelism: 4, completions: 4, failedIndexes: '1-2' },
    1,
  ],
  ['a retry after the parallelism was lowered', 'a:ssssg', { parallelism: 1, completions: 12 }, 1],
])('%s needs as many nodes as are due', (_, pods, a, required) => {
  expect(decide(pods, { minMember: 4, jobs: { a } }).candidate?.required).toBe(required);
});

test('successes of pods with no controller count until a quorum has succeeded', () => {
  expect(['SG', 'SSG'].map((pods) => decide(pods).candidate?.required)).toEqual([1, undefined]);
});

test('a run is remembered while one of its Jobs is between pods', () => {
  const given = { minMember: 3, jobs: { a: { ...pair, succeeded: 2 }, b: one } };
  const { record } = decide('', { ...given, record: started('a', 'b') });
  expect(decide('b:g', { ...given, record }).candidate?.required).toBe(1);
});

test("a Job's last retry does not need the minResources of the whole gang", () => {
  const given = { minResources: { gpu: '2' }, jobs: { a: pair } };
  expect(['a:gg', 'a:sfg'].map((pods) => decide(pods, given).candidate?.minResources)).toEqual([
    { gpu: 2 },
    {},
  ]);
});

test('the first pod of no Job waits beside a Job that runs, until it is clear that no more come', () => {
  const given = { jobs: { a: pair }, record: started('a') };
  const pods = podsOf('a:bb g');
  pods[2]!.metadata.creationTimestamp = ago(1);
  const { summary, record, requeueAfterMs } = decide(pods, given);
  expect([summary, requeueAfterMs]).toEqual(['Placed Released', 4_000]);
  expect(decide('a:bb gg', { ...given, record }).summary).toBe('Queued Queued');
  expect(decide('a:bb g', { ...given, record }).summary).toBe('Placed Released +p0');
});

test('so does the first of a second pair of small Jobs', () => {
  const pods = podsOf('a:b b:b c:g');
  pods[2]!.metadata.creationTimestamp = ago(1);
  const { summary, record } = decide(pods, { jobs: { a: one, b: one, c: one }, record: started('a', 'b') });
  expect([summary, record?.started]).toEqual(['Placed Released', ['a', 'b']]);
});

test('Jobs that arrive in the same second go by name, and not by uid', () => {
  const pods = podsOf('a:gg b:gg');
  for (const { metadata } of pods)
    Object.assign(metadata, { creationTimestamp: ago(9), name: metadata.name.replace('a', 'z') });
  expect(decide(pods, { jobs: { a: pair, b: pair } }).candidate?.gang).toBe('b');
});
