// Whether a change in the cluster is worth a new look at a waiting gang, as with the scheduler's queueing hints.
import { addTo, type ResourceList } from '../cluster/resources.ts';
import type { ClusterChange, ClusterView, Occupant } from '../cluster/view.ts';
import type { Shortfall } from '../placement/request.ts';

export type Room = Pick<ClusterView, 'nodes' | 'freeOn' | 'occupantsOf'>;

export interface Rooms {
  /** All that the gang could have. */
  open: Room;
  /** Less what is earmarked for the gangs ahead. */
  behind: Room;
}

export type Hint = (change: ClusterChange, rooms: Rooms) => boolean;

/** The hint of a shortfall that was found in a view without some occupants. */
export function hintWithout(
  shortfall: Shortfall,
  of: keyof Rooms,
  isGone: (occupant: Occupant) => boolean,
): Hint {
  const ifStaying = (occupant?: Occupant): Occupant | undefined =>
    occupant && !isGone(occupant) ? occupant : undefined;
  return (change, rooms) => {
    if (change.of === 'occupant') {
      const before = ifStaying(change.before);
      const after = ifStaying(change.after);
      if (!before && !after) return false;
      if (before !== change.before || after !== change.after) change = { of: 'occupant', before, after };
    }
    const room = rooms[of];
    const freeOn = (node: string): ResourceList => {
      let free: Record<string, number> | undefined;
      for (const occupant of room.occupantsOf(node))
        if (isGone(occupant)) addTo((free ??= { ...room.freeOn(node) }), occupant.requests);
      return free ?? room.freeOn(node);
    };
    return shortfall.isEasedBy(change, { nodes: room.nodes, freeOn });
  };
}

export function either(first: Hint, second: Hint): Hint {
  return (change, rooms) => first(change, rooms) || second(change, rooms);
}

/** True for a change on a gang's planned nodes, other than its own nominations. */
export function touching(id: string, nodes: Iterable<string>): Hint {
  const names = new Set(nodes);
  const isInTheWay = (occupant?: Occupant): boolean =>
    occupant !== undefined &&
    names.has(occupant.node) &&
    (occupant.group !== id || occupant.state !== 'nominated');
  return (change) => {
    if (change.of === 'occupant') return isInTheWay(change.before) || isInTheWay(change.after);
    return change.of !== 'node' || names.has((change.before ?? change.after)?.name ?? '');
  };
}

/** For nominations that stand, which only a higher priority or a change to their nodes can undo. */
export function outranking(id: string, priority: number, nodes: Iterable<string>): Hint {
  const touches = touching(id, nodes);
  return (change, rooms) =>
    (change.of !== 'occupant' || (change.after?.priority ?? -Infinity) > priority) && touches(change, rooms);
}
