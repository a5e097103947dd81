import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { compileSelector, SelectorError } from './selectors.ts';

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

/** Reads the text form as the API server does, knowing nothing of the selector that it came from. */
function textMatches(text, labels) {
  return (text.match(/(?:[^,(]|\([^)]*\))+/g) ?? []).every((part) => {
    const [, not, key, operator, list] = /^(!?)([\w./-]+)(?:(=| in | notin )\(?([^()]*)\)?)?$/.exec(part);
    const has = Object.hasOwn(labels, key);
    if (!operator) return has === !not;
    return (has && list.split(',').includes(labels[key])) === (operator !== ' notin ');
  });
}

function selectorsOf(key, value) {
  const test = fc.oneof(
    fc.record({
      key,
      operator: fc.constantFrom('In', 'NotIn'),
      values: fc.array(value, { minLength: 1, maxLength: 3 }),
    }),
    fc.record({ key, operator: fc.constantFrom('Exists', 'DoesNotExist') }),
  );
  return fc.record({
    matchLabels: fc.dictionary(key, value, { maxKeys: 1 }),
    matchExpressions: fc.array(test, { maxLength: 2 }),
  });
}

const keys = fc.constantFrom('a', 'example.com/b', 'constructor');
const values = fc.constantFrom('', 'x', 'y.z');
const labelSets = fc.dictionary(keys, values, { noNullPrototype: true });

test('a selector and its text match the same labels, and the order of its parts does not change the text', () => {
  const property = fc.property(selectorsOf(keys, values), labelSets, (selector, labels) => {
    const { text, matches } = compileSelector(selector);
    expect(matches(labels)).toBe(textMatches(text, labels));
    const matchExpressions = selector.matchExpressions.toReversed();
    expect(compileSelector({ ...selector, matchExpressions }).text).toBe(text);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test('no key or value can change the meaning of the text: it is refused, or stays itself', () => {
  const syntax = fc.string({ unit: fc.constantFrom(...'ax,=!() /\n'), maxLength: 3 });
  const selectors = selectorsOf(fc.oneof(keys, syntax), fc.oneof(values, syntax));
  const property = fc.property(selectors, labelSets, (selector, labels) => {
    let compiled;
    try {
      compiled = compileSelector(selector);
    } catch (error) {
      return error instanceof SelectorError;
    }
    return compiled.matches(labels) === textMatches(compiled.text, labels);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
