import { expect, test } from '@jest/globals';
import { formatAge, formatStatus } from './status-text.ts';

const NOW = Date.parse('2026-01-10T00:00:00Z');

test.each([
  ['2026-01-09T23:58:01Z', '119s'],
  ['2026-01-09T23:58:00.000000Z', '2m'],
  ['2026-01-09T00:00:00Z', '24h'],
  ['2026-01-01T00:00:00Z', '9d'],
  ['2026-01-10T00:00:05Z', '0s'],
  [undefined, '-'],
])('the age of %s is %s', (since, age) => {
  expect(formatAge(since, NOW)).toBe(age);
});

test("a message stays on its line, and cannot steer the reader's terminal", () => {
  const object = {
    group: 'a.example',
    kind: 'Thing',
    name: 'one',
    health: 'blocked',
    reason: 'Broken',
    message: 'a\nb\u001b[2Jc',
  };
  const text = formatStatus({ managers: [], controllers: [], notReady: [object], errors: [] }, NOW);
  expect(text.split('\n').at(-1)).toBe('-           thing.a.example/one   -     blocked   Broken   a b [2Jc');
});

test('it does not call every object Ready when some could not be read', () => {
  const controllers = [{ name: 'dask', state: 'Running', objects: 1, notReady: 0, skipped: [] }];
  const status = { managers: [], controllers, notReady: [], errors: [] };
  expect(formatStatus(status)).toContain('Every object is Ready.');
  expect(formatStatus({ ...status, errors: ['forbidden'] })).not.toContain('Every object is Ready.');
});
