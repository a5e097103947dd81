import type { Pod } from '@tutti/kube';
import type { Occupant } from '../cluster/view.ts';
import { groupBy } from '../placement/collections.ts';
import type { Budget } from './budgets.ts';
import { priorityOf } from './priority.ts';
import type { Target, TargetGang } from './target.ts';

export interface LiveGang {
  live: readonly Pod[];
  quorum: number;
}

/** What must be known of a pod beyond its room. */
export interface TargetLookups {
  budgetsOf(occupant: Occupant): readonly Budget[];
  /** The gangs of the group that this pod's label names. None if it does not exist; undefined if Tutti cannot tell. */
  gangsBeside(occupant: Occupant): readonly LiveGang[] | undefined;
}

/** These bound pods, each tied to its gang. A pod is left out if its gang could not be evicted whole. */
export function targetsAmong(occupants: readonly Occupant[], lookups: TargetLookups): Target[] {
  return [...groupBy(occupants, ({ group }) => group)].flatMap(([group, members]) => {
    const gangs = group !== undefined && members[0] ? lookups.gangsBeside(members[0]) : [];
    if (!gangs) return [];
    const targets = members.map((occupant): Target => ({
      occupant,
      priority: occupant.priority,
      budgets: lookups.budgetsOf(occupant),
    }));
    const byUid = new Map(gangs.length > 0 ? targets.map((target) => [target.occupant.uid, target]) : []);
    for (const gang of gangs) tie(gang, byUid);
    return targets;
  });
}

function tie({ live, quorum }: LiveGang, byUid: ReadonlyMap<string, Target>): void {
  const bound = live.flatMap(({ metadata }) => byUid.get(metadata.uid) ?? []);
  // With a quorum of one, no member depends on another.
  const unbound = quorum > 1 ? live.filter(({ metadata }) => !byUid.has(metadata.uid)) : [];
  const gang: TargetGang = {
    bound,
    unbound: unbound.map(({ metadata: { namespace = '', name, uid } }) => ({ namespace, name, uid })),
    spare: Math.max(bound.length - quorum, 0),
  };
  const priority = live.reduce((highest, pod) => Math.max(highest, priorityOf(pod)), -Infinity);
  for (const target of bound) Object.assign(target, { gang, priority });
}
