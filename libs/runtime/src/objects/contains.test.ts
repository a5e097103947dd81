import { expect, test } from '@jest/globals';
import { contains } from './contains.ts';

test.each([
  ['defaults were added', { port: 80, protocol: 'TCP' }, { port: 80 }, true],
  ['empty values were left out', {}, { value: '', hostNetwork: false, args: [], resources: {} }, true],
  [
    'a quantity was respelt',
    { limits: { cpu: '500m', memory: '1536Mi' } },
    { limits: { cpu: 0.5, memory: '1.5Gi' } },
    true,
  ],
  ['somebody added an item', [{ name: 'sidecar' }, { name: 'main' }], [{ name: 'main' }], true],
  ['a value was changed', { replicas: 0 }, { replicas: 1 }, false],
  ['a version was changed', { tag: '1.10' }, { tag: '1.1' }, false],
  ['a field was removed', { labels: {} }, { labels: { a: 'b' } }, false],
  ['an item was removed', { ports: [{ port: 1 }] }, { ports: [{ port: 1 }, { port: 2 }] }, false],
])('%s', (_, stored, wanted, same) => {
  expect(contains(stored, wanted)).toBe(same);
});
