// When earmarks are made. Each costs a plan, so a gang gets one only when there is idle room to keep.
import { earmarkFor } from './assess.ts';
import type { Earmark } from './earmark.ts';
import type { Entry } from './entry.ts';
import { hindranceBy } from './hindrance.ts';
import type { Line } from './line.ts';
import type { Outlooks } from './outlooks.ts';
import type { Planner } from './planner.ts';
import type { Nodes } from './verdict.ts';

/** After this many gangs have turned freed room down, the rest stay with the earmarks that they have. */
const MAX_REFUSALS = 3;

/** For one pass. */
export class Earmarker {
  private refusals = 0;

  constructor(
    private readonly line: Line,
    private readonly planner: Planner,
    private readonly outlooks: () => Outlooks,
  ) {}

  set(entry: Entry, earmark: Earmark | undefined): void {
    if (entry.earmark ?? earmark) this.outlooks().forgetEarmarks();
    this.line.bookings.earmark(entry, earmark);
  }

  /** The first gang that can use freed room keeps it, and the room then concerns none of the rest. */
  extend(entry: Entry, freed: readonly string[]): void {
    const { candidate, decision } = entry;
    if (decision?.is !== 'held' || this.refusals >= MAX_REFUSALS) return;
    const made = earmarkFor(candidate, decision.lack, this.outlooks().of(entry), this.planner);
    if (freed.some((node) => made.has(node))) this.set(entry, made);
    else this.refusals += 1;
    // Its message is the first to be brought up to date.
    entry.assessedAt = 0;
  }

  /** Before a gang takes these nodes, the gangs ahead that have yet to say which room they count on say so. */
  askAhead(entry: Entry, nodes: Nodes, isTimeUp: () => boolean): 'none' | 'earmarked' | 'time is up' {
    if (entry.candidate.bound.length > 0) return 'none';
    const mayHinder = hindranceBy(entry.candidate, nodes, this.outlooks().of(entry).open);
    for (const other of this.line.order) {
      if (other === entry) break;
      const { candidate, decision, earmark } = other;
      if (decision?.is !== 'held' || !decision.keepsPlace || earmark) continue;
      if (!mayHinder(candidate, decision.lack)) continue;
      if (isTimeUp()) return 'time is up';
      const made = earmarkFor(candidate, decision.lack, this.outlooks().of(other), this.planner);
      this.set(other, made);
      if ([...nodes.values()].some((node) => made.has(node))) return 'earmarked';
    }
    return 'none';
  }
}
