// The cluster as each gang may see it: whose promises of room it must respect, and whose it outranks.
import { keyOf } from '@tutti/kube';
import { isWhole } from '../admission/gang.ts';
import type { PendingPod } from '../cluster/occupant.ts';
import { addTo, isExtended, type ResourceList } from '../cluster/resources.ts';
import type { ClusterView, Occupant } from '../cluster/view.ts';
import { ensure } from '../placement/collections.ts';
import { preemptingPriorityOf, priorityOf } from '../preemption/priority.ts';
import { isDefenceless, type Outlook } from './assess.ts';
import type { Bookings } from './bookings.ts';
import { Bottleneck } from './bottleneck.ts';
import { keptBy, type Lack } from './earmark.ts';
import { byTurn, type Entry } from './entry.ts';
import type { Rooms } from './hints.ts';
import { asFixed, type InFlight } from './in-flight.ts';
import type { Planner } from './planner.ts';
import type { Supplies } from './supply.ts';
import type { Nodes } from './verdict.ts';

export interface Sources {
  view: ClusterView;
  pending: ReadonlyMap<string, PendingPod>;
  /** By group. */
  entries: ReadonlyMap<string, readonly Entry[]>;
  inFlight: InFlight;
  bookings: Bookings;
  supplies: Supplies;
  planner: Planner;
  now: number;
}

/** What the gangs of one priority share. */
interface Tier {
  open: ClusterView;
  leaving: Occupant[];
  without: Map<string, ClusterView>;
  /** By node and the number of earmarks that are ahead there. */
  freeBehind: Map<string, ResourceList>;
}

const NOTHING: ResourceList = {};

/** Good for as long as the cluster and the reservations stay as they are. */
export class Outlooks {
  private readonly tiers = new Map<string, Tier>();
  /** By group, for those with a refused pod: the members of its gangs that are below their quorum. */
  private stranded?: Map<string, ReadonlySet<string> | undefined>;

  constructor(private readonly sources: Sources) {}

  of(entry: Entry): Outlook {
    const { pending } = this.sources;
    const { open, leaving, without } = this.tierOf(entry);
    let behind: ClusterView | undefined;
    return {
      open,
      leaving,
      behind: () => (behind ??= open.withOccupants(this.earmarkedAhead(entry, open))),
      without(name, isGone) {
        const view = without.get(name ?? '') ?? open.withoutAll(isGone);
        if (name !== undefined) without.set(name, view);
        return view;
      },
      aheadOn: (nodes) => this.aheadOn(entry, nodes),
      bottleneckIn: (lack) => this.bottleneckOf(entry, lack),
      isPartlyPlaced: (occupant) => this.isPartlyPlaced(occupant),
      hasPendingPodBelow: (priority) =>
        [...pending.values()].some((pod) => pod.isTried && pod.priority < priority),
    };
  }

  /** Call it when an earmark changes. */
  forgetEarmarks(): void {
    for (const { freeBehind } of this.tiers.values()) freeBehind.clear();
  }

  /** For hints. It costs nothing until one asks about a node. */
  roomsOf(entry: Entry): Rooms {
    const { view, bookings } = this.sources;
    let known: Tier | undefined;
    const tier = (): Tier => (known ??= this.tierOf(entry));
    const freeOn = (node: string): ResourceList => tier().open.freeOn(node);
    const occupantsOf = (node: string): Iterable<Occupant> => tier().open.occupantsOf(node);
    const freeBehind = (node: string): ResourceList => {
      const ahead = bookings.aheadOf(entry, node);
      if (ahead.length === 0) return freeOn(node);
      return ensure(tier().freeBehind, `${node} ${ahead.length}`, () => {
        const free = { ...freeOn(node) };
        addTo(free, keptBy(ahead, occupantsOf(node)), -1);
        return free;
      });
    };
    return {
      open: { nodes: view.nodes, freeOn, occupantsOf },
      behind: { nodes: view.nodes, freeOn: freeBehind, occupantsOf },
    };
  }

  private isPartlyPlaced(occupant: Occupant): boolean {
    const { entries, pending, planner } = this.sources;
    const { group, uid } = occupant;
    if (group === undefined) return false;
    if (entries.has(group)) return true;
    this.stranded ??= new Map(
      [...pending.values()].flatMap((pod) => (pod.isTried && pod.group ? [[pod.group, undefined]] : [])),
    );
    if (!this.stranded.has(group)) return false;
    const members =
      this.stranded.get(group) ??
      new Set(
        planner
          .gangsBeside(occupant)
          ?.flatMap((gang) => (isWhole(gang) ? [] : gang.live.map(({ metadata }) => metadata.uid))),
      );
    this.stranded.set(group, members);
    return members.has(uid);
  }

  private bottleneckOf(entry: Entry, { resources }: Lack): Bottleneck | undefined {
    const { candidate } = entry;
    const { view, planner, supplies } = this.sources;
    const priority = preemptingPriorityOf(candidate.members);
    const room = this.roomsOf(entry).behind;
    return resources
      .filter(
        (name) => !isExtended(name) || !candidate.members.some((pod) => planner.mayUseDevices(pod, view)),
      )
      .map((name) => new Bottleneck(candidate, supplies.of(name, priority, view)))
      .find((bottleneck) => bottleneck.holds(room));
  }

  private tierOf({ candidate, isLast }: Entry): Tier {
    const highest = isLast ? -Infinity : candidate.priority;
    const lowest = candidate.members.reduce((least, pod) => Math.min(least, priorityOf(pod)), highest);
    const id = `${highest} ${lowest}`;
    const tier = this.tiers.get(id) ?? this.newTier(highest, lowest);
    this.tiers.set(id, tier);
    return tier;
  }

  private newTier(highest: number, lowest: number): Tier {
    const { view, entries, inFlight, bookings, now } = this.sources;
    const yields = (owner: Entry): boolean => owner.candidate.priority < highest && owner.told.release === 0;
    const memberSets = new Map<Entry, Set<string>>();
    const membersOf = (owner: Entry): Set<string> =>
      ensure(memberSets, owner, () => new Set(owner.candidate.members.map(({ metadata }) => metadata.uid)));
    const isOutranked = ({ group, uid, priority }: Occupant): boolean => {
      // The scheduler counts its own nominations against equal and lower priorities.
      if (group === undefined) return priority < lowest;
      // A gang that is no candidate any more is being placed, and is firm against all.
      return entries.get(group)?.some((owner) => yields(owner) && membersOf(owner).has(uid)) ?? false;
    };
    const outranked: Occupant[] = [];
    const promised: Occupant[] = [];
    for (const occupant of inFlight.nominated.values())
      (isOutranked(occupant) ? outranked : promised).push(occupant);
    for (const { occupant } of inFlight.released.values()) promised.push(occupant);
    for (const owner of bookings.reserving)
      for (const member of yields(owner) ? [] : (owner.reservation?.members ?? []))
        if (!inFlight.isShown(member)) promised.push(member);

    const going = [...inFlight.terminating.values()].map((occupant) => asFixed(occupant, now));
    for (const [key, { uid }] of inFlight.evicted) {
      const victim = view.occupant(key);
      if (victim?.uid === uid && victim.state === 'bound') going.push({ ...victim, state: 'terminating' });
    }
    return {
      open: view.without(outranked).withOccupants([...promised.map((each) => asFixed(each, now)), ...going]),
      leaving: going.filter(({ state }) => state === 'terminating'),
      without: new Map(),
      freeBehind: new Map(),
    };
  }

  /**
   * The members stand on their nodes for their ports and labels. The first carries the room that is kept there.
   * The pods that they wait for are put beyond this gang's reach, or it could preempt or outlast them and go first.
   */
  private earmarkedAhead(entry: Entry, open: ClusterView): Occupant[] {
    const { bookings } = this.sources;
    const { candidate } = entry;
    const reach = isDefenceless(candidate) ? Infinity : candidate.priority;
    return [...bookings.earmarking.keys()].flatMap((node) => {
      const ahead = bookings.aheadOf(entry, node);
      if (ahead.length === 0) return [];
      const occupants = [...open.occupantsOf(node)];
      const kept = keptBy(ahead, occupants);
      const awaitedInReach = occupants.filter(
        ({ uid, priority }) => priority < reach && ahead.some(({ awaited }) => awaited.has(uid)),
      );
      return ahead
        .flatMap(({ members }) => members)
        .map((member, index) => ({ ...member, priority: Infinity, requests: index === 0 ? kept : NOTHING }))
        .concat(awaitedInReach.map((pod) => ({ ...pod, priority: Infinity })));
    });
  }

  private aheadOn(entry: Entry, nodes: Nodes): ReturnType<Outlook['aheadOn']> {
    const { earmarking } = this.sources.bookings;
    const firstOn = (names: Iterable<string>): Entry | undefined =>
      [...names]
        .flatMap((node) => earmarking.get(node)?.[0] ?? [])
        .filter((other) => byTurn(other, entry) < 0)
        .sort(byTurn)[0];
    // Anti-affinity reaches beyond a node.
    const { candidate, decision } = firstOn(nodes.values()) ?? firstOn(earmarking.keys()) ?? entry;
    return {
      name: keyOf(candidate.group),
      resources: decision?.is === 'held' ? decision.lack.resources : [],
    };
  }
}
