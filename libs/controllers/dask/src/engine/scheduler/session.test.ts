import { jest } from '@jest/globals';
import type { Pod } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import type { Order } from './orders.ts';
import { SchedulerSession } from './session.ts';

const orders = (name: string, step: Order['step'] = 'close') =>
  new Map([[name, { step, addresses: ['tcp://a'] }]]);

beforeEach(() => void jest.useFakeTimers({ now: 0 }));
afterEach(() => void jest.useRealTimers());

type Send = () => Promise<Set<string>>;

/** The seconds at which the scheduler is called, when `step` runs every second for 100 s. */
async function callTimes(
  answer: Send,
  step: (session: SchedulerSession, send: Send, second: number) => unknown,
) {
  const times: number[] = [];
  const session = new SchedulerSession();
  for (let second = 0; second < 100; second++) {
    await step(session, () => (times.push(Date.now() / 1000), answer()), second);
    await jest.advanceTimersByTimeAsync(1000);
  }
  return times;
}

const ignore = (): void => undefined;
const refuse = async () => new Set(['tcp://a']);
const fail = (): Promise<never> => Promise.reject(new Problem('SchedulerUnreachable', ''));

test('only one retirement runs at a time', async () => {
  const hang = () => new Promise<never>(ignore);
  expect(
    await callTimes(hang, (session, send, second) => session.order(orders(`p${second}`), send, ignore)),
  ).toEqual([0]);
});

test.each<[string, (session: SchedulerSession) => ReturnType<typeof orders>]>([
  ['other pods', () => orders('b')],
  ['the next step', () => orders('a', 'retire')],
  ['a worker that has just joined', (session) => (session.countWorkers(1), orders('a'))],
])('a refusal is retried ever more slowly, but %s need not wait for that', async (_, changed) => {
  const times = await callTimes(refuse, (session, send, second) =>
    session.order(second < 90 ? orders('a') : changed(session), send, ignore),
  );
  expect(times).toEqual([0, 3, 9, 21, 45, 75, 90, 93, 99]);
});

test('a silent scheduler is asked ever more slowly, and its successor at once', async () => {
  const times = await callTimes(fail, ({ backoff }, send, second) =>
    backoff.ask({ metadata: { uid: second < 98 ? 's' : 't' } } as Pod, send),
  );
  expect(times).toEqual([0, 3, 9, 21, 45, 75, 98]);
});

test('workers that are back after their retirement are not asked for in a hot loop', async () => {
  let calls = 0;
  const session = new SchedulerSession();
  const again = (): void => session.order(orders('a', 'retire'), async () => (calls++, new Set()), again);
  again();
  await jest.advanceTimersByTimeAsync(999);
  expect(calls).toBe(1);
});
