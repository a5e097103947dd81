import fc from 'fast-check';
import { identity, parseJson, retiredWorkers, workerList } from './answers.ts';

const OLD = { in_memory: 0, executing: 0, ready: 0, in_flight: 0 };

test.each([
  [{ managed_bytes: 0, task_counts: {} }, true],
  [{ managed_bytes: 0, task_counts: { error: 2, released: 1, memory: 0 } }, true],
  [{ managed_bytes: 0, task_counts: { memory: 1 } }, false],
  [{ managed_bytes: 0, task_counts: { 'long-running': 1 } }, false],
  [{ managed_bytes: 28, task_counts: {} }, false],
  [OLD, true],
  [{ ...OLD, in_memory: 1 }, false],
  [{ ...OLD, executing: 1 }, false],
  [{ ...OLD, task_counts: { memory: 1 } }, false],
  [{}, false],
  [undefined, false],
])('whether the metrics %j show an empty worker', (metrics, empty) => {
  const workers = { 'tcp://a': { name: 7, last_seen: 5, metrics } };
  expect(identity.parse({ workers })).toEqual([
    { name: '7', address: 'tcp://a', emptyAt: empty ? 5 : undefined },
  ]);
});

test('a list that leaves workers out is refused', () => {
  expect(identity.safeParse({ n_workers: 2, workers: { 'tcp://a': { name: 'a' } } }).success).toBe(false);
});

test("Python's NaN and Infinity are read as null, and text that holds those words stays", () => {
  expect(parseJson('{"NaN \\" NaN": [NaN, -Infinity, Infinity]}')).toEqual({
    'NaN " NaN': [null, null, null],
  });
  expect(parseJson('<html>')).toBeUndefined();
});

test('any JSON beside a NaN is read unchanged', () => {
  const words = fc.string({ unit: fc.constantFrom('NaN', '-Infinity', '"', '\\', ' ') });
  const property = fc.property(fc.oneof(fc.jsonValue(), fc.dictionary(words, words)), (value) => {
    const text = JSON.stringify(value);
    expect(parseJson(`[${text}, NaN, ${text}]`)).toEqual(JSON.parse(`[${text}, null, ${text}]`));
  });
  fc.assert(property, { seed: 1 });
});

test('an answer with more than a million values is not parsed', () => {
  const listOf = (length) => `[${'0,'.repeat(length - 1)}0]`;
  expect(parseJson(listOf(1_000_000))).toHaveLength(1_000_000);
  expect(parseJson(listOf(1_000_001))).toBeUndefined();
});

test('a list of rubbish costs one complaint, and a list that is too long is refused', () => {
  const rubbish = Array(1000).fill(7);
  const byAddress = Object.fromEntries(rubbish.entries());
  expect(workerList.safeParse({ workers: rubbish }).error?.issues).toHaveLength(1);
  expect(identity.safeParse({ workers: byAddress }).error?.issues).toHaveLength(1);
  expect(retiredWorkers.safeParse(byAddress).error?.issues).toHaveLength(1);
  const workers = Array(100_001).fill({ name: 'a', address: 'tcp://a' });
  expect(workerList.safeParse({ workers }).success).toBe(false);
});
