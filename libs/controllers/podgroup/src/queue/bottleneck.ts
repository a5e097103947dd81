// Proves by counting one resource that a gang cannot fit, even by preemption. That costs far less than a plan, and
// while it holds, no other change in the cluster concerns the gang.
import type { Pod } from '@tutti/kube';
import { labelOf, selects } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import type { ClusterChange } from '../cluster/view.ts';
import { allows } from '../placement/node-constraints.ts';
import { type PodRules, rulesOf } from '../placement/pod-rules.ts';
import type { Earmark } from './earmark.ts';
import type { Room } from './hints.ts';
import type { Domain, Supply } from './supply.ts';
import type { Candidate } from './verdict.ts';

export class Bottleneck {
  /** Equal for those that the same changes widen. */
  readonly id: string;
  /** How many members that ask for the resource must find a node, and the least that any of them asks for. */
  private readonly needed: number;
  private readonly least: number;
  private readonly kinds: readonly PodRules[];
  private readonly members: ReadonlySet<string>;
  private readonly label?: string;
  private readonly isOneToANode: (node: AllocatableNode) => boolean;

  constructor(
    { members, required, topology }: Candidate,
    readonly supply: Supply,
  ) {
    const asking = members.filter((pod) => supply.resource in rulesOf(pod).requests);
    this.members = new Set(members.map(({ metadata }) => metadata.uid));
    this.needed = required - (members.length - asking.length);
    this.kinds = [...new Map(asking.map((pod) => [rulesOf(pod).id, rulesOf(pod)])).values()];
    this.least = this.kinds.reduce(
      (least, { requests }) => Math.min(least, requests[supply.resource] ?? 0),
      Infinity,
    );
    this.id = [supply.resource, supply.priority, this.least].join(' ');
    this.label = topology?.required ? topology.key : undefined;
    this.isOneToANode = oneToANode(asking, this.kinds);
  }

  /** The node on which this change may have made room for a member. */
  widenedBy(change: ClusterChange): string | undefined {
    const { supply } = this;
    let node: string | undefined;
    if (change.of === 'node') node = change.after?.name;
    else if (change.of === 'occupant' && change.before?.requests[supply.resource]) node = change.before.node;
    return node !== undefined && supply.on(node) >= this.least ? node : undefined;
  }

  hasPlaceOn(name: string, room: Room): boolean {
    const node = room.nodes.get(name);
    return node !== undefined && this.placesOn(node, room) > 0;
  }

  holds(room: Room): boolean {
    if (this.needed <= 0) return false;
    for (const { nodes, places: most } of this.domainsIn(room)) {
      if (most < this.needed) break;
      let places = 0;
      for (const node of nodes) if ((places += this.placesOn(node, room)) >= this.needed) return false;
    }
    return true;
  }

  /** Whether the gang would start sooner if it counted on this node too. */
  wants(name: string, earmark: Earmark, room: Room): boolean {
    const node = room.nodes.get(name);
    if (!node || this.placesOn(node, room) <= (earmark.get(name)?.members.length ?? 0)) return false;
    const [planned = ''] = earmark.keys();
    const [{ label }, other] = [this, room.nodes.get(planned)];
    if (label === undefined || !other || labelOf(other, label) === labelOf(node, label)) return true;
    const placesAround = (one: AllocatableNode): number =>
      this.domainsIn(room).find(({ value }) => value === labelOf(one, label))?.places ?? 0;
    return placesAround(node) > placesAround(other);
  }

  private domainsIn({ nodes }: Room): readonly Domain[] {
    return this.supply.domainsFor(this.least, this.label, nodes);
  }

  private placesOn(node: AllocatableNode, room: Room): number {
    const { resource, priority } = this.supply;
    if (!this.kinds.some(({ constraints }) => allows(node, constraints))) return 0;
    let amount = room.freeOn(node.name)[resource] ?? 0;
    for (const { uid, state, requests, priority: own } of room.occupantsOf(node.name))
      if (state === 'terminating' || own < priority || this.members.has(uid))
        amount += requests[resource] ?? 0;
    const places = Math.max(Math.floor(amount / this.least), 0);
    return places > 1 && this.isOneToANode(node) ? 1 : places;
  }
}

function oneToANode(
  pods: readonly Pod[],
  [rules, ...others]: readonly PodRules[],
): (node: AllocatableNode) => boolean {
  if (!rules || others.length > 0) return () => false;
  if (rules.hostPorts.length > 0) return () => true;
  const terms = rules.antiAffinity.filter(({ selector, namespaces }) =>
    pods.every(
      ({ metadata: { namespace = '', labels = {} } }) =>
        namespaces.includes(namespace) && selects(selector, { labels }),
    ),
  );
  return (node) => terms.some(({ topologyKey }) => labelOf(node, topologyKey) !== undefined);
}
