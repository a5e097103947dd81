import type { ClusterCache } from '../cluster/cache.ts';
import type { Occupant } from '../cluster/view.ts';

/** Counts occupants by priority, so that a gang with nobody below it costs no look at them. */
export class OccupantPriorities {
  private readonly counts = new Map<number, number>();

  constructor(cluster: ClusterCache) {
    for (const occupant of cluster.view().occupants()) this.count(occupant, 1);
    cluster.subscribe((change) => {
      if (change.of !== 'occupant') return;
      this.count(change.after, 1);
      this.count(change.before, -1);
    });
  }

  get lowest(): number {
    return Math.min(...this.counts.keys());
  }

  private count(occupant: Occupant | undefined, step: 1 | -1): void {
    if (!occupant) return;
    const count = (this.counts.get(occupant.priority) ?? 0) + step;
    if (count > 0) this.counts.set(occupant.priority, count);
    else this.counts.delete(occupant.priority);
  }
}
