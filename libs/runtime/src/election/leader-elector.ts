import {
  type Draft,
  formatMicroTime,
  isAlreadyExists,
  isConflict,
  keyOf,
  type Lease,
  type LeaseSpec,
  messageOf,
  sleep,
} from '@tutti/kube';
import * as z from 'zod';
import { jittered } from '../backoff.ts';
import type { Positions } from '../cache/informers.ts';
import { FatalError } from '../errors.ts';
import { Notifier } from '../notifier.ts';
import { parseJsonAs } from '../objects/parse-json.ts';
import type { Logger } from '../observability/logging.ts';
import type { Metrics } from '../observability/metrics.ts';
import type { ElectionOptions } from '../options.ts';
import type { Leadership } from './leadership.ts';
import type { LeaseLock } from './lease-lock.ts';

const HANDOVER_ANNOTATION = 'tutti.operator/handover';
/** Well under the 256 KiB that an object's annotations may fill. */
const MAX_HANDOVER_LENGTH = 100_000;

/**
 * Lease election by client-go's rules. Every duration is counted on this process's monotonic clock; the
 * times in the Lease are written for people, and never compared with anything.
 */
export class LeaderElector implements Leadership {
  private readonly loss = new AbortController();
  readonly lost = this.loss.signal;
  private readonly term = new AbortController();
  private renewals = Promise.resolve();
  /** The last Lease seen, and when its record was first seen as it is now. */
  private observed?: { lease: Lease; at: number };
  /** When the last successful write of the Lease was sent. Absent unless leading. */
  private renewedAt?: number;
  private deadline?: NodeJS.Timeout;
  private predecessor?: Positions;
  private lastFailure?: string;

  constructor(
    private readonly lock: LeaseLock,
    private readonly options: ElectionOptions,
    private readonly metrics: Metrics,
    private readonly log: Logger,
  ) {
    this.log = log.child({ lease: keyOf(options) });
    metrics.leader.set({ name: options.name }, 0);
  }

  async acquire(signal: AbortSignal): Promise<Positions | undefined> {
    const news = new Notifier();
    let changes = 0;
    const stopWatching = this.lock.watch(() => {
      changes++;
      news.notify();
    });
    try {
      for (let seen = changes; !(await this.reportingFailure(() => this.tryAcquire())); seen = changes) {
        const poll = jittered(this.options.retryPeriodMs, 0.2);
        const left = this.timeLeftToHolder();
        await news.within(left > 0 ? Math.min(left, poll) : poll, () => changes > seen, signal);
      }
    } finally {
      stopWatching();
    }
    this.metrics.leader.set({ name: this.options.name }, 1);
    this.log.info({ identity: this.options.identity }, 'Became the leader');
    this.renewals = this.keepRenewing();
    return this.predecessor;
  }

  /** Reads the clock itself: a process that wakes from a freeze runs its queued work before its timers. */
  assertLeading(): void {
    if (this.renewedAt !== undefined && performance.now() - this.renewedAt >= this.options.renewDeadlineMs)
      this.expire();
    this.lost.throwIfAborted();
    if (this.renewedAt === undefined) throw new FatalError('only the leader may write');
  }

  async release(positions?: Positions): Promise<void> {
    if (this.renewedAt === undefined) return;
    this.stepDown();
    await this.renewals;
    const handover = JSON.stringify(positions ?? {});
    const annotations = { [HANDOVER_ANNOTATION]: handover.length <= MAX_HANDOVER_LENGTH ? handover : '{}' };
    const released = await this.reportingFailure(async () => {
      const lease = await this.lock.read();
      if (!lease || !this.isOurs(lease)) return false;
      const now = formatMicroTime(new Date());
      const spec = { holderIdentity: '', leaseDurationSeconds: 1, acquireTime: now, renewTime: now };
      await this.lock.write(this.draft(lease, spec, annotations));
      return true;
    });
    if (released) this.log.info('Released the lease');
  }

  private async tryAcquire(): Promise<boolean> {
    const lease = await this.lock.read();
    if (lease && JSON.stringify(lease.spec) !== JSON.stringify(this.observed?.lease.spec)) {
      const holder = lease.spec?.holderIdentity;
      if (holder && !this.isOurs(lease) && holder !== this.observed?.lease.spec?.holderIdentity) {
        this.log.info({ leader: holder }, 'Standing by');
      }
      this.observed = { lease, at: performance.now() };
    }
    // A deleted Lease frees nothing: its holder does not know yet, so its time is still waited out.
    if (this.timeLeftToHolder() > 0) return false;
    const last = this.observed?.lease;
    if (last && !this.isOurs(last)) this.predecessor = handoverIn(last);
    await this.claim(lease);
    return true;
  }

  private timeLeftToHolder(): number {
    if (!this.observed) return 0;
    const { lease, at } = this.observed;
    if (!lease.spec?.holderIdentity || this.isOurs(lease)) return 0;
    return at + (lease.spec.leaseDurationSeconds ?? 0) * 1000 - performance.now();
  }

  private async keepRenewing(): Promise<void> {
    const { signal } = this.term;
    for (;;) {
      await sleep(this.options.retryPeriodMs, signal).catch(() => undefined);
      if (signal.aborted) return;
      await this.reportingFailure(() => this.renew());
    }
  }

  private async renew(): Promise<boolean> {
    this.assertLeading();
    try {
      await this.claim(this.observed?.lease);
    } catch {
      const lease = await this.lock.read();
      if (lease && !this.isOurs(lease))
        this.lose(`it is now held by ${lease.spec?.holderIdentity || 'nobody'}`);
      this.assertLeading();
      await this.claim(lease);
    }
    return true;
  }

  /** Writes ourselves into the Lease, guarded by the version given. */
  private async claim(lease: Lease | undefined): Promise<void> {
    const sentAt = performance.now();
    const now = formatMicroTime(new Date());
    const { identity: holderIdentity, leaseDurationMs, renewDeadlineMs } = this.options;
    const takeover = {
      acquireTime: now,
      leaseTransitions: lease ? (lease.spec?.leaseTransitions ?? 0) + 1 : 0,
    };
    const spec: LeaseSpec = {
      holderIdentity,
      leaseDurationSeconds: Math.ceil(leaseDurationMs / 1000),
      renewTime: now,
      ...(lease && this.isOurs(lease) ? {} : takeover),
    };
    this.observed = { lease: await this.lock.write(this.draft(lease, spec)), at: sentAt };
    if (this.term.signal.aborted) return;
    this.renewedAt = sentAt;
    clearTimeout(this.deadline);
    this.deadline = setTimeout(() => this.expire(), sentAt + renewDeadlineMs - performance.now());
  }

  private draft(
    lease: Lease | undefined,
    spec: LeaseSpec,
    annotations: Record<string, string> = {},
  ): Draft<Lease> {
    const { name, namespace } = this.options;
    const { [HANDOVER_ANNOTATION]: _spent, ...others } = lease?.metadata.annotations ?? {};
    const metadata = { ...lease?.metadata, name, namespace, annotations: { ...others, ...annotations } };
    return { metadata, spec: { ...lease?.spec, ...spec } };
  }

  private isOurs(lease: Lease): boolean {
    return lease.spec?.holderIdentity === this.options.identity;
  }

  private expire(): void {
    const cause = this.lastFailure ? ` (${this.lastFailure})` : '';
    this.lose(`it was not renewed for ${this.options.renewDeadlineMs / 1000} s${cause}`);
  }

  private lose(why: string): void {
    if (this.renewedAt === undefined) return;
    this.stepDown();
    this.loss.abort(new FatalError(`lost the lease ${keyOf(this.options)}: ${why}`));
  }

  private stepDown(): void {
    this.renewedAt = undefined;
    clearTimeout(this.deadline);
    this.term.abort();
    this.metrics.leader.set({ name: this.options.name }, 0);
  }

  private async reportingFailure(step: () => Promise<boolean>): Promise<boolean> {
    try {
      const result = await step();
      this.lastFailure = undefined;
      return result;
    } catch (error) {
      const failure = messageOf(error);
      const quiet =
        isConflict(error) ||
        isAlreadyExists(error) ||
        error instanceof FatalError ||
        failure === this.lastFailure;
      this.log[quiet ? 'debug' : 'warn']({ error: failure }, 'Cannot update the lease');
      this.lastFailure = failure;
      return false;
    }
  }
}

function handoverIn(lease: Lease): Positions {
  if (lease.spec?.holderIdentity) return {};
  return (
    parseJsonAs(z.record(z.string(), z.string()), lease.metadata.annotations?.[HANDOVER_ANNOTATION]) ?? {}
  );
}
