import { expect, test } from '@jest/globals';
import { readsOfAll } from './tally.ts';

const names = { reads: { spec: { containers: { name: true }, volumes: { name: true } } } };

test('tallies of one kind get every field that any of them reads', () => {
  const ports = { reads: { spec: { containers: { ports: true }, volumes: true }, status: true } };
  expect(readsOfAll([names, ports])).toEqual({
    spec: { containers: { name: true, ports: true }, volumes: true },
    status: true,
  });
});

test('a tally that does not say what it reads gets whole objects', () => {
  expect(readsOfAll([names, {}])).toBeUndefined();
});
