// Most changes in a cluster concern no waiting gang. Those are dealt with without a walk down the line.
import type { ClusterChange } from '../cluster/view.ts';
import { ensure } from '../placement/collections.ts';
import { concernOf } from './concern.ts';
import type { Entry } from './entry.ts';
import type { Line } from './line.ts';
import type { Outlooks } from './outlooks.ts';

/** A summary of the line after a whole pass. It is good until a gang comes, goes or changes. */
export class Calm {
  /** The gangs with a bottleneck, by what would widen it. */
  private readonly blocked = new Map<string, Entry[]>();
  /** The gangs that any change may concern. */
  private readonly exposed: Entry[] = [];

  constructor(
    private readonly line: Line,
    /** When the next pass is due in any case. */
    readonly until: number,
  ) {
    for (const entry of line.order) {
      const { decision } = entry;
      if (decision?.is !== 'held' || !decision.bottleneck || decision.isUpsetBy) this.exposed.push(entry);
      else ensure(this.blocked, decision.bottleneck.id, () => []).push(entry);
    }
  }

  /** Forgets the logged changes if they concern nobody. False if a pass is needed. */
  absorbs(now: number, outlooks: Outlooks): boolean {
    const { changes, forgotten, rewording } = this.line;
    if (now >= Math.min(this.until, rewording.dueAt) || changes.length > MAX_CHANGES) return false;
    if (changes.length === 0 || changes.some(({ change }) => change.of !== 'occupant')) return false;
    const isConcerned = (entry: Entry): boolean =>
      entry.decision !== undefined &&
      concernOf(entry, entry.decision, changes, 0, () => outlooks.roomsOf(entry)) !== undefined;
    const near = new Set(changes.flatMap(({ change }) => this.near(change)));
    if (this.exposed.some(isConcerned) || [...near].some(isConcerned)) return false;
    this.line.forget(forgotten + changes.length);
    return true;
  }

  /** The gangs that count on a pod's node, or for one of whose members it has left room. */
  private near(change: ClusterChange): Entry[] {
    const node = change.of === 'occupant' ? change.after?.node : undefined;
    const widened = [...this.blocked.values()].filter(
      ([first]) => first?.decision?.bottleneck?.widenedBy(change) !== undefined,
    );
    return [...(this.line.bookings.earmarking.get(node ?? '') ?? []), ...widened.flat()];
  }
}

/** More are left to a pass, which yields to the event loop. */
const MAX_CHANGES = 100;
