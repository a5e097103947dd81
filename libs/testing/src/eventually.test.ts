import { expect, test } from '@jest/globals';
import { eventually } from './eventually.ts';

test('returns the first result that does not throw', async () => {
  let attempts = 0;
  const result = await eventually(() => {
    if (++attempts < 3) throw new Error('not yet');
    return attempts;
  });
  expect(result).toBe(3);
});

test('a timeout reports the last error', async () => {
  let attempts = 0;
  const error = await eventually(() => Promise.reject(new Error(`attempt ${++attempts}`)), {
    timeout: 50,
  }).catch((caught: Error) => caught);
  expect(error.message).toBe(`Still failing after 0.05 s: attempt ${attempts}`);
});

test("a signal ends the wait with the signal's reason", async () => {
  const controller = new AbortController();
  const attempt = (): never => {
    controller.abort(new Error('the server died'));
    throw new Error('refused');
  };
  await expect(eventually(attempt, { signal: controller.signal })).rejects.toThrow('the server died');
});
