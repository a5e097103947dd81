import { createHash } from 'node:crypto';
import { expect, test } from '@jest/globals';
import { isDnsSubdomain } from '@tutti/kube';
import { hashOf, shorten } from './naming.ts';

test('a digest keeps its stored format, whatever the order of keys', () => {
  const expected = createHash('sha256').update('[{"a":{"x":1,"y":2},"b":[2,1]}]').digest('hex').slice(0, 10);
  expect(hashOf({ b: [2, 1], skipped: undefined, a: { y: 2, x: 1 } })).toBe(expected);
});

test('a shortened name fits, is valid wherever it is cut, and stays distinct', () => {
  const name = 'a.b-c.'.repeat(20);
  for (let length = 20; length < 30; length++) {
    const [first, second] = [shorten(`${name}x`, length), shorten(`${name}y`, length)];
    expect([first.length <= length, isDnsSubdomain(first), first === second]).toEqual([true, true, false]);
  }
  expect(shorten('fits', 4)).toBe('fits');
});
