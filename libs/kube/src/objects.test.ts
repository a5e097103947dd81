import { expect, test } from '@jest/globals';
import { Nodes, Pods } from './builtin.ts';
import { formatMicroTime, formatTime, versionReached } from './objects.ts';
import { resourcePath } from './resource.ts';

test('times take the forms that the API server demands', () => {
  const time = new Date('2026-01-02T03:04:05.678Z');
  expect(formatTime(time)).toBe('2026-01-02T03:04:05Z');
  expect(formatMicroTime(time)).toBe('2026-01-02T03:04:05.678000Z');
});

test.each([
  ['10', '9', true],
  ['9', '10', false],
  ['7', '7', true],
  ['9007199254740992', '9007199254740993', false],
  ['opaque', '3', true],
])('version %s has reached %s: %s', (current, wanted, reached) => {
  expect(versionReached(current, wanted)).toBe(reached);
});

test('a name stays one segment of a path', () => {
  expect(resourcePath(Pods, { namespace: 'a', name: 'b?c#d' }, 'status')).toBe(
    '/api/v1/namespaces/a/pods/b%3Fc%23d/status',
  );
  for (const name of ['', '..', 'a/b', '%2e'])
    expect(() => resourcePath(Nodes, { name })).toThrow('not a valid object name');
  expect(() => resourcePath(Pods, { name: 'b' })).toThrow('needs a namespace');
});
