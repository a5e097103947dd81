// What can be done for one gang, in the cluster as that gang may see it. It is pure.
import { keyOf } from '@tutti/kube';
import { type Cause, listOf } from '@tutti/runtime';
import type { ClusterView, Occupant } from '../cluster/view.ts';
import { rulesOf } from '../placement/pod-rules.ts';
import type { Placement, Shortfall } from '../placement/request.ts';
import { allowedNodes } from '../placement/sites.ts';
import { preemptingPriorityOf } from '../preemption/priority.ts';
import type { Bottleneck } from './bottleneck.ts';
import { type Earmark, earmarkOf, type Lack, planAhead } from './earmark.ts';
import { goingFor, isLeaving, othersOf } from './going.ts';
import { either, type Hint, hintWithout, outranking, touching } from './hints.ts';
import { stuckAt } from './in-flight.ts';
import { type Planner, preferring } from './planner.ts';
import type { Candidate, Nodes, Victim } from './verdict.ts';

export interface Outlook {
  /** With every promise of room that the gang must respect. */
  open: ClusterView;
  /** Also with the earmarks of the gangs ahead. It is `open` itself if there are none. */
  behind(): ClusterView;
  /** The pods that are terminating or being evicted, and are not stuck. */
  leaving: readonly Occupant[];
  /** `open.withoutAll`, shared among the gangs that give the same name. */
  without(name: string | undefined, isGone: (occupant: Occupant) => boolean): ClusterView;
  /** The gang ahead for which room is kept on these nodes, and what it waits for. */
  aheadOn(nodes: Nodes): { name: string; resources: readonly string[] };
  /** Proof that even preemption would leave the gang short of one of these. */
  bottleneckIn(lack: Lack): Bottleneck | undefined;
  /** Whether the pod's gang waits in the queue, or for the scheduler to give it back its quorum. */
  isPartlyPlaced(occupant: Occupant): boolean;
  hasPendingPodBelow(priority: number): boolean;
}

/** What the queue remembers of a gang. */
export interface History {
  /** The nodes that it has reserved. */
  held?: Nodes;
  /** Its members may have changed since those were planned. */
  isRenewed: boolean;
  mayNominate: boolean;
  hasEvicted: boolean;
  previous?: Decision;
  /** A search that gave up is due to go on. */
  retry?: number;
  hasEarmark: boolean;
}

export type Decision = {
  /** Whether the gang may be able to take a further step. */
  isEasedBy: Hint;
  /** Whether the decision may be wrong even though the gang cannot: it has a future now, or has lost its own. */
  isUpsetBy?: Hint;
  /** While it holds, it stands in for `isEasedBy` as far as pods and nodes go. */
  bottleneck?: Bottleneck;
} & (
  | { is: 'fitting'; nodes: Nodes; unjudged: readonly string[] }
  | { is: 'evicting'; nodes: Nodes; victims: readonly Victim[] }
  /** It is nominated to room that pods still use. With `lack`, those have yet to end. */
  | { is: 'awaiting'; nodes: Nodes; cause: Cause; lacksNodes: boolean; until?: number; lack?: Lack }
  | {
      is: 'held';
      cause: Cause;
      lacksNodes: boolean;
      lack: Lack;
      keepsPlace: boolean;
      earmark?: Earmark;
      isCutShort?: boolean;
    }
);

export function assess(candidate: Candidate, history: History, outlook: Outlook, planner: Planner): Decision {
  const { held, isRenewed, mayNominate } = history;
  const { open, leaving } = outlook;
  const standing = held && planner.now.verify(candidate, held, open);
  if (standing && (!isRenewed || standing.nodes.size === candidate.members.length))
    return fitting(candidate, standing);
  const request = preferring(candidate, held);
  const behind = outlook.behind();
  const now = planner.now.plan({ ...request, retry: history.retry }, behind);
  if (now.fits) return fitting(candidate, now);
  if (standing) return fitting(candidate, standing);

  const fitsNow: Hint = (change, rooms) => now.isEasedBy(change, rooms.behind);
  const bottleneck = outlook.bottleneckIn(now);
  const waiting = { request, history, outlook, planner, now, lack: now, bottleneck, isEasedBy: fitsNow };
  if (!mayNominate) return holding(waiting);
  if (bottleneck && !held) return outlastingLowerPods(waiting) ?? holding(waiting);

  const soon =
    leaving.length === 0
      ? now
      : ((held && planner.now.verify(candidate, held, open.without(leaving))) ??
        planner.now.plan(request, behind.without(leaving)));
  if (soon.fits) return awaitingTermination(waiting, soon.nodes);

  const preemption = planner.preempt(request, withoutOwn(candidate, behind));
  if (preemption.fits) {
    const { nodes, victims, awaitsTermination } = preemption;
    if (victims.length === 0)
      return awaitsTermination ? awaitingTermination(waiting, nodes) : fitting(candidate, preemption);
    return {
      is: 'evicting',
      nodes,
      victims,
      isEasedBy: either(touching(candidate.id, nodes.values()), fitsNow),
    };
  }
  const fitsSoon = hintWithout(soon, 'behind', isLeaving);
  const isEasedBy: Hint = (change, rooms) =>
    fitsSoon(change, rooms) || preemption.isEasedBy(change, rooms.behind);
  return outlastingLowerPods(waiting) ?? holding({ ...waiting, lack: soon, isEasedBy });
}

/** A gang that does not fit now. */
interface Waiting {
  request: Candidate;
  history: History;
  outlook: Outlook;
  planner: Planner;
  now: Shortfall;
  /** What it will still lack once the terminating pods have gone. */
  lack: Lack;
  bottleneck?: Bottleneck;
  isEasedBy: Hint;
}

/** Its own nominations would make its nodes look full, and so drive it to others. */
function withoutOwn({ members }: Candidate, view: ClusterView): ClusterView {
  const own = members.flatMap(({ metadata }) => view.occupant(keyOf(metadata)) ?? []);
  return view.without(own.filter(({ state }) => state === 'nominated'));
}

function fitting({ id }: Candidate, { nodes, unjudged }: Pick<Placement, 'nodes' | 'unjudged'>): Decision {
  return { is: 'fitting', nodes, unjudged, isEasedBy: touching(id, nodes.values()) };
}

function awaitingTermination({ request, history, outlook, isEasedBy }: Waiting, nodes: Nodes): Decision {
  const names = new Set(nodes.values());
  const near = outlook.leaving.filter(({ node }) => names.has(node));
  // Anti-affinity and spread reach beyond a node.
  const awaited = near.length > 0 ? near : outlook.leaving;
  const isPreempting = history.hasEvicted || awaited.some(({ priority }) => priority < request.priority);
  const cause = {
    reason: isPreempting ? 'Preempting' : 'Reserving',
    message: `waiting for ${listOf(awaited.map(({ key }) => key).sort())} to terminate`,
  };
  return {
    is: 'awaiting',
    nodes,
    cause,
    lacksNodes: false,
    until: awaited.reduce((first, each) => Math.min(first, stuckAt(each)), Infinity),
    isEasedBy: either(touching(request.id, names), isEasedBy),
  };
}

/** Whether pods of lower priority could take the gang's room, and it could not take it back. */
export function isDefenceless({ members, priority }: Candidate): boolean {
  return preemptingPriorityOf(members) < priority;
}

/**
 * Only a nomination keeps ordinary pods away. It keeps those of the gang's own priority away too, so the gang gets
 * one only while pods of lower priority are in its way, or wait for a node.
 */
function outlastingLowerPods(waiting: Waiting): Decision | undefined {
  const { request, history, outlook, planner, now, bottleneck, isEasedBy } = waiting;
  if (!isDefenceless(request)) return undefined;
  // A gang that is partly placed ends only if it is let finish, and a nomination could prevent that.
  const isGone = (occupant: Occupant): boolean =>
    isLeaving(occupant) ||
    (occupant.state === 'bound' && occupant.hasEnd && !outlook.isPartlyPlaced(occupant));
  const { held, previous } = history;
  const isLower = ({ priority }: Occupant): boolean => priority < request.priority;
  const isRival = (occupant: Occupant): boolean =>
    isLower(occupant) &&
    (now.resources.length === 0 || now.resources.some((name) => name in occupant.requests));
  const isThreatened =
    (previous?.is === 'awaiting' && previous.lack !== undefined) ||
    outlook.hasPendingPodBelow(request.priority);
  if (!isThreatened && ![...outlook.open.occupants()].some(isRival)) return undefined;
  const kept = held && planner.later.verify(request, held, outlook.without('ended and not waiting', isGone));
  // A pod that a gang ahead waits for has the priority Infinity.
  const isInReach = (occupant: Occupant): boolean =>
    isGone(occupant) && (occupant.priority < Infinity || isLeaving(occupant));
  const placement =
    kept ??
    planAhead(request, now, {
      view: withoutOwn(request, outlook.behind()),
      isGone: isInReach,
      placer: planner.later,
    });
  if (!placement) return undefined;
  const names = new Set(placement.nodes.values());
  if (!isThreatened && ![...names].some((node) => [...outlook.open.occupantsOf(node)].some(isRival)))
    return undefined;
  return {
    is: 'awaiting',
    nodes: placement.nodes,
    cause: {
      reason: 'WaitingForRoom',
      message: `${now.message}; its nodes are kept from pods of lower priority`,
    },
    lacksNodes: now.lacksNodes,
    lack: { resources: now.resources },
    bottleneck,
    isEasedBy,
    isUpsetBy: outranking(request.id, request.priority, names),
  };
}

function holding({
  request,
  history,
  outlook,
  planner,
  now,
  lack,
  bottleneck,
  isEasedBy,
}: Waiting): Decision {
  const own = outlook.behind() === outlook.open ? now : planner.now.plan(request, outlook.open);
  const held = {
    is: 'held',
    lack: { resources: lack.resources },
    bottleneck,
    isEasedBy,
    isCutShort: now.isCutShort,
  } as const;
  // A first earmark can wait until there is idle room to keep.
  const earmark = (): Earmark | undefined =>
    history.hasEarmark ? earmarkFor(request, lack, outlook, planner) : undefined;
  if (own.fits) {
    const { name, resources } = outlook.aheadOn(own.nodes);
    const message = `behind ${name}, which waits for ${resources.join(', ') || 'room'}`;
    return {
      ...held,
      cause: { reason: 'Queued', message },
      lacksNodes: false,
      keepsPlace: true,
      earmark: earmark(),
    };
  }

  const { lacksNodes } = own;
  const message = own.message + (history.mayNominate ? '' : CANNOT_NOMINATE);
  const keeping = { ...held, cause: { reason: 'WaitingForRoom', message }, lacksNodes, keepsPlace: true };
  // An earmark is also the cheaper proof that the gang will fit.
  const renewed = earmark();
  if (renewed?.size) return { ...keeping, earmark: renewed };

  const { name, mayGo } = goingFor(request, lack, outlook.open, planner);
  if (fitsOnFewNodes(request, outlook.open, mayGo, planner)) return { ...keeping, earmark: renewed };
  const planWithout = (id: string, isGone: (occupant: Occupant) => boolean): Placement | Shortfall =>
    planner.later.plan(request, outlook.without(request.bound.length === 0 ? id : undefined, isGone));
  const later = planWithout(name, mayGo);
  if (later.fits) return { ...keeping, earmark: renewed };

  const blocked = { ...held, lacksNodes, keepsPlace: false, isUpsetBy: hintWithout(later, 'open', mayGo) };
  const priority = preemptingPriorityOf(request.members);
  const mayPreemptMore = (): boolean =>
    priority > -Infinity &&
    [...outlook.open.occupants()].some((each) => each.priority < priority && !mayGo(each));
  // Most gangs cannot fit now if they cannot fit later, and so need no look when a pod with an end goes.
  if (!later.isCutShort && !request.members.some(needsOtherPods) && !mayPreemptMore())
    blocked.isEasedBy = () => false;
  const isOthers = othersOf(request);
  if (!planWithout('all', isOthers).fits) return { ...blocked, cause: { reason: 'DoesNotFit', message } };
  const waitsForGangs = planWithout(
    `${name}, or in a gang`,
    (each) => mayGo(each) || (each.group !== undefined && isOthers(each)),
  ).fits;
  return {
    ...blocked,
    cause: { reason: waitsForGangs ? 'WaitingForRoom' : 'DoesNotFit', message: message + NO_END },
  };
}

const NO_END = "; it waits for pods with no end, such as a Deployment's, so later gangs may go first";
const CANNOT_NOMINATE = '; its members could not be nominated to nodes (pods/status), so it preempts nothing';

/** In a large cluster, a few emptied nodes mostly show that a gang will fit, at far less cost than all of them. */
function fitsOnFewNodes(
  request: Candidate,
  view: ClusterView,
  mayGo: (occupant: Occupant) => boolean,
  planner: Planner,
): boolean {
  const last = request.members.at(-1);
  const nodes = last ? allowedNodes(view.nodes, rulesOf(last)) : [];
  const few = nodes.slice(0, 4 * request.members.length + 32);
  if (few.length === nodes.length) return false;
  const gone = few.flatMap(({ name }) => [...view.occupantsOf(name)].filter(mayGo));
  return planner.later.plan(request, view.without(gone)).fits;
}

function needsOtherPods({ spec }: Candidate['members'][number]): boolean {
  return spec.affinity?.podAffinity !== undefined || spec.topologySpreadConstraints !== undefined;
}

/** Empty if the gangs ahead leave it no room to count on. */
export function earmarkFor(candidate: Candidate, lack: Lack, outlook: Outlook, planner: Planner): Earmark {
  const [view, isGone] = [
    withoutOwn(candidate, outlook.behind()).without(outlook.leaving),
    goingFor(candidate, lack, outlook.open, planner).mayGo,
  ];
  const placement = planAhead(candidate, lack, { view, isGone, placer: planner.later });
  return placement ? earmarkOf(candidate, placement.nodes, view, isGone) : new Map();
}
