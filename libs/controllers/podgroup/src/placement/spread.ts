import type { Labels } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { NodeInfo } from '../cluster/nodes.ts';
import type { ClusterView } from '../cluster/view.ts';
import { Memo } from './collections.ts';
import { DomainCount, occupantsSelectedBy } from './domain-count.ts';
import { isSelected, isTolerated } from './node-constraints.ts';
import type { PodRules, SpreadRule } from './pod-rules.ts';
import { allNodes, nodesIn } from './sites.ts';

const domainSets = new Memo<ClusterView['nodes'], ReadonlySet<string>>();

/** One `DoNotSchedule` constraint of one pod or shape, with the pods that it counts in each eligible domain. */
export class Spread extends DomainCount {
  readonly domains: ReadonlySet<string>;
  /** They may or may not be bound first, so they fill their own domain and do not raise the minimum. */
  readonly nominated: DomainCount;
  /** How many domains have each count, which keeps the minimum cheap. */
  private readonly domainsWith: number[];
  private least = 0;

  /** `narrowing` is what the pod's `nodeSelector` will have gained when the scheduler sees it. */
  constructor(
    readonly rule: SpreadRule,
    private readonly rules: PodRules,
    private readonly narrowing: Labels,
    cluster: ClusterView,
  ) {
    super(rule.term.topologyKey);
    this.domains = this.findDomains(cluster.nodes);
    this.domainsWith = [this.domains.size];
    const occupants = occupantsSelectedBy(rule.term, cluster).filter((occupant) => {
      const node = cluster.nodes.get(occupant.node);
      return node && this.isEligible(node);
    });
    this.nominated = DomainCount.of(
      this.key,
      occupants.filter(({ state }) => state === 'nominated'),
      cluster,
    );
    this.addAll(
      occupants.filter(({ state }) => state === 'bound'),
      cluster,
    );
  }

  override domainOf(node: NodeInfo): string | undefined {
    return this.isEligible(node) ? super.domainOf(node) : undefined;
  }

  override add(node: NodeInfo, pods: 1 | -1): void {
    const domain = this.domainOf(node);
    if (domain === undefined) return;
    const before = this.in(domain);
    super.add(node, pods);
    this.domainsWith[before] = (this.domainsWith[before] ?? 0) - 1;
    this.domainsWith[before + pods] = (this.domainsWith[before + pods] ?? 0) + 1;
    if (before + pods < this.least || this.domainsWith[this.least] === 0) this.least = before + pods;
  }

  /** What the skew is measured from. */
  minimum(): number {
    return this.domains.size < this.rule.minDomains ? 0 : this.least;
  }

  /** Whether the skew stays within bounds with this many more pods in the node's domain. */
  allows(node: NodeInfo, more: number): boolean {
    return this.allowsIn(labelOf(node, this.key), this.nominated.at(node) + more);
  }

  /** Like `allows`, but the caller counts the nominated pods. */
  allowsIn(domain: string | undefined, more: number): boolean {
    return !this.canBeSkewed() || this.in(domain) + more - this.minimum() <= this.rule.maxSkew;
  }

  canBeSkewed(): boolean {
    return this.domains.size > 1 || this.rule.minDomains > 1;
  }

  private isEligible(node: NodeInfo): boolean {
    const { spread, constraints } = this.rules;
    return (
      spread.every(({ term }) => labelOf(node, term.topologyKey) !== undefined) &&
      (!this.rule.honorsTaints || isTolerated(node, constraints)) &&
      (!this.rule.honorsAffinity ||
        (isSelected(node, constraints) && isSelected(node, { nodeSelector: this.narrowing })))
    );
  }

  private findDomains(nodes: ClusterView['nodes']): ReadonlySet<string> {
    const { honorsAffinity, honorsTaints } = this.rule;
    const narrowing = honorsAffinity ? Object.entries(this.narrowing) : [];
    const keys = this.rules.spread.map(({ term }) => term.topologyKey);
    const id = JSON.stringify([this.key, keys, honorsAffinity, honorsTaints, narrowing]);
    return domainSets.get(nodes, id + this.rules.constraintsId, () => {
      const candidates = narrowing[0] ? nodesIn(nodes, ...narrowing[0]) : allNodes(nodes);
      return new Set(candidates.flatMap((node) => this.domainOf(node) ?? []));
    });
  }
}
