import { jest } from '@jest/globals';
import { Problem } from '@tutti/runtime';
import type { SchedulerEndpoint } from '../scheduler-api/client.ts';
import { SchedulerSession } from './scheduler-session.ts';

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
  const session = new SchedulerSession({ workers: call, retire: call });
  for (let second = 0; second < 100; second++) {
    await step(session, second);
    await jest.advanceTimersByTimeAsync(1000);
  }
  return times;
}

const refuse = async (): Promise<never[]> => [];
const fail = (): Promise<never[]> => Promise.reject(new Problem('SchedulerUnreachable', ''));

test('only one retirement runs at a time', async () => {
  const step = (session: SchedulerSession, second: number) =>
    session.retire(endpointOf('s'), pods(`p${second}`));
  expect(await callTimes(() => new Promise(() => undefined), step)).toEqual([0]);
});

test('a refusal is retried ever more slowly, but other pods need not wait for that', async () => {
  const step = (session: SchedulerSession, second: number) =>
    session.retire(endpointOf('s'), pods(second < 90 ? 'a' : 'b'));
  expect(await callTimes(refuse, step)).toEqual([0, 3, 9, 21, 45, 75, 90, 93, 99]);
});

test('a silent scheduler is asked ever more slowly, and its successor at once', async () => {
  const step = (session: SchedulerSession, second: number) =>
    session.look(context, endpointOf(second < 98 ? 's' : 't'));
  expect(await callTimes(fail, step)).toEqual([0, 3, 9, 21, 45, 75, 98]);
});
