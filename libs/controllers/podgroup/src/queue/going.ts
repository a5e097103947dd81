// Which pods a waiting gang may count on going. It must never keep idle room while it waits for any other.
import type { Pod } from '@tutti/kube';
import { isExtended } from '../cluster/resources.ts';
import type { ClusterView, Occupant } from '../cluster/view.ts';
import { ensure } from '../placement/collections.ts';
import { rulesOf } from '../placement/pod-rules.ts';
import { preemptingPriorityOf, priorityOf } from '../preemption/priority.ts';
import type { Lack } from './earmark.ts';
import type { Planner } from './planner.ts';
import type { Candidate } from './verdict.ts';

export interface Going {
  /** Equal for gangs with no bound member that count on the same pods. */
  name: string;
  mayGo: (occupant: Occupant) => boolean;
}

export const isLeaving = ({ state }: Occupant): boolean => state === 'terminating';

export function othersOf({ bound }: Candidate): (occupant: Occupant) => boolean {
  const own = new Set(bound.map(({ metadata }) => metadata.uid));
  return ({ uid }) => !own.has(uid);
}

/** The pods that end by themselves, and those that the gang can preempt once the others have ended. */
export function goingFor(candidate: Candidate, lack: Lack, view: ClusterView, planner: Planner): Going {
  const priority = weakestPriorityOf(candidate.members, lack);
  // Nothing is preempted for a device.
  const needsDevices = candidate.members.some((pod) => planner.mayUseDevices(pod, view));
  const isOthers = othersOf(candidate);
  const isShielded = shieldedFrom(priority, planner);
  const mayPreempt = (occupant: Occupant): boolean =>
    occupant.priority < priority && !(needsDevices && holdsDevices(occupant, view)) && !isShielded(occupant);
  return {
    name: `ended, or below ${priority}${needsDevices ? ' with no device' : ''}`,
    mayGo: (occupant) =>
      (occupant.hasEnd || isLeaving(occupant) || mayPreempt(occupant)) && isOthers(occupant),
  };
}

/** A member preempts only for itself, so a launcher's priority gets its workers no GPU. */
function weakestPriorityOf(members: readonly Pod[], { resources }: Lack): number {
  const needy = members.filter((pod) => resources.some((name) => name in rulesOf(pod).requests));
  return (needy.length > 0 ? needy : members).reduce(
    (least, pod) => Math.min(least, preemptingPriorityOf([pod])),
    Infinity,
  );
}

function holdsDevices({ claims, requests, node }: Occupant, { nodes }: ClusterView): boolean {
  const isServed = (name: string): boolean => isExtended(name) && !nodes.get(node)?.allocatable[name];
  return claims?.devices !== undefined || Object.keys(requests).some(isServed);
}

/** Whether a pod's gang has a member that is not below this priority, or may have one for all that Tutti knows. */
function shieldedFrom(priority: number, planner: Planner): (occupant: Occupant) => boolean {
  const byGroup = new Map<string, (uid: string) => boolean>();
  const lookUp = (occupant: Occupant): ((uid: string) => boolean) => {
    const gangs = planner
      .gangsBeside(occupant)
      ?.filter(({ live }) => live.some((pod) => priorityOf(pod) >= priority));
    const members = new Set(gangs?.flatMap(({ live }) => live.map(({ metadata }) => metadata.uid)));
    return (uid) => !gangs || members.has(uid);
  };
  return (occupant) =>
    occupant.group !== undefined && ensure(byGroup, occupant.group, () => lookUp(occupant))(occupant.uid);
}
