import { jest } from '@jest/globals';
import { Problem } from '@tutti/runtime';
import type { SchedulerEndpoint } from '../../scheduler-api/client.ts';
import { type WorkerListing, SchedulerSession } from './session.ts';

const context = { signal: new AbortController().signal };
const endpointOf = (uid: string) => ({ pod: { metadata: { uid } } }) as SchedulerEndpoint;
const pods = (name: string) => new Map([[name, [`tcp://${name}`]]]);

beforeEach(() => void jest.useFakeTimers({ now: 0 }));
afterEach(() => void jest.useRealTimers());

/** The seconds at which the scheduler is called, when `step` runs every second for 100 s. */
async function callTimes(
  answer: () => Promise<never[]>,
  step: (session: SchedulerSession, second: number) => unknown,
): Promise<number[]> {
  const times: number[] = [];
  const call = (): Promise<never[]> => (times.push(Date.now() / 1000), answer());
  const session = new SchedulerSession({
    workers: async () => ({ workers: await call(), canRetire: true }),
    retire: call,
  });
  for (let second = 0; second < 100; second++) {
    await step(session, second);
    await jest.advanceTimersByTimeAsync(1000);
  }
  return times;
}

const ignore = (): void => undefined;
const refuse = async (): Promise<never[]> => [];
const fail = (): Promise<never[]> => Promise.reject(new Problem('SchedulerUnreachable', ''));

test('only one retirement runs at a time', async () => {
  const step = (session: SchedulerSession, second: number) =>
    session.retire(endpointOf('s'), pods(`p${second}`), ignore);
  expect(await callTimes(() => new Promise(() => undefined), step)).toEqual([0]);
});

test('a refusal is retried ever more slowly, but other pods need not wait for that', async () => {
  const step = (session: SchedulerSession, second: number) =>
    session.retire(endpointOf('s'), pods(second < 90 ? 'a' : 'b'), ignore);
  expect(await callTimes(refuse, step)).toEqual([0, 3, 9, 21, 45, 75, 90, 93, 99]);
});

test('a silent scheduler is asked ever more slowly, and its successor at once', async () => {
  const step = (session: SchedulerSession, second: number) =>
    session.listWorkers(context, endpointOf(second < 98 ? 's' : 't'));
  expect(await callTimes(fail, step)).toEqual([0, 3, 9, 21, 45, 75, 98]);
});

test('workers that are back after their retirement are not asked for in a hot loop', async () => {
  let calls = 0;
  const session = new SchedulerSession({ workers: fail, retire: async () => (calls++, ['tcp://a']) });
  const again = (): void => session.retire(endpointOf('s'), pods('a'), again);
  again();
  await jest.advanceTimersByTimeAsync(999);
  expect(calls).toBe(1);
});

test('without the API, a worker is empty only on a heartbeat that came after the wishes changed', async () => {
  let emptyAt: number | undefined;
  const workers = async () => ({ workers: [{ name: 'a', address: 'tcp://a', emptyAt }], canRetire: false });
  const session = new SchedulerSession({ workers, retire: fail });
  const seen = async (heartbeat: number | undefined) => {
    emptyAt = heartbeat;
    return ((await session.listWorkers(context, endpointOf('s'))) as WorkerListing).contents?.get('tcp://a');
  };
  expect([await seen(1), await seen(1), await seen(2)]).toEqual([
    'seemingly-empty',
    'seemingly-empty',
    'empty',
  ]);
  session.resetBackoff();
  expect([await seen(3), await seen(undefined), await seen(5)]).toEqual([
    'seemingly-empty',
    'occupied',
    'seemingly-empty',
  ]);
});
