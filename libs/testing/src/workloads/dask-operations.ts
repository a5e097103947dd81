// The operations of the scheduler's RPC, with the arguments and results of Dask's own handlers.
import { daskError, type DaskRequest } from './dask-comm.ts';
import { heldBy, type SimulatedDaskScheduler, type SimulatedDaskWorker, tasksOf } from './dask-scheduler.ts';

export function serveOperation(scheduler: SimulatedDaskScheduler, request: DaskRequest): unknown {
  const { workers, isOld } = scheduler;
  const asked = Array.isArray(request.workers) ? request.workers.map(String) : undefined;
  const addresses = asked ?? workers.map(({ address }) => address);
  const named = workers.filter(({ address }) => addresses.includes(address));
  const stranger = addresses.find((each) => !named.some(({ address }) => address === each));
  switch (request.op) {
    case 'identity':
      return identityOf(scheduler);
    case 'workers_to_close':
      return workersToClose(workers, request.n);
    case 'processing':
      return stranger ? daskError(`KeyError('${stranger}')`) : byAddress(named, tasksOf);
    case 'has_what':
      return {
        ...Object.fromEntries(addresses.map((address) => [address, []])),
        ...byAddress(named, heldBy),
      };
    case 'broadcast':
      return stranger
        ? daskError(`OSError('Timed out trying to connect to ${stranger}')`)
        : ask(named, request);
    case 'retire_workers':
      // The real one would choose workers itself, which no caller here may ask for.
      if (!asked) return daskError('ValueError("no workers were named")');
      return byAddress(scheduler.retire(asked, request.remove !== false), (each) => recordOf(each, isOld));
    case 'adaptive_target':
      return scheduler.wanted;
    case 'check_idle':
      return isOld || workers.some((worker) => tasksOf(worker).length > 0) ? null : scheduler.idleSince;
    case 'events':
      return eventsOf(scheduler, request.topic);
    default:
      return null;
  }
}

function identityOf({ workers, isOld }: SimulatedDaskScheduler): object {
  const identity = { type: 'Scheduler', workers: byAddress(workers, (worker) => recordOf(worker, isOld)) };
  return isOld ? identity : { ...identity, n_workers: workers.length };
}

function byAddress(
  workers: readonly SimulatedDaskWorker[],
  valueOf: (worker: SimulatedDaskWorker) => unknown,
): Record<string, unknown> {
  return Object.fromEntries(workers.map((worker) => [worker.address, valueOf(worker)]));
}

function recordOf(worker: SimulatedDaskWorker, isOld: boolean): object {
  const { name, tasks: executing = 0, queued: ready = 0, closing } = worker;
  const memory = heldBy(worker).length;
  const record = { type: 'Worker', id: name, name, last_seen: Date.now() / 1000 };
  if (isOld) return { ...record, metrics: { executing, in_memory: memory, ready, in_flight: 0 } };
  // Dask leaves out a state that no task is in.
  const counts = Object.entries({ executing, memory, ready }).filter(([, count]) => count > 0);
  const metrics = { managed_bytes: memory, task_counts: Object.fromEntries(counts) };
  return { ...record, status: closing ? 'closing_gracefully' : 'running', metrics };
}

/** Idle ones first, then those with least data, then the last to join. Busy ones only if a number is asked for. */
function workersToClose(workers: readonly SimulatedDaskWorker[], n: unknown): string[] {
  const busy = (worker: SimulatedDaskWorker): number => Number(tasksOf(worker).length > 0);
  const ranked = workers
    .filter(({ inShuffle }) => !inShuffle)
    .reverse()
    .sort((a, b) => busy(a) - busy(b) || heldBy(a).length - heldBy(b).length);
  const chosen = typeof n === 'number' ? ranked.slice(0, n) : ranked.filter((worker) => !busy(worker));
  return chosen.map(({ address }) => address);
}

/** No Python runs here, so any function is taken for the one that puts a worker back to work. */
function ask(workers: readonly SimulatedDaskWorker[], { msg }: DaskRequest): unknown {
  const { op, function: pickled } = (msg ?? {}) as { op?: unknown; function?: unknown };
  if (op === 'keys') return byAddress(workers, ({ keys }) => keys);
  if (op !== 'run') return byAddress(workers, () => null);
  if (!(pickled instanceof Uint8Array)) return daskError('TypeError("a bytes-like object is required")');
  for (const worker of workers) worker.closing = false;
  return byAddress(workers, () => ({ status: 'OK', result: null }));
}

function eventsOf({ departures, isOld }: SimulatedDaskScheduler, topic: unknown): unknown[] {
  const setOf = (keys: readonly string[]): object => ({ __Set__: true, 'as-list': keys });
  return departures.flatMap(({ time, address, tasks, lost, expected }) => {
    if (topic !== 'all' && topic !== address) return [];
    const removal = { action: 'remove-worker', worker: address };
    const losses = { 'lost-computed-tasks': setOf([]), 'lost-scattered-tasks': setOf(lost) };
    if (!isOld) return [[time, { ...removal, 'processing-tasks': setOf(tasks), ...losses, expected }]];
    // Only a second entry tells that the worker was retired.
    const events: object[] = [
      { ...removal, 'processing-tasks': Object.fromEntries(tasks.map((key) => [key, 1])) },
    ];
    if (expected)
      events.push(
        topic === 'all' ? { action: 'retire-workers', workers: { [address]: {} } } : { action: 'retired' },
      );
    return events.map((event) => [time, event]);
  });
}
