// Keeps the messages of waiting gangs true, lazily: each new wording is a write, and each look at a gang a plan.
import type { ClusterChange } from '../cluster/view.ts';
import type { Entry } from './entry.ts';

const BURST = 20;
const WRITE_EVERY_MS = 1_000;
const MIN_PAUSE_MS = 1_000;
const MAX_PAUSE_MS = 30_000;
/** The CPU time of one round, and how many times longer the pause after it is. */
const ROUND_MS = 5;
const PAUSE_FACTOR = 200;
/** A version that is never current. */
export const OUTDATED = -1;

export class Rewording {
  /** When the next round is due. */
  dueAt = Infinity;
  private readonly changesTo = new Map<string, number>();
  private otherChanges = 0;
  private writes = BURST;
  private refilledAt = 0;
  private costOfOneMs = 0;
  private pauseMs = MIN_PAUSE_MS;

  note(change: ClusterChange, now: number): void {
    if (change.of !== 'occupant') {
      this.otherChanges += 1;
      this.plan(now);
      return;
    }
    for (const name in (change.after ?? change.before)?.requests) {
      // Only what some gang has lacked is counted.
      const changes = this.changesTo.get(name);
      if (changes === undefined) continue;
      this.changesTo.set(name, changes + 1);
      this.plan(now);
    }
  }

  /** Grows with each change that may bear on the gang's message. */
  versionOf({ decision }: Entry): number {
    const lacking = decision?.is === 'held' ? decision.lack.resources : [];
    let version = this.otherChanges;
    for (const name of lacking.length > 0 ? lacking : ['pods']) {
      const changes = this.changesTo.get(name) ?? 0;
      this.changesTo.set(name, changes);
      version += changes;
    }
    return version;
  }

  /** Whether a verdict that differs only in its message may be passed on now. If not, a later round does it. */
  mayWrite(now: number): boolean {
    this.refill(now);
    if (this.writes < 1) this.plan(now);
    return this.writes >= 1 && this.writes-- > 0;
  }

  /** The gangs to assess in this round, those that have gone longest without first. */
  round(entries: readonly Entry[], now: number): Entry[] {
    this.refill(now);
    const outdated = entries
      .filter((entry) => entry.passedOverUntil === undefined && entry.version !== this.versionOf(entry))
      .sort((a, b) => a.assessedAt - b.assessedAt);
    const affordable = Math.max(Math.floor(ROUND_MS / this.costOfOneMs), 1);
    const chosen = outdated.slice(0, Math.min(affordable, Math.floor(this.writes)));
    this.pauseMs = Math.min(
      Math.max(PAUSE_FACTOR * chosen.length * this.costOfOneMs, MIN_PAUSE_MS),
      MAX_PAUSE_MS,
    );
    this.dueAt = chosen.length < outdated.length ? now + this.pauseMs : Infinity;
    return chosen;
  }

  /** Learns what one assessment costs. */
  spent(ms: number): void {
    this.costOfOneMs += (ms - this.costOfOneMs) / 8;
  }

  private plan(now: number): void {
    if (this.dueAt === Infinity) this.dueAt = now + this.pauseMs;
  }

  private refill(now: number): void {
    this.writes = Math.min(this.writes + Math.max(now - this.refilledAt, 0) / WRITE_EVERY_MS, BURST);
    this.refilledAt = now;
  }
}
