import { expect, test } from '@jest/globals';
import { compileSelector, type KubeObject } from '@tutti/kube';
import fc from 'fast-check';
import { listFilter } from './list-filter.ts';

test('a selector means the same after it has been written as text', () => {
  const key = fc.constantFrom('a', 'b.io/c');
  const value = fc.constantFrom('', 'x', 'y');
  const labels = fc.dictionary(key, value);
  const expression = fc.oneof(
    fc.record({ key, operator: fc.constantFrom('In', 'NotIn'), values: fc.array(value, { minLength: 1 }) }),
    fc.record({ key, operator: fc.constantFrom('Exists', 'DoesNotExist') }),
  );
  const selectors = fc.record({
    matchLabels: labels,
    matchExpressions: fc.array(expression, { maxLength: 2 }),
  });
  fc.assert(
    fc.property(selectors, labels, (given, labels) => {
      const selector = compileSelector(given);
      expect(listFilter({ labelSelector: selector.text })({ metadata: { labels } } as KubeObject)).toBe(
        selector.matches(labels),
      );
    }),
    { seed: 1, numRuns: 500 },
  );
});

test('namespaces and fields narrow a list', () => {
  const pod = { metadata: { namespace: 'a' }, spec: { nodeName: 'n1' } } as unknown as KubeObject;
  const options = [
    { namespace: 'a', fieldSelector: 'spec.nodeName=n1' },
    { namespace: 'b' },
    { fieldSelector: 'spec.nodeName!=n1' },
  ];
  expect(options.map((each) => listFilter(each)(pod))).toEqual([true, false, false]);
});
