// The nodes that a shape may go to and that have room for it. Gangs planned on one view share this work.
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { isExtended, type ResourceList, timesIn } from '../cluster/resources.ts';
import type { ClusterView } from '../cluster/view.ts';
import { compareText, groupBy, Memo } from './collections.ts';
import { allows } from './node-constraints.ts';
import type { PodRules } from './pod-rules.ts';
import { blockOf, type Shape } from './shapes.ts';

type Nodes = ClusterView['nodes'];

/** A node's room, as the pods of one shape see it. */
export interface Site {
  node: AllocatableNode;
  free: ResourceList;
  /** What a pod takes of the node's allocatable. */
  requests: ResourceList;
  /** How many fit, by resources alone. */
  places: number;
  /** Grows with the accelerators that the pod does not use, and could leave stranded. */
  waste: number;
  /** Like `places`, but not rounded. */
  slack: number;
}

/** For each shape, its sites with the best fit first. */
export type Sites = ReadonlyMap<Shape, readonly Site[]>;

const nodeLists = new Memo<Nodes, readonly AllocatableNode[]>();
const domains = new Memo<Nodes, ReadonlyMap<string | undefined, readonly AllocatableNode[]>>();
const siteLists = new Memo<ClusterView, readonly Site[]>();
const accelerators = new WeakMap<AllocatableNode, readonly string[]>();

/** By name. */
export function allNodes(nodes: Nodes): readonly AllocatableNode[] {
  return nodeLists.get(nodes, '', () => [...nodes.values()].sort((a, b) => compareText(a.name, b.name)));
}

export function allowedNodes(
  nodes: Nodes,
  { constraints, constraintsId }: PodRules,
): readonly AllocatableNode[] {
  return nodeLists.get(nodes, constraintsId, () =>
    allNodes(nodes).filter((node) => allows(node, constraints)),
  );
}

/** The nodes that have this label. */
export function nodesIn(nodes: Nodes, key: string, value: string): readonly AllocatableNode[] {
  return (
    domains.get(nodes, key, () => groupBy(allNodes(nodes), (node) => labelOf(node, key))).get(value) ?? []
  );
}

export function sitesOf(shape: Shape, cluster: ClusterView): readonly Site[] {
  if (blockOf(shape) !== undefined) return [];
  const find = (): Site[] => {
    const sites: Site[] = [];
    for (const node of allowedNodes(cluster.nodes, shape.rules)) {
      const [free, requests] = [cluster.freeOn(node.name), requestsOn(shape, node)];
      if (timesIn(free, requests) > 0) sites.push(siteOn(node, free, requests));
    }
    return sites.sort(byFit);
  };
  if (shape.claims.some(({ ledger }) => ledger.serves !== undefined)) return find();
  return siteLists.get(cluster, JSON.stringify(shape.rules.requests) + shape.rules.constraintsId, find);
}

export function siteOn(node: AllocatableNode, free: ResourceList, requests: ResourceList): Site {
  let [slack, waste] = [Infinity, 0];
  for (const name in requests) slack = Math.min(slack, (free[name] ?? 0) / (requests[name] ?? 1));
  for (const name of acceleratorsOf(node))
    if (requests[name] === undefined) waste += 1 + Math.max(free[name] ?? 0, 0);
  return { node, free, requests, places: Math.max(Math.floor(slack), 0), waste, slack };
}

/** Best fit, which keeps whole nodes free. */
export function byFit(a: Site, b: Site): number {
  return a.waste - b.waste || a.slack - b.slack;
}

/** Without the extended resources that devices serve there. */
export function requestsOn({ rules: { requests }, claims }: Shape, node: AllocatableNode): ResourceList {
  if (claims.length === 0) return requests;
  const isServed = (name: string): boolean =>
    isExtended(name) && claims.some(({ ledger }) => ledger.serves?.(name, node));
  if (!Object.keys(requests).some(isServed)) return requests;
  return Object.fromEntries(Object.entries(requests).filter(([name]) => !isServed(name)));
}

function acceleratorsOf(node: AllocatableNode): readonly string[] {
  let names = accelerators.get(node);
  if (!names) accelerators.set(node, (names = Object.keys(node.allocatable).filter(isExtended)));
  return names;
}
