// Who has reserved or earmarked which room.
import type { ClusterChange, Occupant } from '../cluster/view.ts';
import type { Earmark, NodeEarmark } from './earmark.ts';
import { byTurn, type Entry } from './entry.ts';
import type { Reservation } from './reservation.ts';

export class Bookings {
  readonly reserving = new Set<Entry>();
  /** By node, in the order of the queue. */
  readonly earmarking = new Map<string, Entry[]>();

  /** `announce` gets each booking that comes or goes. An earmark concerns only the gangs `behind` its own. */
  constructor(private readonly announce: (change: ClusterChange, behind?: Entry) => void) {}

  reserve(entry: Entry, reservation: Reservation | undefined): void {
    const before = entry.reservation?.members ?? [];
    entry.reservation = reservation;
    if (reservation) this.reserving.add(entry);
    else this.reserving.delete(entry);
    const after = reservation?.members ?? [];
    for (const member of movedOf(before, after)) this.announce({ of: 'occupant', before: member });
    for (const member of movedOf(after, before)) this.announce({ of: 'occupant', after: member });
  }

  /** The nominations of a gang that has been released hold its room from now on. */
  handOver(entry: Entry): void {
    entry.reservation = undefined;
    this.reserving.delete(entry);
  }

  earmark(entry: Entry, earmark: Earmark | undefined): void {
    const before = entry.earmark;
    entry.earmark = earmark;
    for (const node of before?.keys() ?? []) {
      const others = this.earmarking.get(node)?.filter((each) => each !== entry) ?? [];
      if (others.length > 0) this.earmarking.set(node, others);
      else this.earmarking.delete(node);
    }
    for (const node of earmark?.keys() ?? [])
      this.earmarking.set(node, [...(this.earmarking.get(node) ?? []), entry].sort(byTurn));
    for (const member of movedOf(membersOf(before), membersOf(earmark)))
      this.announce({ of: 'occupant', before: member }, entry);
  }

  /** The earmarks on a node that this gang must respect. One with members on nodes holds room, and must be let finish. */
  aheadOf(entry: Entry, node: string): NodeEarmark[] {
    const ahead: NodeEarmark[] = [];
    if (entry.candidate.bound.length > 0) return ahead;
    for (const other of this.earmarking.get(node) ?? []) {
      const earmark = other.earmark?.get(node);
      if (!earmark || byTurn(other, entry) >= 0) break;
      ahead.push(earmark);
    }
    return ahead;
  }
}

function membersOf(earmark: Earmark | undefined): Occupant[] {
  return [...(earmark?.values() ?? [])].flatMap(({ members }) => members);
}

/** Those of `these` that `those` do not have on the same node. */
function movedOf(these: readonly Occupant[], those: readonly Occupant[]): Occupant[] {
  const nodes = new Map(those.map(({ uid, node }) => [uid, node]));
  return these.filter(({ uid, node }) => nodes.get(uid) !== node);
}
