// Room that is about to change hands: nominations, terminating pods, and verdicts that the caches do not show yet.
import { keyOf } from '@tutti/kube';
import type { ClusterChange, ClusterView, Occupant } from '../cluster/view.ts';
import type { Victim } from './verdict.ts';

/** A pod that is still there this long after its grace period is stuck, as on a dead node or with a finalizer. */
const STUCK_AFTER_MS = 30_000;
/** How long victims count as terminating before the caches show it. */
const EVICTION_MS = 5_000;
/** How long a released member that has no nomination keeps its planned room. */
const BINDING_MS = 10_000;

export function stuckAt({ goneBy = Infinity }: Occupant): number {
  return goneBy + STUCK_AFTER_MS;
}

/** A nomination that a gang must respect is beyond its preemption. A stuck pod neither ends nor can be preempted. */
export function asFixed(occupant: Occupant, now: number): Occupant {
  if (occupant.state === 'nominated') return { ...occupant, priority: Infinity };
  if (occupant.state === 'bound' || now < stuckAt(occupant)) return occupant;
  return { ...occupant, state: 'bound', priority: Infinity, hasEnd: false, group: undefined };
}

export class InFlight {
  /** All by `namespace/name`. */
  readonly nominated = new Map<string, Occupant>();
  readonly terminating = new Map<string, Occupant>();
  readonly evicted = new Map<string, { uid: string; until: number }>();
  readonly released = new Map<string, { occupant: Occupant; until: number }>();
  private expiredAt = -Infinity;

  constructor(view: ClusterView) {
    for (const after of view.occupants()) this.note({ of: 'occupant', after });
  }

  note(change: ClusterChange): void {
    if (change.of !== 'occupant') return;
    const { before, after } = change;
    const { key = '' } = after ?? before ?? {};
    this.nominated.delete(key);
    this.terminating.delete(key);
    if (after?.state === 'nominated') this.nominated.set(key, after);
    if (after?.state === 'terminating') this.terminating.set(key, after);
    if (after?.state !== 'bound') this.evicted.delete(key);
    if (after) this.released.delete(key);
  }

  isShown({ key, uid, node }: Occupant): boolean {
    const shown = this.nominated.get(key);
    return shown?.uid === uid && shown.node === node;
  }

  evict(victims: readonly Victim[], now: number): void {
    for (const victim of victims)
      this.evicted.set(keyOf(victim), { uid: victim.uid, until: now + EVICTION_MS });
  }

  spare(victims: readonly Victim[]): void {
    for (const victim of victims) this.evicted.delete(keyOf(victim));
  }

  release(members: readonly Occupant[], now: number): void {
    for (const occupant of members)
      if (!this.isShown(occupant)) this.released.set(occupant.key, { occupant, until: now + BINDING_MS });
  }

  /**
   * Forgets what the caches never showed, and finds the pods that have got stuck. Returns the changes that this makes,
   * and when to call it again.
   */
  expire(view: ClusterView, now: number): { changes: ClusterChange[]; nextAt: number } {
    const changes: ClusterChange[] = [];
    let nextAt = Infinity;
    for (const [key, { until }] of this.evicted) {
      if (now < until) nextAt = Math.min(nextAt, until);
      else if (this.evicted.delete(key)) changes.push({ of: 'occupant', after: view.occupant(key) });
    }
    for (const [key, { occupant, until }] of this.released) {
      if (now < until) nextAt = Math.min(nextAt, until);
      else if (this.released.delete(key)) changes.push({ of: 'occupant', before: occupant });
    }
    for (const before of this.terminating.values()) {
      const at = stuckAt(before);
      if (now < at) nextAt = Math.min(nextAt, at);
      else if (at > this.expiredAt) changes.push({ of: 'occupant', before, after: asFixed(before, now) });
    }
    this.expiredAt = now;
    return { changes, nextAt };
  }
}
