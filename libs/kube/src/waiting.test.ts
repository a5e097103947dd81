import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { Deadline } from './waiting.ts';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

const late = new Error('late');

test('a deadline tells its signal and its last listener, and `extend` starts the time again', () => {
  const deadline = new Deadline(1000, () => late);
  const { signal } = deadline;
  const heard: string[] = [];
  for (const name of ['first', 'last']) deadline.onAbort(() => heard.push(name));
  jest.advanceTimersByTime(999);
  deadline.extend();
  jest.advanceTimersByTime(999);
  expect(signal.aborted).toBe(false);
  jest.advanceTimersByTime(1);
  expect([signal.reason, heard]).toEqual([late, ['last']]);
});

test('whoever asks after the abort learns its first reason', () => {
  const stopped = new Error('stopped');
  const deadline = new Deadline(1000, () => late, AbortSignal.abort(stopped));
  deadline.abort(late);
  const listener = jest.fn();
  deadline.onAbort(listener);
  expect([deadline.signal.reason, listener.mock.calls]).toEqual([stopped, [[stopped]]]);
  expect(jest.getTimerCount()).toBe(0);
});

test('a released deadline follows neither the time nor its parent', () => {
  const parent = new AbortController();
  const deadline = new Deadline(1000, () => late, parent.signal);
  deadline.release();
  parent.abort();
  jest.advanceTimersByTime(1000);
  expect(deadline.signal.aborted).toBe(false);
});
