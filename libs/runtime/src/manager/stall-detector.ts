import {
  CustomResourceDefinitions,
  isForbidden,
  isTimeout,
  type KubeClient,
  messageOf,
  sleep,
} from '@tutti/kube';
import { inject, injectable } from 'tsyringe';
import { Informers } from '../cache/informers.ts';
import { Notifier } from '../notifier.ts';
import { LOGGER, type Logger } from '../observability/logging.ts';
import { KUBE_CLIENT } from '../options.ts';

const PERIOD_MS = 5_000;
/** Time for two or three tries, each on a new connection. */
const STUCK_AFTER_MS = 30_000;
/** More than one request left unanswered, so that a server that is merely slow gets no more lists. */
const ABSENCE_MS = 25_000;
/** No CRD can have this name, so the answer is tiny. It must not queue behind the requests that have stalled. */
const HEARTBEAT = { fieldSelector: 'metadata.name=heartbeat', urgent: true };

/**
 * Asks the API server for something small, over the reconcilers' own connections. Neither the Lease, which has other
 * connections, nor a watch, which a server without etcd keeps open, shows that those work.
 */
@injectable()
export class StallDetector {
  /** Why the last request failed. */
  private failure?: { message: string; forbidden: boolean };
  private workedAt = 0;
  private answeredAt = 0;
  private checkedAt = 0;
  private cause = '';
  private readonly verdicts = new Notifier();

  constructor(
    @inject(KUBE_CLIENT) private readonly client: KubeClient,
    @inject(Informers) private readonly informers: Pick<Informers, 'reconnect' | 'relist' | 'endBackoffs'>,
    @inject(LOGGER) private readonly log: Logger,
  ) {}

  get answers(): boolean {
    return this.failure === undefined;
  }

  /** Runs until the signal aborts. `otherStall` names anything else that keeps this replica from working. */
  async run(otherStall: () => string | undefined, signal: AbortSignal): Promise<void> {
    const client = this.client.scoped({ signal });
    this.answeredAt = this.workedAt = performance.now();
    for (;;) {
      await sleep(PERIOD_MS, signal).catch(() => undefined);
      if (signal.aborted) return;
      await this.ask(client, signal);
      // Another replica would lack the same permission.
      const cause = this.failure && !this.failure.forbidden ? this.failure.message : otherStall();
      this.checkedAt = performance.now();
      if (cause === undefined) this.workedAt = this.checkedAt;
      else this.cause = cause;
      this.verdicts.notify();
    }
  }

  /** Resolves with the cause, once a stall has outlasted new connections. An outage before this call does not count. */
  async untilStuck(signal: AbortSignal): Promise<string> {
    this.workedAt = performance.now();
    await this.verdicts.until(() => this.checkedAt - this.workedAt >= STUCK_AFTER_MS, signal);
    return this.cause;
  }

  private async ask(client: KubeClient, signal: AbortSignal): Promise<void> {
    try {
      await client.currentVersion(CustomResourceDefinitions, HEARTBEAT);
      if (!this.answers) {
        this.log.info('The API server answers again');
        this.informers.endBackoffs();
        // The watches get their own time to recover.
        this.workedAt = performance.now();
      }
      this.failure = undefined;
      // Also when this process was frozen, and has seen no failure.
      if (performance.now() - this.answeredAt > ABSENCE_MS) this.informers.relist();
      this.answeredAt = performance.now();
    } catch (error) {
      if (signal.aborted) return;
      const level = this.answers ? 'warn' : 'debug';
      this.failure = { message: messageOf(error), forbidden: isForbidden(error) };
      this.log[level]({ error: this.failure.message }, 'The API server does not answer; retrying');
      if (isTimeout(error)) this.informers.reconnect();
    }
  }
}
