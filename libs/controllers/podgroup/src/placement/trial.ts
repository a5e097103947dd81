import type { Labels } from '@tutti/kube';
import { type HostPort, portInUse } from '../cluster/host-ports.ts';
import { labelOf } from '../cluster/labels.ts';
import type { NodeInfo } from '../cluster/nodes.ts';
import { addTo, type ResourceList, timesIn } from '../cluster/resources.ts';
import type { ClusterView } from '../cluster/view.ts';
import { ensure } from './collections.ts';
import type { DomainCount } from './domain-count.ts';
import { Affinity, antiAffinityOf, type Feed } from './pod-affinity.ts';
import type { Shape } from './shapes.ts';
import type { Site } from './sites.ts';
import { Spread } from './spread.ts';
import { Wishes } from './wishes.ts';

/** One shape in a trial, with the counts of other pods that its rules depend on. */
export interface Batch {
  shape: Shape;
  /** How many of its pods have no node yet. */
  left: number;
  /** How many it has on each site. */
  placedOn: Map<Site, number>;
  antiAffinity: readonly DomainCount[];
  affinity?: Affinity;
  spread: readonly Spread[];
  wishes: Wishes;
}

/** One pod of a shape going to a node. */
export interface Move {
  shape: Shape;
  site: Site;
}

/** Members being placed one by one, each by the scheduler's filters, and taken back in reverse order. */
export class Trial {
  readonly moves: Move[] = [];
  readonly batches: ReadonlyMap<Shape, Batch>;
  private readonly undos: (() => void)[] = [];
  private readonly fed = new Map<Shape, DomainCount[]>();
  /** Only for the nodes that members have been put on. */
  private readonly used = new Map<NodeInfo, { free: ResourceList; ports: readonly HostPort[] }>();
  private readonly occupiedPorts = new Map<NodeInfo, HostPort[]>();

  /** `narrowing` is what every member's `nodeSelector` gains as it is released. */
  constructor(
    shapes: readonly Shape[],
    readonly cluster: ClusterView,
    narrowing: Labels = {},
  ) {
    const feed: Feed = (count, isCounted) => {
      for (const shape of shapes.filter(isCounted)) ensure(this.fed, shape, () => []).push(count);
    };
    const antiAffinity = antiAffinityOf(shapes, cluster, feed);
    const batchOf = (shape: Shape): Batch => {
      const { rules, pods } = shape;
      const spread = rules.spread.map((rule) => new Spread(rule, rules, narrowing, cluster));
      for (const each of spread) feed(each, ({ selectedBy }) => selectedBy.has(each.rule.term.id));
      return {
        shape,
        left: pods.length,
        placedOn: new Map(),
        antiAffinity: antiAffinity.get(shape) ?? [],
        affinity: rules.affinity.length > 0 ? new Affinity(shape, shapes, cluster, feed) : undefined,
        spread,
        wishes: new Wishes(rules, cluster, feed),
      };
    };
    this.batches = new Map(shapes.map((shape) => [shape, batchOf(shape)]));
  }

  /** Whether placing one member can make way for another. */
  dependsOnOrder(): boolean {
    return [...this.batches.values()].some(({ affinity, spread }) => affinity ?? spread.length > 0);
  }

  isUsed(node: NodeInfo): boolean {
    return this.used.has(node);
  }

  freeOn(node: NodeInfo): ResourceList {
    return this.used.get(node)?.free ?? this.cluster.freeOn(node.name);
  }

  hasRoom({ placedOn }: Batch, site: Site): boolean {
    const used = this.used.get(site.node);
    return (placedOn.get(site) ?? 0) < site.places && (!used || timesIn(used.free, site.requests) > 0);
  }

  canPlace(batch: Batch, site: Site): boolean {
    return this.isOpen(batch, site) && this.refusalForNow(batch, site.node) === undefined;
  }

  /** Once false, it stays so however many more members are placed. */
  isOpen(batch: Batch, site: Site): boolean {
    return (
      this.hasRoom(batch, site) &&
      (this.conflictOn(batch, site.node) ?? this.claimRefusal(batch, site.node)) === undefined
    );
  }

  /** A refusal that no further member can lift. */
  conflictOn({ shape: { rules }, antiAffinity }: Batch, node: NodeInfo): string | undefined {
    for (const count of antiAffinity)
      if (count.at(node) > 0) return `pod anti-affinity allows no more by ${count.key}`;
    for (const { term } of rules.spread)
      if (labelOf(node, term.topologyKey) === undefined)
        return `nodes lack the label ${term.topologyKey} of their topology spread`;
    if (rules.hostPorts.length === 0) return undefined;
    const taken = portInUse(rules.hostPorts, this.portsOn(node));
    return taken && `host port ${taken.port} is in use`;
  }

  claimRefusal({ shape: { claims, pods }, left }: Batch, node: NodeInfo): string | undefined {
    for (const { ledger } of claims) {
      const refusal = ledger.refusal(pods[pods.length - left] ?? pods[0], node);
      if (refusal !== undefined) return refusal;
    }
    return undefined;
  }

  /** A refusal that placing another member may lift. */
  refusalForNow(batch: Batch, node: NodeInfo): string | undefined {
    const unmet = batch.affinity?.unmetOn(node);
    if (unmet !== undefined) return `their pod affinity by ${unmet} is not met`;
    for (const spread of batch.spread)
      if (!this.keepsSkew(batch, spread, node))
        return `topology spread over ${spread.key} allows no more (maxSkew ${spread.rule.maxSkew})`;
    return undefined;
  }

  keepsSkew({ shape }: Batch, spread: Spread, node: NodeInfo): boolean {
    return spread.allows(node, Number(shape.selectedBy.has(spread.rule.term.id)));
  }

  place(move: Move): void {
    const { shape, site } = move;
    const { node } = site;
    const batch = this.batches.get(shape);
    if (!batch) throw new Error('the shape is not in this trial');
    const pod = shape.pods[shape.pods.length - batch.left] ?? shape.pods[0];
    const count = (pods: 1 | -1): void => {
      batch.left -= pods;
      batch.placedOn.set(site, (batch.placedOn.get(site) ?? 0) + pods);
      for (const each of this.fed.get(shape) ?? []) each.add(node, pods);
    };
    const before = this.used.get(node);
    const free = { ...this.freeOn(node) };
    addTo(free, site.requests, -1);
    this.used.set(node, { free, ports: [...(before?.ports ?? []), ...shape.rules.hostPorts] });
    const releases = shape.claims.map(({ ledger }) => ledger.assume(pod, node));
    count(1);
    this.moves.push(move);
    this.undos.push(() => {
      this.moves.pop();
      count(-1);
      for (const release of releases.reverse()) release();
      if (before) this.used.set(node, before);
      else this.used.delete(node);
    });
  }

  /** Takes back all but the first `keep` moves. */
  undo(keep: number): void {
    while (this.moves.length > keep) this.undos.pop()?.();
  }

  /** Takes back every move, and returns them. */
  rewind(): Move[] {
    const moves = [...this.moves];
    this.undo(0);
    return moves;
  }

  private portsOn(node: NodeInfo): readonly HostPort[] {
    const occupied = ensure(this.occupiedPorts, node, () =>
      [...this.cluster.occupantsOf(node.name)].flatMap(({ hostPorts = [] }) => hostPorts),
    );
    const own = this.used.get(node)?.ports;
    return own ? [...occupied, ...own] : occupied;
  }
}
