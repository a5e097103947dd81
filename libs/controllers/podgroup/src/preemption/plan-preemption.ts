import { parseKey } from '@tutti/kube';
import { addTo } from '../cluster/resources.ts';
import type { ClusterView, Occupant } from '../cluster/view.ts';
import { groupBy } from '../placement/collections.ts';
import type { Shortfall } from '../placement/request.ts';
import type { Candidate, Victim } from '../queue/verdict.ts';
import { preemptingPriorityOf, priorityOf } from './priority.ts';
import type { NoPreemption, PreemptionPlan } from './result.ts';
import { type Place, selectVictims, without } from './select-victims.ts';
import { brokenGangs, type Target } from './target.ts';

export interface Rules {
  place: Place;
  /** No occupant has a lower one. */
  lowestPriority: number;
  /** Those of these bound pods that may be preempted at all. */
  targetsAmong(occupants: readonly Occupant[]): Target[];
  mayEvictIn(namespace: string): boolean;
}

/** Whom a gang that does not fit would have to preempt. */
export function planPreemption(
  candidate: Candidate,
  cluster: ClusterView,
  rules: Rules,
): PreemptionPlan | NoPreemption {
  const priority = preemptingPriorityOf(candidate.members);
  if (priority === -Infinity) return { fits: false, isEasedBy: () => false };
  // A gang with nominations may have only terminating pods left to wait for, and must not give up its room.
  if (rules.lowestPriority >= priority && !candidate.members.some(({ status }) => status?.nominatedNodeName))
    return {
      fits: false,
      isEasedBy: (change) => change.of === 'occupant' && (change.after?.priority ?? Infinity) < priority,
    };

  const standing = standingOf(candidate);
  const occupants = groupBy(cluster.occupants(), standing);
  const lower = occupants.get('lower') ?? [];
  const targets = rules.targetsAmong(lower).filter((target) => target.priority < priority);
  const now = cluster.without(occupants.get('outranked') ?? []);
  const soon = now.without(occupants.get('terminating') ?? []);
  const utmost = rules.place(candidate, without(soon, targets));
  if (!utmost.fits) return noPreemption(utmost, standing, targets.length < lower.length);

  const victims = selectVictims(candidate, { place: rules.place, view: soon, targets });
  const atOnce = victims && rules.place(candidate, without(now, victims));
  const placement = atOnce?.fits ? atOnce : victims && rules.place(candidate, without(soon, victims));
  // There is room, but not for the members that may take it.
  if (!victims || !placement?.fits) return { fits: false, isEasedBy: () => true };

  const all = [...victims.map(victimOf), ...[...brokenGangs(victims)].flatMap(({ unbound }) => unbound)];
  return {
    ...placement,
    victims: all.filter(({ namespace }) => rules.mayEvictIn(namespace)),
    awaitsTermination: !atOnce?.fits,
  };
}

/** `outranked` is a nomination that takes no room from the members: their own, or one of lower priority. */
type Standing = 'terminating' | 'outranked' | 'lower' | 'stays';

function standingOf({ id, members }: Candidate): (occupant: Occupant) => Standing {
  const highest = preemptingPriorityOf(members);
  const lowest = members.reduce((least, member) => Math.min(least, priorityOf(member)), Infinity);
  const own = new Set(members.map(({ metadata }) => metadata.uid));
  return ({ uid, state, priority, group }) => {
    if (state === 'terminating') return state;
    if (group === id) return state === 'nominated' && own.has(uid) ? 'outranked' : 'stays';
    if (state === 'nominated') return priority < lowest ? 'outranked' : 'stays';
    return priority < highest ? 'lower' : 'stays';
  };
}

/** Puts a change to the shortfall as it would look with every possible victim gone. */
function noPreemption(
  utmost: Shortfall,
  standing: (occupant: Occupant) => Standing,
  hasProtectedGang: boolean,
): NoPreemption {
  const ifStaying = (occupant?: Occupant): Occupant | undefined =>
    occupant && standing(occupant) === 'stays' ? occupant : undefined;
  return {
    fits: false,
    isEasedBy(change, cluster) {
      if (change.of === 'occupant') {
        // The member that protected its gang may be the one that leaves.
        if (hasProtectedGang && change.before?.group !== undefined) return true;
        change = { ...change, before: ifStaying(change.before), after: ifStaying(change.after) };
        if (!change.before && !change.after) return false;
      }
      return utmost.isEasedBy(change, {
        nodes: cluster.nodes,
        freeOn(node) {
          const free = { ...cluster.freeOn(node) };
          for (const occupant of cluster.occupantsOf(node))
            if (!ifStaying(occupant)) addTo(free, occupant.requests);
          return free;
        },
      });
    },
  };
}

function victimOf({ occupant: { key, namespace, uid } }: Target): Victim {
  return { namespace, name: parseKey(key).name, uid };
}
