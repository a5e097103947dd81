import { expect, test } from '@jest/globals';
import { MAX_PER_NAMESPACE, PlaceholderBudget } from './placeholder-budget.ts';

const newBudget = () => new PlaceholderBudget((group) => group.split('/')[0]);

test('a namespace that has had its share holds up only itself, and its gangs go in order', () => {
  const budget = newBudget();
  expect(budget.take('a/1', 600, [])).toBe(true);
  expect(budget.take('a/2', 600, [])).toBe(false);
  expect(budget.take('a/3', 1, [])).toBe(false);
  expect(budget.take('b/1', 600, [])).toBe(true);
  expect(['a/1', 'b/1'].map((group) => budget.isAwaited(group))).toEqual([true, false]);
  budget.release('a/1');
  expect(budget.take('a/1', 600, [])).toBe(false);
  expect(budget.take('a/2', 600, [])).toBe(true);
  expect(budget.take('a/3', 1, [])).toBe(true);
});

test('what an earlier manager made counts, but not against its own gang', () => {
  const budget = newBudget();
  const existing = ['a/1', 'b/1', 'c/1'].map((group) => [group, MAX_PER_NAMESPACE]);
  expect(budget.take('d/1', 1, existing)).toBe(false);
  for (const [group, count] of existing) expect(budget.take(group, count, existing)).toBe(true);
  expect(budget.isAwaited('a/1')).toBe(true);
});

test('a gang that shrinks leaves the rest of its share to others', () => {
  const budget = newBudget();
  expect(budget.take('a/1', MAX_PER_NAMESPACE, [])).toBe(true);
  expect(budget.take('a/1', 2, [])).toBe(true);
  expect(budget.take('a/2', 600, [])).toBe(true);
});
