// Tells which changes to the cluster could make a gang fit that did not.
import { isDeepStrictEqual } from 'node:util';
import type { Pod } from '@tutti/kube';
import { type AffinityTerm, mayReach } from '../cluster/affinity-term.ts';
import { portInUse } from '../cluster/host-ports.ts';
import { selects } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { addTo, isExtended, type ResourceList, timesIn } from '../cluster/resources.ts';
import type { ClusterChange, ClusterView, Occupant } from '../cluster/view.ts';
import { demandOf } from './backtrack.ts';
import { mostOnNode } from './bound.ts';
import { Memo } from './collections.ts';
import { allows } from './node-constraints.ts';
import type { PlacementProblem } from './problem.ts';
import { blockOf, mayBeServed, type Shape } from './shapes.ts';
import type { Site, Sites } from './sites.ts';

type Room = Pick<ClusterView, 'nodes' | 'freeOn'>;

/** A shape whose room is watched, and the room that it had. */
interface Watched {
  shape: Shape;
  /** Without the extended resources, if devices may serve them. */
  requests: ResourceList;
  had: ReadonlyMap<string, Site>;
}

const sitesByNode = new Memo<readonly Site[], ReadonlyMap<string, Site>>();

/** Keeps no view, since it lives for as long as its gang waits. */
export class Easing {
  private readonly shapes: readonly Shape[];
  private readonly watched: readonly Watched[];
  /** Set where the shapes compete for room, so that less than a whole further place may help. */
  private readonly demand?: readonly (readonly [string, number])[];
  private readonly attracting: readonly AffinityTerm[];
  private readonly repelling: readonly AffinityTerm[];
  private readonly members: readonly Pod[];
  private readonly nominations: readonly Occupant[];
  private readonly hasClaims: boolean;
  private readonly hasPorts: boolean;
  private readonly dependsOnLabels: boolean;

  /** `short` are the shapes that are proven to need more places, and `shortOfMin` the `minResources` that lack. */
  constructor(
    { request, shapes, nominations }: PlacementProblem,
    sites: Sites,
    short: readonly Shape[] | undefined,
    private readonly shortOfMin: readonly string[],
  ) {
    const bare = (shape: Shape): Shape => ({ ...shape, claims: [] });
    this.shapes = shapes.map(bare);
    this.members = request.members;
    this.nominations = nominations;
    this.watched = (short ?? shapes)
      .filter((shape) => blockOf(shape) === undefined)
      .map((shape) => {
        const own = sites.get(shape) ?? [];
        const had = sitesByNode.get(own, '', () => new Map(own.map((site) => [site.node.name, site])));
        return { shape: bare(shape), requests: certainRequestsOf(shape), had };
      });
    this.hasClaims = shapes.some(({ claims }) => claims.length > 0);
    this.hasPorts = shapes.some(({ rules }) => rules.hostPorts.length > 0);
    if (!short && shapes.length > 1) this.demand = Object.entries(demandOf(shapes));
    this.attracting = shapes.flatMap(({ rules }) => [
      ...rules.affinity,
      ...rules.spread.map(({ term }) => term),
    ]);
    this.repelling = shapes.flatMap(({ rules }) => rules.antiAffinity);
    this.dependsOnLabels =
      this.attracting.length + this.repelling.length > 0 ||
      shapes.some(({ selectedBy }) => selectedBy.size > 0) ||
      (request.topology?.required === true && request.bound.length > 0);
  }

  isEasedBy(change: ClusterChange, room: Room): boolean {
    switch (change.of) {
      case 'occupant':
        return this.isEasedByPod(change.before, change.after, room);
      case 'node':
        return this.isEasedByNode(change.before, change.after, room);
      case 'namespace':
        return [
          ...this.attracting,
          ...this.repelling,
          ...this.shapes.flatMap((each) => [...each.selectedBy.values()]),
        ].some(({ namespaceSelector }) => namespaceSelector !== undefined);
      case 'volume':
        return this.hasClaims;
      case 'device':
        // A new DeviceClass may begin to serve an extended resource.
        return this.hasClaims || this.watched.some(({ requests }) => Object.keys(requests).some(isExtended));
    }
  }

  private isEasedByPod(before: Occupant | undefined, after: Occupant | undefined, room: Room): boolean {
    const stays = before !== undefined && before.node === after?.node;
    if (before && !(stays && before.requests === after.requests) && this.hasGainedRoom(before, room))
      return true;
    const isUnchanged = stays && before.state === after.state && isSameToOthers(before, after);
    if (isUnchanged) return false;
    const matters =
      (before && this.wasInTheWay(before)) || (after && isSelectedByAny(this.attracting, after));
    // The members' own nominations are not seen by a plan.
    return matters === true && ![before, after].every((pod) => !pod || this.isMember(pod));
  }

  private hasGainedRoom({ node: name, requests: freed }: Occupant, room: Room): boolean {
    const node = room.nodes.get(name);
    if (!node) return false;
    if (this.shortOfMin.some((resource) => resource in freed) && this.isAllowedOn(node)) return true;
    const free = this.freeOn(name, room);
    for (const { shape, requests, had } of this.watched) {
      const places = timesIn(free, requests);
      if (places === 0) continue;
      const site = had.get(name);
      if (!site) {
        if (
          allows(node, shape.rules.constraints) &&
          (requests === shape.rules.requests || mayFit(shape, node, free))
        )
          return true;
      } else if (this.demand) {
        const grew = ([resource, all]: readonly [string, number]): boolean =>
          (site.free[resource] ?? 0) < Math.min(free[resource] ?? 0, all);
        if (this.demand.some(grew)) return true;
      } else if (mostOnNode(shape, node, timesIn(free, site.requests)) > site.places) return true;
    }
    return false;
  }

  private wasInTheWay(occupant: Occupant): boolean {
    const { hostPorts, antiAffinity, claims } = occupant;
    return (
      (this.hasClaims && (claims !== undefined || occupant.state === 'nominated')) ||
      isSelectedByAny(this.repelling, occupant) ||
      isSelectedByAny(this.attracting, occupant) ||
      (this.hasPorts && this.shapes.some(({ rules }) => portInUse(rules.hostPorts, hostPorts))) ||
      (antiAffinity?.some(({ id }) => this.shapes.some(({ selectedBy }) => selectedBy.has(id))) ?? false)
    );
  }

  private isEasedByNode(
    before: AllocatableNode | undefined,
    after: AllocatableNode | undefined,
    room: Room,
  ): boolean {
    // Its going, or its labels, can remove a domain or move pods from one to another, and so can its taints for spread.
    if (
      this.dependsOnLabels &&
      !isDeepStrictEqual(before?.labels, after?.labels) &&
      (before ?? this.attracting[0])
    )
      return true;
    if (before && this.shapes.some(({ rules }) => rules.spread.some(({ honorsTaints }) => honorsTaints)))
      return true;
    if (!after || !this.isAllowedOn(after)) return false;
    const free = this.freeOn(after.name, room);
    return this.shortOfMin.length > 0 || this.watched.some(({ requests }) => timesIn(free, requests) > 0);
  }

  /** With the room that the members' own nominations took. */
  private freeOn(node: string, room: Room): ResourceList {
    if (this.nominations.length === 0) return room.freeOn(node);
    const free = { ...room.freeOn(node) };
    for (const own of this.nominations) if (own.node === node) addTo(free, own.requests);
    return free;
  }

  private isAllowedOn(node: AllocatableNode): boolean {
    return this.shapes.some(({ rules }) => allows(node, rules.constraints));
  }

  private isMember({ uid }: Occupant): boolean {
    return this.members.some(({ metadata }) => metadata.uid === uid);
  }
}

function certainRequestsOf(shape: Shape): ResourceList {
  const { requests } = shape.rules;
  if (!mayBeServed(shape)) return requests;
  return Object.fromEntries(Object.entries(requests).filter(([name]) => !isExtended(name)));
}

/** Devices serve a resource only on a node that does not list it. */
function mayFit(
  { rules: { requests } }: Shape,
  { allocatable }: AllocatableNode,
  free: ResourceList,
): boolean {
  return Object.entries(requests).every(
    ([name, amount]) => !(name in allocatable) || (free[name] ?? 0) >= amount,
  );
}

/** The labels that were cut are taken to match. */
function isSelectedByAny(terms: readonly AffinityTerm[], pod: Occupant): boolean {
  for (const term of terms)
    if (mayReach(term, pod) && (selects(term.selector, pod) || pod.cut?.includes('labels'))) return true;
  return false;
}

function isSameToOthers(a: Occupant, b: Occupant): boolean {
  return a.uid === b.uid && (a.labels === b.labels || isDeepStrictEqual(a.labels, b.labels));
}
