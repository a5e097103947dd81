import type { IncomingMessage, ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';

export interface SimulatedDaskWorker {
  pod: string;
  name: string | number;
  address: string;
  /** The results that it holds. */
  keys: string[];
  /** How many tasks it is running. */
  tasks?: number;
}

export interface DaskRequest {
  /** The route, such as `/api/v1/get_workers`. */
  path: string;
  body?: unknown;
}

/** Answers in place of the scheduler. `serve` does the real work and gives the real answer. */
export type DaskInterceptor = (
  request: DaskRequest,
  serve: () => DaskAnswer,
) => DaskAnswer | Promise<DaskAnswer>;

export interface DaskAnswer {
  code: number;
  body: unknown;
}

const NOT_FOUND = { code: 404, body: 'Not Found' };

/** What one cluster's scheduler knows, and its HTTP API. It exists, empty, before any pod has started. */
export class SimulatedDaskScheduler {
  readonly requests: DaskRequest[] = [];
  /** Results that went down with a worker. */
  readonly lost: string[] = [];
  intercept: DaskInterceptor | undefined;
  /** The workers that it asks for. */
  target = 0;
  /** When it last had work, in Unix seconds; null while it has some. */
  idleSince: number | null = null;
  /** Connected clients, beside its own. */
  clients = 0;
  private readonly joined = new Map<SimulatedDaskWorker, () => void>();

  get workers(): SimulatedDaskWorker[] {
    return [...this.joined.keys()];
  }

  /** Every result that is held. */
  get keys(): string[] {
    return this.workers.flatMap(({ keys }) => keys).sort();
  }

  /** Like the real one, it wants a worker for as long as it has a result or a task. */
  private get wanted(): number {
    return Math.max(this.target, Number(this.workers.some(({ keys, tasks }) => keys.length > 0 || tasks)));
  }

  /** Gives each worker one result, and returns all that are held. */
  scatter(): string[] {
    for (const { keys, address } of this.workers) keys.push(`result ${keys.length} of ${address}`);
    return this.keys;
  }

  release(): void {
    for (const worker of this.workers) worker.keys = [];
  }

  /** `retired` is called once the worker has been told to close. */
  join(worker: SimulatedDaskWorker, retired: () => void = () => undefined): void {
    this.joined.set(worker, retired);
  }

  /** The worker's process has ended. */
  leave(worker: SimulatedDaskWorker): void {
    if (this.joined.delete(worker)) this.lost.push(...worker.keys);
  }

  /** The scheduler's process has ended, and the results go with it. */
  crash(): void {
    this.lost.push(...this.keys);
    this.release();
  }

  async handle(incoming: IncomingMessage, response: ServerResponse, hasApi: boolean): Promise<void> {
    const sent = await text(incoming);
    const request: DaskRequest = { path: incoming.url ?? '', body: sent ? JSON.parse(sent) : undefined };
    this.requests.push(request);
    const serve = (): DaskAnswer => this.serve(request, hasApi);
    const { code, body } = await (this.intercept ? this.intercept(request, serve) : serve());
    response.writeHead(code).end(typeof body === 'string' ? body : JSON.stringify(body));
  }

  private serve({ path, body }: DaskRequest, hasApi: boolean): DaskAnswer {
    if (path === '/health') return { code: 200, body: 'ok' };
    if (path === '/json/identity.json') return { code: 200, body: this.identity() };
    if (path === '/json/counts.json') {
      const processing = this.idleSince === null ? 1 : 0;
      const counts = { desired_workers: this.wanted, clients: this.clients + 1, processing };
      return { code: 200, body: { ...counts, waiting: 0, unrunnable: 0 } };
    }
    if (!hasApi) return NOT_FOUND;
    switch (path) {
      case '/api/v1/adaptive_target':
        return { code: 200, body: { workers: this.wanted } };
      case '/api/v1/check_idle':
        return { code: 200, body: { idle_since: this.idleSince } };
      case '/api/v1':
        return { code: 200, body: 'API V1' };
      case '/api/v1/get_workers': {
        const workers = this.workers.map(({ name, address }) => ({ name, address }));
        return { code: 200, body: { num_workers: workers.length, workers } };
      }
      case '/api/v1/retire_workers': {
        const { workers } = (body ?? {}) as { workers?: unknown };
        // The real one would choose workers itself, which no caller here may ask for.
        if (!Array.isArray(workers)) return { code: 500, body: { Error: 'Internal Server Error' } };
        return { code: 200, body: this.retire(workers) };
      }
      default:
        return NOT_FOUND;
    }
  }

  private identity(): object {
    const records = this.workers.map(({ name, address, keys, tasks = 0 }): [string, object] => {
      const metrics = { managed_bytes: keys.length, task_counts: { memory: keys.length, executing: tasks } };
      return [address, { name, last_seen: Date.now() / 1000, metrics }];
    });
    return { n_workers: records.length, workers: Object.fromEntries(records) };
  }

  /** A worker with results leaves only if one that stays can take them. */
  private retire(addresses: readonly unknown[]): Record<string, object> {
    const heir = this.workers.find(({ address }) => !addresses.includes(address));
    const retired: Record<string, object> = {};
    for (const [worker, close] of this.joined) {
      if (!addresses.includes(worker.address) || (worker.keys.length > 0 && !heir)) continue;
      heir?.keys.push(...worker.keys);
      this.joined.delete(worker);
      retired[worker.address] = { id: worker.name, name: worker.name, status: 'closed' };
      close();
    }
    return retired;
  }
}
