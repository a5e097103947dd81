import { identity, losses } from './answers.ts';

const listed = (worker: object, more = {}) =>
  identity.safeParse({
    workers: { 'tcp://a:1': { name: 'a', last_seen: 1, metrics: {}, ...worker } },
    ...more,
  }).data;

test.each<[string, object, object]>([
  ['a name made of digits', { name: 7 }, { name: '7' }],
  ['a paused worker', { status: 'paused' }, { isClosing: false }],
  [
    'each way to run a task',
    { metrics: { task_counts: { executing: 1, 'long-running': 2, resumed: 4, ready: 8 } } },
    { executing: 7 },
  ],
  [
    'the counts of old versions',
    { metrics: { executing: 2, ready: 8 } },
    { executing: 2, isClosing: undefined },
  ],
])('%s is read', (_, worker, expected) => {
  expect(listed(worker)).toMatchObject([expected]);
});

test('a list that leaves a worker out, or has a bad one, is no list', () => {
  expect([listed({}, { n_workers: 2 }), listed({ name: null }), listed({}, { workers: null })]).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
});

const set = (size: number) => ({ __Set__: true, 'as-list': Array(size).fill(['key', 1]) });
const removed = (worker: string, more = {}) => ({ action: 'remove-worker', worker, ...more });
const losing = (computed: number, scattered: number) =>
  removed('a', { 'lost-computed-tasks': set(computed), 'lost-scattered-tasks': set(scattered) });

test("losses are found among a user's own entries", () => {
  expect(losses.parse([[1, losing(0, 0)], [2, 'text'], null, [3, losing(2, 1)]])).toEqual([
    { time: 3, results: { computed: 2, scattered: 1 } },
  ]);
});

test('in old versions, a worker that no retirement followed may have lost results', () => {
  const retired = (worker: string) => ({ action: 'retire-workers', workers: { [worker]: {} } });
  const log = [
    [1, retired('b')],
    [2, removed('a')],
    [3, removed('b')],
    [4, retired('a')],
  ];
  expect(losses.parse(log)).toEqual([{ time: 3 }]);
});
