// What some changes in the cluster mean for one gang. It runs for every gang and change, so most answers are quick.
import type { Decision } from './assess.ts';
import { byTurn, type Entry } from './entry.ts';
import type { Rooms } from './hints.ts';
import type { LoggedChange } from './line.ts';

/** With `wanted` it still cannot fit, but should count on those nodes. */
export type Concern = 'assess' | { wanted: readonly string[] } | undefined;

/** Looks at the changes from `first` on. */
export function concernOf(
  entry: Entry,
  decision: Decision,
  changes: readonly LoggedChange[],
  first: number,
  roomsOf: () => Rooms,
): Concern {
  const { bottleneck, earmark } = entry;
  let rooms: Rooms | undefined;
  let freed: Set<string> | undefined;
  for (let index = first; index < changes.length; index++) {
    const { change, behind } = changes[index] ?? {};
    if (!change || (behind && byTurn(behind, entry) >= 0)) continue;
    if (!behind && decision.isUpsetBy?.(change, (rooms ??= roomsOf()))) return 'assess';
    if (bottleneck && (change.of === 'occupant' || change.of === 'node')) {
      const node = bottleneck.widenedBy(change);
      if (node === undefined) continue;
      freed ??= new Set();
      // If each gang moved into what the one ahead has given up, one change would ripple down the whole line.
      if (!behind) freed.add(node);
    } else if (decision.isEasedBy(change, (rooms ??= roomsOf()))) return 'assess';
  }
  if (!bottleneck || !freed) return undefined;
  const room = (rooms ?? roomsOf()).behind;
  if (!bottleneck.holds(room)) return 'assess';
  if (decision.is !== 'held' || !decision.keepsPlace) return undefined;
  const wanted = [...freed].filter((node) => bottleneck.wants(node, earmark, room));
  return wanted.length > 0 ? { wanted } : undefined;
}
