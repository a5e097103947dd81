import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { RequestSlots } from './request-slots.ts';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

test('a slot passes to the next in line when its request ends or turns slow, and only once', async () => {
  const slots = new RequestSlots(1, 1000);
  const started = [];
  const first = await slots.take();
  for (const name of ['b', 'c', 'd']) void slots.take().then(() => started.push(name));
  await jest.advanceTimersByTimeAsync(999);
  expect(started).toEqual([]);
  first();
  first();
  await jest.advanceTimersByTimeAsync(999);
  expect(started).toEqual(['b']);
  await jest.advanceTimersByTimeAsync(1);
  expect(started).toEqual(['b', 'c']);
});

test('one who gives up waiting takes no slot', async () => {
  const slots = new RequestSlots(1, 1000);
  const release = await slots.take();
  const impatient = new AbortController();
  const waiting = slots.take(impatient.signal);
  impatient.abort(new Error('enough'));
  await expect(waiting).rejects.toThrow('enough');
  release();
  await expect(slots.take()).resolves.toBeDefined();
});
