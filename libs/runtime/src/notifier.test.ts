import { expect, test } from '@jest/globals';
import { Notifier } from './notifier.ts';

test('a condition that held for a moment is not reported as a timeout', async () => {
  const notifier = new Notifier();
  let holds = false;
  const waiting = notifier.within(60_000, () => holds);
  holds = true;
  notifier.notify();
  holds = false;
  expect(await waiting).toBe(true);
  expect(await notifier.within(1, () => holds)).toBe(false);
});
