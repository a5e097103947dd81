import { expect, test } from '@jest/globals';
import { compileSelector } from './selectors.ts';

const expression = (key, operator, values?) => ({ matchExpressions: [{ key, operator, values }] });

test.each([
  [{}, '', { a: 'b' }, true],
  [{ matchLabels: { a: 'b' } }, 'a=b', { a: 'b', c: 'd' }, true],
  [{ matchLabels: { a: '' } }, 'a=', {}, false],
  [{ matchLabels: { z: '1', a: '2' } }, 'a=2,z=1', { z: '1' }, false],
  [expression('a', 'In', ['y', 'x']), 'a in (x,y)', { a: 'y' }, true],
  [expression('a', 'NotIn', ['x']), 'a notin (x)', undefined, true],
  [expression('a', 'NotIn', ['x']), 'a notin (x)', { a: 'x' }, false],
  [expression('constructor', 'Exists'), 'constructor', {}, false],
  [expression('example.com/a', 'DoesNotExist'), '!example.com/a', { 'example.com/a': '' }, false],
])('%j reads %j, and on %j gives %s', (selector, text, labels, matches) => {
  expect(compileSelector(selector).text).toBe(text);
  expect(compileSelector(selector).matches(labels)).toBe(matches);
});

test.each([
  [{ matchLabels: { a: 'b,c=d' } }, '"b,c=d" is not a valid label value'],
  [{ matchLabels: { a: 'x'.repeat(64) } }, 'is not a valid label value'],
  [{ matchLabels: { '!a': 'b' } }, '"!a" is not a valid label key'],
  [{ matchLabels: { 'a/b/c': 'd' } }, 'is not a valid label key'],
  [expression('a', 'In', []), 'needs a value'],
  [expression('a', 'Exists', ['x']), 'takes no values'],
  [expression('a', 'in', ['x']), 'is not In, NotIn, Exists or DoesNotExist'],
])('%j is refused', (selector, message) => {
  expect(() => compileSelector(selector)).toThrow(message);
});
