// The room that a waiting gang counts on. Later gangs leave it alone, and may have the rest, as in backfilling.
import type { Pod } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { occupantOn } from '../cluster/occupant.ts';
import { addTo, type ResourceList, timesIn } from '../cluster/resources.ts';
import type { ClusterView, Occupant } from '../cluster/view.ts';
import { groupBy } from '../placement/collections.ts';
import { allows } from '../placement/node-constraints.ts';
import { rulesOf } from '../placement/pod-rules.ts';
import type { Placement, Shortfall } from '../placement/request.ts';
import { type Placer, preferring } from './planner.ts';
import type { Candidate, Nodes } from './verdict.ts';

/** What a gang is going to take of one node. */
export interface NodeEarmark {
  members: readonly Occupant[];
  requests: ResourceList;
  /** The uids of the pods whose room it is going to get. It needs idle room only for the rest. */
  awaited: ReadonlySet<string>;
  /** It comes after an earlier gang on this node, and not beside it. */
  follows: boolean;
}

/** By node. */
export type Earmark = ReadonlyMap<string, NodeEarmark>;

/** What a gang lacks. */
export type Lack = Pick<Shortfall, 'resources'>;

export interface Future {
  view: ClusterView;
  isGone: (occupant: Occupant) => boolean;
  placer: Placer;
}

/**
 * Where the gang will fit once pods have gone. It empties few nodes, and the most idle first, so that the gang
 * builds on the room that is free already.
 */
export function planAhead(
  candidate: Candidate,
  lack: Lack,
  { view, isGone, placer }: Future,
): Placement | undefined {
  const member = neediestOf(candidate.members, lack.resources);
  if (!member) return undefined;
  const { id, requests, hostPorts, antiAffinity } = rulesOf(member);
  const mostOnANode = hostPorts.length + antiAffinity.length > 0 ? 1 : Infinity;
  const placesIn = (free: ResourceList): number => Math.min(timesIn(free, requests), mostOnANode);
  const { nodes, best } = mostIdleFirst(view, member, candidate.topology?.key);

  // Left to itself, the planner would as soon take a node that has yet to be emptied.
  const alike = candidate.members.filter((pod) => rulesOf(pod).id === id);
  const idle = new Map<string, string>();
  for (const node of nodes.slice(0, best)) {
    const places = placesIn(view.freeOn(node));
    if (places === 0) break;
    for (const { metadata } of alike.splice(0, places)) idle.set(metadata.uid, node);
  }
  const request = preferring(candidate, idle);

  const gone: Occupant[] = [];
  let emptied = 0;
  for (let wanted = Math.max(Math.min(alike.length, candidate.required - idle.size), 1); ; wanted *= 4) {
    for (let gained = 0; gained < wanted && emptied < nodes.length; emptied++) {
      const node = nodes[emptied] ?? '';
      const going = [...view.occupantsOf(node)].filter(isGone);
      const free = { ...view.freeOn(node) };
      for (const occupant of going) addTo(free, occupant.requests);
      // What is in the way may be no resource.
      if (going.length > 0) gained += Math.max(placesIn(free) - placesIn(view.freeOn(node)), 0.25);
      gone.push(...going);
    }
    const placement = placer.plan(request, view.without(gone));
    if (placement.fits) return placement;
    if (emptied === nodes.length) return undefined;
  }
}

function neediestOf(members: readonly Pod[], resources: readonly string[]): Pod | undefined {
  let neediest: { pod: Pod; need: number } | undefined;
  for (const pod of members) {
    const { requests } = rulesOf(pod);
    const need = resources.reduce((sum, name) => sum + (requests[name] ?? 0), 0);
    if (!neediest || need > neediest.need) neediest = { pod, need };
  }
  return neediest?.pod;
}

/**
 * Domain by domain, if the gang has a topology: `best` of them are in the first. The nodes that this member cannot
 * use come last.
 */
function mostIdleFirst(
  view: ClusterView,
  member: Pod,
  topologyKey: string | undefined,
): { nodes: string[]; best: number } {
  const { requests, constraints } = rulesOf(member);
  const usable: { name: string; idle: number; domain: { name: string; idle: number } }[] = [];
  const others: string[] = [];
  const domains = new Map<string, { name: string; idle: number }>();
  const domainOf = (node: AllocatableNode): { name: string; idle: number } => {
    const name = (topologyKey && labelOf(node, topologyKey)) ?? '';
    const domain = domains.get(name) ?? { name, idle: 0 };
    domains.set(name, domain);
    return domain;
  };
  for (const node of view.nodes.values()) {
    if (timesIn(node.allocatable, requests) === 0 || !allows(node, constraints)) {
      others.push(node.name);
      continue;
    }
    const free = view.freeOn(node.name);
    let idle = Infinity;
    for (const name in requests) idle = Math.min(idle, Math.max(free[name] ?? 0, 0) / (requests[name] ?? 1));
    const domain = domainOf(node);
    domain.idle += idle;
    usable.push({ name: node.name, idle, domain });
  }
  usable.sort(({ domain: a, idle: first }, { domain: b, idle: second }) =>
    a === b ? second - first : b.idle - a.idle || (a.name < b.name ? -1 : 1),
  );
  const best = usable.filter(({ domain }) => domain === usable[0]?.domain).length;
  return { nodes: [...usable.map(({ name }) => name), ...others], best };
}

/** A gang's pods, or a Job's, mostly end together. */
const workloadOf = ({ owner, group, uid }: Occupant): string => owner ?? group ?? uid;

/**
 * The gang waits for the oldest workloads on its nodes. So one that was let past it is never among them, and a
 * stream of those cannot starve it.
 */
export function earmarkOf(
  { members }: Candidate,
  nodes: Nodes,
  view: ClusterView,
  isGone: (occupant: Occupant) => boolean,
): Earmark {
  const planned = members.flatMap((pod) => {
    const node = nodes.get(pod.metadata.uid);
    return node ? occupantOn(pod, node, 'nominated') : [];
  });
  const endingOn = (node: string): Occupant[] =>
    [...view.occupantsOf(node)].filter((each) => each.state === 'bound' && each.hasEnd && isGone(each));
  const workloads = new Set<string>();
  const parts = [...groupBy(planned, ({ node }) => node)].map(([node, own]) => {
    const requests: Record<string, number> = {};
    for (const member of own) addTo(requests, member.requests);
    const free = { ...view.freeOn(node) };
    const oldestFirst = endingOn(node).sort((a, b) => a.startTime - b.startTime);
    for (const [workload, pods] of groupBy(oldestFirst, workloadOf)) {
      if (timesIn(free, requests) > 0) break;
      workloads.add(workload);
      for (const pod of pods) addTo(free, pod.requests);
    }
    return { node, members: own, requests, follows: timesIn(free, requests) === 0 };
  });
  return new Map(
    parts.map(({ node, ...part }) => {
      const awaited = endingOn(node).filter((each) => workloads.has(workloadOf(each)));
      return [node, { ...part, awaited: new Set(awaited.map(({ uid }) => uid)) }];
    }),
  );
}

/** How much of a node's idle room these earmarks keep. They are in the order of the queue. */
export function keptBy(earmarks: readonly NodeEarmark[], occupants: Iterable<Occupant>): ResourceList {
  const unawaited = new Set([...occupants].filter(({ state }) => state === 'bound'));
  const needed: Record<string, number> = {};
  const coming: Record<string, number> = {};
  const kept: Record<string, number> = {};
  for (const { requests, awaited, follows } of earmarks) {
    for (const occupant of unawaited)
      if (awaited.has(occupant.uid) && unawaited.delete(occupant)) addTo(coming, occupant.requests);
    for (const [name, amount] of Object.entries(requests)) {
      const earlier = needed[name] ?? 0;
      const all = (needed[name] = follows ? Math.max(earlier, amount) : earlier + amount);
      kept[name] = Math.max(kept[name] ?? 0, all - (coming[name] ?? 0));
    }
  }
  return kept;
}
