// Most changes in a cluster touch nothing that a waiting gang lacks. Those are dealt with without a walk down the line.
import type { ClusterChange } from '../cluster/view.ts';
import { concernOf } from './concern.ts';
import type { Entry } from './entry.ts';
import type { Line } from './line.ts';
import type { Outlooks } from './outlooks.ts';

/** A summary of the line after a whole pass. It is good until a gang comes, goes or changes. */
export class Calm {
  /** What the gangs with a bottleneck lack. */
  private readonly scarce = new Set<string>();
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
      else
        for (const name of [decision.bottleneck.supply.resource, ...decision.lack.resources])
          this.scarce.add(name);
    }
  }

  /** Forgets the logged changes if they concern nobody. False if a pass is needed. */
  absorbs(now: number, outlooks: Outlooks): boolean {
    const { changes, forgotten, rewording } = this.line;
    if (now >= Math.min(this.until, rewording.dueAt) || changes.length > MAX_CHANGES) return false;
    const isConcerned = (entry: Entry): boolean =>
      entry.decision !== undefined &&
      concernOf(entry, entry.decision, changes, 0, () => outlooks.roomsOf(entry)) !== undefined;
    if (changes.length === 0 || changes.some(({ change }) => this.touchesScarce(change))) return false;
    if (this.exposed.some(isConcerned)) return false;
    this.line.forget(forgotten + changes.length);
    return true;
  }

  private touchesScarce(change: ClusterChange): boolean {
    if (change.of !== 'occupant') return true;
    const asked = { ...change.before?.requests, ...change.after?.requests };
    return Object.keys(asked).some((name) => this.scarce.has(name));
  }
}

/** More are left to a pass, which yields to the event loop. */
const MAX_CHANGES = 100;
