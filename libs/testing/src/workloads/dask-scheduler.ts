import type { DaskRequest } from './dask-comm.ts';

export interface SimulatedDaskWorker {
  pod: string;
  name: string | number;
  address: string;
  /** The results that it holds. */
  keys: string[];
  /** How many tasks it is running. */
  tasks?: number;
  /** How many more are assigned to it, and have not started. */
  queued?: number;
  /** It takes part in a shuffle, which starts over if it leaves. */
  inShuffle?: boolean;
  hasActor?: boolean;
  /** Its status is `closing_gracefully`: it takes no new task and no result. */
  closing?: boolean;
}

/** A worker that has left, and what went with it. */
export interface DaskDeparture {
  /** In Unix seconds. */
  time: number;
  address: string;
  tasks: string[];
  lost: string[];
  /** It was retired. */
  expected: boolean;
}

/**
 * Answers in place of the scheduler, at once or by a promise. `serve` does the real work and gives the
 * real answer. For failures, see `daskError`, `DaskRawAnswer` and `DASK_HANG_UP`.
 */
export type DaskInterceptor = (request: DaskRequest, serve: () => unknown) => unknown;

/** The keys of a worker's tasks, the running ones first. */
export function tasksOf({ address, tasks = 0, queued = 0 }: SimulatedDaskWorker): string[] {
  return Array.from({ length: tasks + queued }, (_, index) => `task ${index} of ${address}`);
}

/** Its results and its actor. */
export function heldBy({ address, keys, hasActor }: SimulatedDaskWorker): string[] {
  return hasActor ? [...keys, `actor of ${address}`] : keys;
}

/** What one cluster's scheduler knows. It exists, empty, before any pod has started. */
export class SimulatedDaskScheduler {
  readonly requests: DaskRequest[] = [];
  /** Results and actors that went down with a worker. */
  readonly lost: string[] = [];
  /** Tasks and shuffles that were under way on a worker when it left. */
  readonly restarted: string[] = [];
  readonly departures: DaskDeparture[] = [];
  intercept: DaskInterceptor | undefined;
  /** The workers that it asks for. */
  target = 0;
  /** When it last had work, in Unix seconds; null while it has some. */
  idleSince: number | null = null;
  /** It behaves as 2021.7.2. Its pod's image decides. */
  isOld = false;
  private scattered = 0;
  private readonly joined = new Map<SimulatedDaskWorker, () => void>();

  get workers(): SimulatedDaskWorker[] {
    return [...this.joined.keys()];
  }

  /** Every result that is held. */
  get keys(): string[] {
    return [...new Set(this.workers.flatMap(({ keys }) => keys))].sort();
  }

  /** Like the real one, it wants a worker for as long as it has a result or a task. */
  get wanted(): number {
    const isUsed = (worker: SimulatedDaskWorker): boolean =>
      heldBy(worker).length + tasksOf(worker).length > 0 || worker.inShuffle === true;
    return Math.max(this.target, Number(this.workers.some(isUsed)));
  }

  /** Gives each running worker one result, and returns all that are held. */
  scatter(): string[] {
    for (const { keys, address, closing } of this.workers)
      if (!closing) keys.push(`result ${this.scattered++} of ${address}`);
    return this.keys;
  }

  release(): void {
    for (const worker of this.workers) worker.keys = [];
  }

  /** `retired` is called once the worker has been told to close. */
  join(worker: SimulatedDaskWorker, retired: () => void = () => undefined): void {
    this.joined.set(worker, retired);
  }

  /** The worker's process has ended, or with `expected` it has been retired. */
  leave(worker: SimulatedDaskWorker, expected = false): void {
    if (!this.joined.delete(worker)) return;
    const lost = this.withoutCopy(heldBy(worker));
    this.lost.push(...lost);
    this.interrupt(worker);
    const { address } = worker;
    this.departures.push({ time: Date.now() / 1000, address, tasks: tasksOf(worker), lost, expected });
  }

  /** The scheduler's process has ended, and all work goes with it. */
  crash(): void {
    this.lost.push(...this.keys);
    this.departures.length = 0;
    for (const worker of this.workers) {
      this.interrupt(worker);
      const fresh = { keys: [], tasks: 0, queued: 0, inShuffle: false, hasActor: false, closing: false };
      Object.assign(worker, fresh);
    }
  }

  /** Records the request, and lets the interceptor decide what becomes of it. */
  receive(request: DaskRequest, serve: () => unknown): unknown {
    this.requests.push(request);
    return this.intercept ? this.intercept(request, serve) : serve();
  }

  /** Gives the results that only this worker has to a running one. False if there is none to take them. */
  handOver(worker: SimulatedDaskWorker, leaving: readonly SimulatedDaskWorker[]): boolean {
    const heir = this.workers.find((each) => !each.closing && !leaving.includes(each));
    const unique = this.withoutCopy(worker.keys, leaving);
    if (unique.length > 0 && !heir) return false;
    heir?.keys.push(...unique);
    if (!this.isOld) worker.keys = [];
    return true;
  }

  /** Returns those that were not refused. Without `remove` they stay, closing. */
  retire(addresses: readonly unknown[], remove: boolean): SimulatedDaskWorker[] {
    const leaving = this.workers.filter(({ address }) => addresses.includes(address));
    const retired = leaving.filter(
      (worker) => (this.isOld || !worker.hasActor) && this.handOver(worker, leaving),
    );
    for (const worker of retired) {
      worker.closing = !this.isOld;
      if (!remove) continue;
      const close = this.joined.get(worker);
      this.leave(worker, true);
      close?.();
    }
    return retired;
  }

  private withoutCopy(keys: readonly string[], leaving: readonly SimulatedDaskWorker[] = []): string[] {
    const staying = this.workers.filter((each) => !leaving.includes(each));
    return keys.filter((key) => !staying.some((worker) => worker.keys.includes(key)));
  }

  private interrupt(worker: SimulatedDaskWorker): void {
    this.restarted.push(...tasksOf(worker).slice(0, worker.tasks ?? 0));
    if (worker.inShuffle) this.restarted.push(`shuffle on ${worker.address}`);
  }
}
