import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';
import { injectable } from 'tsyringe';

const RECONCILE_BUCKETS = [
  0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5,
  1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 15, 20, 25, 30, 40, 50, 60,
];
const QUEUE_BUCKETS = exponentialBuckets(1e-8, 10, 12).map((bound) => Number(bound.toPrecision(1)));

const CONTROLLER = ['controller'] as const;
const QUEUE = ['name', 'controller'] as const;

/** The registry behind `/metrics`, with the runtime's own series under controller-runtime's names. */
@injectable()
export class Metrics {
  readonly registry = new Registry();
  private readonly samplers = new Set<() => void>();
  private readonly leadHandlers: (() => void)[] = [];
  private leads = false;

  readonly reconciles = this.counter('controller_runtime_reconcile_total', 'Reconciles, by result.', [
    'controller',
    'result',
  ]);
  readonly reconcileErrors = this.counter(
    'controller_runtime_reconcile_errors_total',
    'Reconciles that failed.',
    CONTROLLER,
  );
  readonly terminalErrors = this.counter(
    'controller_runtime_terminal_reconcile_errors_total',
    'Reconciles that failed in a way that only an edit can mend.',
    CONTROLLER,
  );
  readonly panics = this.counter(
    'controller_runtime_reconcile_panics_total',
    'Reconciles that failed on a bug in the manager.',
    CONTROLLER,
  );
  readonly unexpectedErrors = this.counter(
    'tutti_reconcile_unexpected_errors_total',
    'Reconciles that failed on something other than a blocked object.',
    CONTROLLER,
  );
  readonly timeouts = this.counter(
    'controller_runtime_reconcile_timeouts_total',
    'Reconciles that passed their deadline.',
    CONTROLLER,
  );
  readonly reconcileTime = this.histogram(
    'controller_runtime_reconcile_time_seconds',
    'How long a reconcile takes.',
    CONTROLLER,
    RECONCILE_BUCKETS,
  );
  readonly maxWorkers = this.gauge(
    'controller_runtime_max_concurrent_reconciles',
    'How many reconciles may run at once.',
    CONTROLLER,
  );
  readonly activeWorkers = this.gauge(
    'controller_runtime_active_workers',
    'Reconciles running now.',
    CONTROLLER,
  );
  readonly writesInFlight = this.gauge(
    'tutti_writes_in_flight',
    'Objects whose next reconcile waits for the caches to show the last one’s writes.',
    CONTROLLER,
  );

  readonly queueDepth = this.gauge('workqueue_depth', 'Keys that are due and wait for a worker.', [
    ...QUEUE,
    'priority',
  ]);
  readonly queueAdds = this.counter('workqueue_adds_total', 'Keys that became due.', QUEUE);
  readonly queueRetries = this.counter('workqueue_retries_total', 'Keys added with a delay.', QUEUE);
  readonly queueWait = this.histogram(
    'workqueue_queue_duration_seconds',
    'How long a due key waits for a worker.',
    QUEUE,
    QUEUE_BUCKETS,
  );
  readonly queueWork = this.histogram(
    'workqueue_work_duration_seconds',
    'How long a key stays taken.',
    QUEUE,
    QUEUE_BUCKETS,
  );
  readonly unfinishedWork = this.gauge(
    'workqueue_unfinished_work_seconds',
    'The summed age of all keys taken now.',
    QUEUE,
  );
  readonly longestWork = this.gauge(
    'workqueue_longest_running_processor_seconds',
    'The age of the oldest key taken now.',
    QUEUE,
  );

  readonly requests = this.counter(
    'rest_client_requests_total',
    'Requests to the API server, by status code.',
    ['code', 'method', 'host'],
  );
  readonly leader = this.gauge('leader_election_master_status', '1 on the leader, 0 on a standby.', ['name']);
  private readonly leading = this.gauge('tutti_leading', '1 on the replica that reconciles, else 0.', []);

  /** Whether this replica reconciles, with or without an election. */
  get isLeading(): boolean {
    return this.leads;
  }

  setLeading(leads: boolean): void {
    this.leads = leads;
    this.leading.set(Number(leads));
    if (leads) for (const handler of this.leadHandlers.splice(0)) handler();
  }

  /** For starting a controller's counters at 0, without which Prometheus misses their first increase. */
  onLead(handler: () => void): void {
    this.leadHandlers.push(handler);
  }

  counter<L extends string>(name: string, help: string, labelNames: readonly L[]): Counter<L> {
    return new Counter({ name, help, labelNames, registers: [this.registry] });
  }

  gauge<L extends string>(name: string, help: string, labelNames: readonly L[]): Gauge<L> {
    return new Gauge({ name, help, labelNames, registers: [this.registry] });
  }

  histogram<L extends string>(
    name: string,
    help: string,
    labelNames: readonly L[],
    buckets: number[],
  ): Histogram<L> {
    return new Histogram({ name, help, labelNames, buckets, registers: [this.registry] });
  }

  /** Runs `sample` before each scrape, for gauges that are cheaper to read than to keep up. Returns the undo. */
  onScrape(sample: () => void): () => void {
    this.samplers.add(sample);
    return () => this.samplers.delete(sample);
  }

  scrape(): Promise<string> {
    for (const sample of this.samplers) sample();
    return this.registry.metrics();
  }
}
