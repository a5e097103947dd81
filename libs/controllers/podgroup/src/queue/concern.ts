// What some changes in the cluster mean for one gang. It runs for every gang and change, so most answers are quick.
import type { ClusterChange } from '../cluster/view.ts';
import type { Decision } from './assess.ts';
import type { Earmark, Lack } from './earmark.ts';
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
  const [{ bottleneck }, { earmark }] = [decision, entry];
  let rooms: Rooms | undefined;
  let widened: Map<string, { isFreed: boolean }> | undefined;
  for (let index = first; index < changes.length; index++) {
    const { change, behind } = changes[index] ?? {};
    if (!change || (behind && byTurn(behind, entry) >= 0)) continue;
    if (!behind && decision.isUpsetBy?.(change, (rooms ??= roomsOf()))) return 'assess';
    if (earmark && decision.is === 'held' && spoils(change, earmark, decision.lack)) return 'assess';
    if (bottleneck && (change.of === 'occupant' || change.of === 'node')) {
      const node = bottleneck.widenedBy(change);
      if (node === undefined) continue;
      widened ??= new Map();
      if (!behind || !widened.has(node)) widened.set(node, { isFreed: !behind });
    } else if (decision.isEasedBy(change, (rooms ??= roomsOf()))) return 'assess';
  }
  if (!bottleneck || !widened) return undefined;
  const room = (rooms ?? roomsOf()).behind;
  const usable = [...widened].filter(([node]) => bottleneck.hasPlaceOn(node, room));
  if (usable.length === 0) return undefined;
  if (!bottleneck.holds(room)) return 'assess';
  // A gang gets its first earmark when a later one is about to take room.
  if (decision.is !== 'held' || !decision.keepsPlace || !earmark) return undefined;
  // If each gang moved into what the one ahead has given up, one change would ripple down the whole line.
  const wanted = usable.flatMap(([node, { isFreed }]) =>
    isFreed && bottleneck.wants(node, earmark, room) ? node : [],
  );
  return wanted.length > 0 ? { wanted } : undefined;
}

/** An earmark that can no longer come true must not keep others from idle room. */
function spoils(change: ClusterChange, earmark: Earmark, { resources }: Lack): boolean {
  if (change.of === 'node') return earmark.has(change.before?.name ?? '');
  if (change.of !== 'occupant' || !change.after) return false;
  const { node, hasEnd, requests } = change.after;
  return !hasEnd && earmark.has(node) && resources.some((name) => name in requests);
}
