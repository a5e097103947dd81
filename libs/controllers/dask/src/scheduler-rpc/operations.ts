import { Problem } from '@tutti/runtime';
import * as answers from './answers.ts';
import { type Call, SCHEDULER_ERROR } from './client.ts';

/** Dask has no operation that puts a closing worker back to work, so the worker is asked to run this. */
const RESUME_SOURCE = 'lambda dask_worker: dask_worker.handle_worker_status_change("running", "tutti")';
/** In pickle's text format: `eval` of that source. */
export const RESUME_PICKLE = `cbuiltins\neval\n(V${RESUME_SOURCE}\ntR.`;

/** All that this file sends, and so all that a relay passes on. */
export const OPERATIONS = [
  ...['identity', 'workers_to_close', 'processing', 'has_what', 'broadcast', 'retire_workers'],
  ...['adaptive_target', 'check_idle', 'versions', 'get_task_stream', 'events'],
];
export const ARGUMENTS = [
  'op',
  'workers',
  'n',
  'memory_ratio',
  'remove',
  'close_workers',
  'msg',
  'topic',
  'count',
];

export function listWorkers(call: Call): Promise<answers.DaskWorker[]> {
  return call({ op: 'identity' }, answers.identity);
}

/**
 * The scheduler's own order of removal: idle workers first, and those with least data. It leaves out a worker that is
 * in a shuffle, runs a task that has seceded, or is vetoed by a plug-in.
 */
export function removalOrder(call: Call, workers: number): Promise<string[]> {
  return call({ op: 'workers_to_close', n: workers }, answers.addresses);
}

/** Those of `removalOrder` that have no task. With this ratio, no worker is kept back for its memory. */
export function idleWorkers(call: Call): Promise<string[]> {
  return call({ op: 'workers_to_close', memory_ratio: 0 }, answers.addresses);
}

/** Has these workers' results copied to others, and stops their intake. Returns those for which that worked. */
export function closeWorkers(call: Call, workers: readonly string[]): Promise<Set<string>> {
  return call({ op: 'retire_workers', workers, remove: false, close_workers: false }, answers.retiredWorkers);
}

/** The same, and then they leave, whatever they are running. Never call it with no list: Dask would choose. */
export function retireWorkers(call: Call, workers: readonly string[]): Promise<Set<string>> {
  return call({ op: 'retire_workers', workers, remove: true, close_workers: true }, answers.retiredWorkers);
}

export async function resumeWorkers(call: Call, workers: readonly string[]): Promise<void> {
  const msg = { op: 'run', function: Buffer.from(RESUME_PICKLE) };
  await call({ op: 'broadcast', msg, workers }, answers.resumed);
}

/** An actor is a result that the scheduler knows a worker to have, before and after the worker lists its data without it. */
export async function holdsActor(call: Call, address: string): Promise<boolean> {
  const keys = async (request: Parameters<Call>[0]): Promise<Set<string>> => {
    const answer = await call({ ...request, workers: [address] }, answers.keysByWorker);
    return new Set(answer[address]?.map(String));
  };
  const before = await keys({ op: 'has_what' });
  if (before.size === 0) return false;
  const data = await keys({ op: 'broadcast', msg: { op: 'keys' } });
  const missing = [...before].filter((key) => !data.has(key));
  if (missing.length === 0) return false;
  const after = await keys({ op: 'has_what' });
  return missing.some((key) => after.has(key));
}

/** How many worker processes the scheduler wants. It is not 0 while there are results. */
export function adaptiveTarget(call: Call): Promise<number> {
  return call({ op: 'adaptive_target' }, answers.adaptiveTarget);
}

/**
 * From the log of one worker's address, or of `all`. Dask hangs up on that one when it cannot serialize it: after a
 * `replicate` or a broadcast `scatter`, and in old versions after a retirement that moved data.
 */
export function readLosses(call: Call, topic = 'all'): Promise<answers.Loss[]> {
  return call({ op: 'events', topic }, answers.losses).catch(() => {
    throw new Problem(SCHEDULER_ERROR, 'The scheduler does not give out its log of events');
  });
}

/** The time since which it has had no task, by its own clock. Undefined while it has some, and null if it cannot tell. */
async function checkIdle(call: Call): Promise<number | null | undefined> {
  const check = (): Promise<number | null> => call({ op: 'check_idle' }, answers.idleSince);
  // The first look after any work only takes note of it.
  const since = (await check()) ?? (await check());
  // A version that lacks the operation answers nil too.
  return since ?? ((await call({ op: 'versions' }, answers.hasCheckIdle)) ? undefined : null);
}

/** The target alone misses a task that waits for a worker with some resource. */
export async function hasWork(call: Call): Promise<boolean> {
  return (await adaptiveTarget(call)) > 0 || (await checkIdle(call)) === undefined;
}

/**
 * Undefined while the scheduler has tasks. `since` is by its own clock, and changes with any work. Unless it is
 * `exact`, the last task may have ended later.
 */
export async function idleness(call: Call): Promise<{ since: number; exact: boolean } | undefined> {
  const since = await checkIdle(call);
  if (since !== null) return since === undefined ? undefined : { since, exact: true };
  // Old versions record tasks from the first call for them on.
  if ((await adaptiveTarget(call)) > 0) return undefined;
  return { since: await call({ op: 'get_task_stream', count: 1 }, answers.lastTaskEnd), exact: false };
}
