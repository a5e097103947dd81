// The nodes that a shape may go to and that have room for it. Gangs planned on one view share this work.
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { isExtended, type ResourceList, timesIn } from '../cluster/resources.ts';
import type { ClusterView } from '../cluster/view.ts';
import { compareText, ensure, groupBy, Memo } from './collections.ts';
import { allows } from './node-constraints.ts';
import type { PodRules } from './pod-rules.ts';
import { blockOf, mayBeServed, type Shape } from './shapes.ts';

type Nodes = ClusterView['nodes'];

const IDLE_WEIGHT = 0.01;
/** Of one gang. More would take seconds, and memory that all gangs share. */
const MAX_SITES = 500_000;

/** A node's room, as the pods of one shape see it. */
export interface Site {
  node: AllocatableNode;
  free: ResourceList;
  /** What a pod takes of the node's allocatable. */
  requests: ResourceList;
  /** How many fit, by resources alone. */
  places: number;
  /** How many kinds of accelerator the pod does not use and could leave stranded, and a fraction for their idle share. */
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

/** Whether the members differ so much in their requests and node constraints that their sites cannot be listed. */
export function isTooVaried(shapes: readonly Shape[], nodes: Nodes): boolean {
  if (shapes.length * nodes.size <= MAX_SITES) return false;
  let sites = 0;
  const kinds = new Map(shapes.map((shape) => [sitesIdOf(shape), shape.rules]));
  return [...kinds.values()].some((rules) => (sites += allowedNodes(nodes, rules).length) > MAX_SITES);
}

export function sitesOf(shapes: readonly Shape[], cluster: ClusterView): Sites {
  const known = new Map<string, readonly Site[]>();
  const shared = (shape: Shape): readonly Site[] =>
    ensure(known, sitesIdOf(shape), () => sitesFor(shape, cluster));
  return new Map(shapes.map((shape) => [shape, blockOf(shape) === undefined ? shared(shape) : []]));
}

/** Equal for shapes with the same sites, such as those that differ only in their volumes. */
function sitesIdOf(shape: Shape): string {
  return JSON.stringify([shape.rules.requests, mayBeServed(shape)]) + shape.rules.constraintsId;
}

function sitesFor(shape: Shape, cluster: ClusterView): readonly Site[] {
  const find = (): Site[] => {
    const sites: Site[] = [];
    for (const node of allowedNodes(cluster.nodes, shape.rules)) {
      const [free, requests] = [cluster.freeOn(node.name), requestsOn(shape, node)];
      if (timesIn(free, requests) > 0) sites.push(siteOn(node, free, requests));
    }
    return sites.sort(byFit);
  };
  return mayBeServed(shape) ? find() : siteLists.get(cluster, sitesIdOf(shape), find);
}

export function siteOn(node: AllocatableNode, free: ResourceList, requests: ResourceList): Site {
  let [slack, waste] = [Infinity, 0];
  for (const name in requests) slack = Math.min(slack, (free[name] ?? 0) / (requests[name] ?? 1));
  // Amounts do not compare: some plug-ins offer network interfaces by the hundred, on nodes with no GPU too.
  for (const name of acceleratorsOf(node))
    if (requests[name] === undefined)
      waste += 1 + (IDLE_WEIGHT * Math.max(free[name] ?? 0, 0)) / (node.allocatable[name] ?? 1);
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
