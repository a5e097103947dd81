// Does for a plan what the scheduler's DynamicResources does for a pod.
import type { Pod } from '@tutti/kube';
import type { NodeInfo } from '../../cluster/nodes.ts';
import { requestsOf, type ResourceList, timesIn } from '../../cluster/resources.ts';
import type { ClusterView, Occupant } from '../../cluster/view.ts';
import type { ClaimLedger, ClaimNeeds } from '../claim-filter.ts';
import { ensure } from '../collections.ts';
import { allows, constraintsOf } from '../node-constraints.ts';
import { type Allocated, allocate } from './allocator.ts';
import type { Budget, DeviceCatalog } from './device-catalog.ts';
import { type DeviceNeed, deviceNeedsOf, extendedSpecOf } from './device-needs.ts';
import { type DeviceRequests, deviceRequestsOf } from './device-requests.ts';
import { type Device, type DeviceSpec, type DeviceState, generatedId, reachOf } from './device-tallies.ts';
import { type Reach, reaches } from './reach.ts';
import { addItem, setEntry, type Undo, undoAll } from './undo.ts';

/** The API's limit for `reservedFor`. */
const MAX_CONSUMERS = 256;
/** About a second at worst. What was evaluated before costs nothing. */
const CEL_STEPS = 3_000_000;
const BACKTRACKING_STEPS = 200_000;

export interface DeviceLedgerOptions {
  state: DeviceState;
  catalog: DeviceCatalog;
  /** Whether the devices of pods that the view leaves out are free. */
  onceEnded: boolean;
}

/** What a member or an occupant asks for. */
interface Consumer {
  uid: string;
  claims: readonly DeviceNeed[];
  /** Its extended resources that a DeviceClass serves. */
  extended: ResourceList;
  blocked?: string;
  /** It grows if a search for devices is given up. */
  unjudged: string[];
}

export class DeviceLedger implements ClaimLedger {
  private readonly state: DeviceState;
  private readonly consumers = new Map<string, Consumer>();
  private readonly requests = new Map<string, DeviceRequests | string>();
  /** By the key of a claim that this search has allocated: where each of its devices can be used. */
  private readonly allocations = new Map<string, Reach[]>();
  /** By the key of a claim: the pods that it is reserved for. */
  private readonly reservations = new Map<string, Set<string>>();
  private readonly taken = new Set<string>();
  private readonly celBudget: Budget = { steps: CEL_STEPS };
  private readonly backtrackingBudget: Budget = { steps: BACKTRACKING_STEPS };
  /** The uids of the view's occupants, once they have been counted. */
  private present?: Set<string>;

  constructor(
    private readonly cluster: ClusterView,
    private readonly options: DeviceLedgerOptions,
  ) {
    this.state = options.state;
  }

  needsOf(pod: Pod): ClaimNeeds | undefined {
    if (!pod.spec.resourceClaims?.length && this.state.classes.byKey.size === 0) return undefined;
    const { claims, extended, blocked, unjudged } = this.resolve(pod);
    if (claims.length + Object.keys(extended).length + unjudged.length === 0 && !blocked) return undefined;
    const identities = claims.map(({ key, name, allocation, spec }) => (name || allocation ? key : spec));
    return {
      id: JSON.stringify([blocked, identities, extended]),
      blocked,
      shared: claims.some(({ name, allocation }) => name && !allocation),
      unjudged,
    };
  }

  serves(resource: string, { name }: NodeInfo): boolean {
    return (
      this.state.classes.indexed(resource).length > 0 && !this.cluster.nodes.get(name)?.allocatable[resource]
    );
  }

  refusal(pod: Pod, node: NodeInfo): string | undefined {
    const consumer = this.resolve(pod);
    if (consumer.blocked) return consumer.blocked;
    for (const claim of consumer.claims) {
      const subject = claim.name ? `ResourceClaim ${claim.name}` : 'a claim from a template';
      const reach = claim.allocation ? [claim.allocation.reach] : this.allocations.get(claim.key);
      if (reach?.some((each) => !reaches(node, each))) return `out of reach of the devices of ${subject}`;
      const reserved = this.reservedFor(claim);
      if (reserved.size >= MAX_CONSUMERS && !reserved.has(consumer.uid)) {
        return `at most ${MAX_CONSUMERS} pods can share ${subject}`;
      }
    }
    const { allocated } = this.allocateFor(consumer, node);
    return typeof allocated === 'string' ? allocated : undefined;
  }

  assume(pod: Pod, node: NodeInfo): Undo {
    return this.take(this.resolve(pod), node);
  }

  private resolve(pod: Pod): Consumer {
    return ensure(this.consumers, pod.metadata.uid, () => this.consumerOf(pod));
  }

  private consumerOf(pod: Pod): Consumer {
    const { metadata, spec } = pod;
    const { claims, templates, slices, classes } = this.state;
    const consumer: Consumer = { uid: metadata.uid, claims: [], extended: {}, unjudged: [] };
    const references = spec.resourceClaims ?? [];
    if (![claims, templates, slices, classes].every(({ isServed }) => isServed)) {
      const note = 'ResourceClaims, which the API server does not serve as resource.k8s.io/v1';
      return { ...consumer, unjudged: references.length > 0 ? [note] : [] };
    }
    const extended = this.extendedIn(requestsOf(spec));
    if (references.length + Object.keys(extended).length === 0) return consumer;

    this.countOccupants();
    const needs = deviceNeedsOf(metadata, references, this.state);
    const own = needs.claims.map((claim) =>
      this.hasEnded(claim) || this.isStranded(claim, pod)
        ? { ...claim, allocation: undefined, consumers: [] }
        : claim,
    );
    const specs = [
      ...own.flatMap((claim) => (claim.allocation ? [] : (claim.spec ?? []))),
      extendedSpecOf(extended, this.state),
    ];
    const requests = specs.map((each) => this.requestsFor(each));
    const unjudged = [
      ...requests.flatMap((each) => (typeof each === 'string' ? [] : each.unjudged)),
      ...own.flatMap(({ awaits }) =>
        awaits ? [`whether claims can be made from ResourceClaimTemplate ${awaits}`] : [],
      ),
    ];
    const blocked = needs.blocked ?? requests.find((each) => typeof each === 'string');
    return { ...consumer, claims: own, extended, blocked, unjudged: [...new Set(unjudged)] };
  }

  private extendedIn(requests: ResourceList): ResourceList {
    return Object.fromEntries(
      Object.entries(requests).filter(([name]) => this.state.classes.indexed(name).length > 0),
    );
  }

  /** The scheduler allocates an unused claim anew if its pod fits nowhere near it, but only once the gate has gone. */
  private isStranded({ allocation, consumers, spec }: DeviceNeed, pod: Pod): boolean {
    if (!allocation || !spec || consumers.some((uid) => uid !== pod.metadata.uid)) return false;
    const [constraints, requests] = [constraintsOf(pod.spec), requestsOf(pod.spec)];
    return ![...this.cluster.nodes.values()].some(
      (node) =>
        reaches(node, allocation.reach) &&
        allows(node, constraints) &&
        timesIn(this.cluster.freeOn(node.name), requests) > 0,
    );
  }

  private hasEnded({ consumers }: Pick<DeviceNeed, 'consumers'>): boolean {
    return this.options.onceEnded && consumers.length > 0 && !consumers.some((uid) => this.present?.has(uid));
  }

  /** A nomination allocates nothing, and the cache may show a pod on its node before it shows its claims allocated. */
  private countOccupants(): void {
    if (this.present) return;
    this.present = new Set();
    const unsettled: [Occupant, NodeInfo][] = [];
    for (const node of this.cluster.nodes.values()) {
      for (const occupant of this.cluster.occupantsOf(node.name)) {
        const isReserved = this.state.claims.indexed(occupant.uid).length > 0;
        if (isReserved) this.present.add(occupant.uid);
        if (occupant.state === 'nominated' || (occupant.state === 'bound' && !isReserved))
          unsettled.push([occupant, node]);
      }
    }
    for (const [occupant, node] of unsettled) {
      const { uid, claims: { devices } = {}, requests } = occupant;
      if (!devices && !Object.keys(requests).some((name) => this.serves(name, node))) continue;
      const { claims } = deviceNeedsOf(occupant, devices ?? [], this.state);
      const hasExtended = this.state.claims.indexed(generatedId(uid)).some(({ allocation }) => allocation);
      this.take({ uid, claims, extended: hasExtended ? {} : this.extendedIn(requests), unjudged: [] }, node);
    }
  }

  private take(consumer: Consumer, node: NodeInfo): Undo {
    const { keys, allocated } = this.allocateFor(consumer, node);
    const undos = consumer.claims.map((claim) => addItem(this.reservedFor(claim), consumer.uid));
    if (typeof allocated === 'string') return undoAll(undos);
    for (const [index, key] of keys.entries()) {
      const reach = allocated
        .filter(({ claim }) => claim === index)
        .map(({ device }) => reachOf(device, node.name));
      undos.push(setEntry(this.allocations, key, reach));
    }
    for (const { device, by } of allocated) if (!by.adminAccess) undos.push(addItem(this.taken, device.id));
    return undoAll(undos);
  }

  /** The devices that the claims which have none would get on the node, or why they would not. It takes none. */
  private allocateFor(
    consumer: Consumer,
    node: NodeInfo,
  ): { keys: string[]; allocated: Allocated[] | string } {
    const pending = consumer.claims.filter(
      ({ key, allocation }) => !allocation && !this.allocations.has(key),
    );
    const keys = pending.map(({ key }) => key);
    const served = Object.entries(consumer.extended).filter(([name]) => this.serves(name, node));
    const specs = [
      ...pending.map(({ spec = {} }) => spec),
      extendedSpecOf(Object.fromEntries(served), this.state),
    ];
    const claims: DeviceRequests[] = [];
    for (const spec of specs) {
      const requests = this.requestsFor(spec);
      if (typeof requests === 'string') return { keys, allocated: requests };
      claims.push(requests);
    }
    const allocated = allocate(claims, node, (device) => this.isInUse(device), this.backtrackingBudget);
    const note = 'device requests that can be combined in too many ways';
    if (!allocated && !consumer.unjudged.includes(note)) consumer.unjudged.push(note);
    return { keys, allocated: allocated ?? [] };
  }

  private isInUse({ id, isShareable }: Device): boolean {
    return (
      !isShareable &&
      (this.taken.has(id) || this.state.claims.indexed(id).some((claim) => !this.hasEnded(claim)))
    );
  }

  private reservedFor({ key, consumers }: DeviceNeed): Set<string> {
    const stays = (uid: string): boolean | undefined => !this.options.onceEnded || this.present?.has(uid);
    return ensure(this.reservations, key, () => new Set(consumers.filter(stays)));
  }

  private requestsFor(spec: DeviceSpec): DeviceRequests | string {
    return ensure(this.requests, JSON.stringify(spec), () =>
      deviceRequestsOf(spec, this.state.classes.byKey, (expressions) =>
        this.options.catalog.select(expressions, this.celBudget),
      ),
    );
  }
}
