// The scheduler's filters written a second time, as plainly as can be, to hold the planner against.
import { compileSelector, type Labels, type LabelSelector, type Node, type Pod } from '@tutti/kube';
import { hostPortsOf, portInUse } from '../src/cluster/host-ports.ts';
import { nodeInfoOf } from '../src/cluster/nodes.ts';
import { requestsOf, resourcesOf } from '../src/cluster/resources.ts';
import { constraintsOf, isSelected, isTolerated } from '../src/placement/node-constraints.ts';

export interface Seat {
  pod: Pod;
  node: Node;
}

export interface Scene {
  nodes: readonly Node[];
  /** Bound, terminating or nominated. */
  others: readonly Pod[];
  members: readonly Pod[];
  /** The label of a required topology. */
  topology?: string;
}

type Term = { topologyKey: string; labelSelector?: LabelSelector; namespaces?: string[] };

function once<Key extends object, T>(compute: (key: Key) => T): (key: Key) => T {
  const known = new WeakMap<Key, T>();
  return (key) => known.get(key) ?? known.set(key, compute(key)).get(key)!;
}

const compiled = once((selector: LabelSelector) => compileSelector(selector));
const requests = once((pod: Pod) => requestsOf(pod.spec));
const allocatable = once((node: Node) => resourcesOf(node.status?.allocatable));
const info = once(nodeInfoOf);
const labels = (node: Node): Labels => node.metadata.labels ?? {};
const termsOf = (pod: Pod, of: 'podAffinity' | 'podAntiAffinity'): Term[] =>
  pod.spec.affinity?.[of]?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
const matches = (owner: Pod, { labelSelector, namespaces }: Term, pod: Pod): boolean =>
  (namespaces ?? [owner.metadata.namespace]).includes(pod.metadata.namespace) &&
  compiled(labelSelector!).matches(pod.metadata.labels);
const isNear = (key: string, a: Node, b: Node): boolean =>
  key in labels(a) && labels(a)[key] === labels(b)[key];

function hasRoom({ pod, node }: Seat, seats: readonly Seat[]): boolean {
  const here = seats.filter((seat) => seat.node === node).map((seat) => seat.pod);
  return (
    Object.entries(requests(pod)).every(
      ([name, amount]) =>
        here.reduce((sum, other) => sum + (requests(other)[name] ?? 0), amount) <=
        (allocatable(node)[name] ?? 0),
    ) && !here.some((other) => portInUse(hostPortsOf(pod.spec), hostPortsOf(other.spec)))
  );
}

function keepsApart(seat: Seat, seats: readonly Seat[]): boolean {
  const repels = (a: Seat, b: Seat): boolean =>
    termsOf(a.pod, 'podAntiAffinity').some(
      (term) => matches(a.pod, term, b.pod) && isNear(term.topologyKey, a.node, b.node),
    );
  return !seats.some((other) => repels(seat, other) || repels(other, seat));
}

function keepsNear({ pod, node }: Seat, seats: readonly Seat[], members: readonly Pod[]): boolean {
  const terms = termsOf(pod, 'podAffinity');
  const isTarget = (other: Pod): boolean => terms.every((term) => matches(pod, term, other));
  const targets = seats.filter((seat) => isTarget(seat.pod));
  if (!terms.every(({ topologyKey }) => topologyKey in labels(node))) return false;
  if (terms.every(({ topologyKey }) => targets.some((target) => isNear(topologyKey, node, target.node))))
    return true;
  const counts = targets.some((target) =>
    terms.some(({ topologyKey }) => topologyKey in labels(target.node)),
  );
  // A member that it follows, and that does not follow it, is released before it.
  const isReleasedLater = members.some(
    (other) => isTarget(other) && !termsOf(other, 'podAffinity').some((term) => matches(other, term, pod)),
  );
  return !counts && isTarget(pod) && !isReleasedLater;
}

function keepsSkew(
  { pod, node }: Seat,
  seats: readonly Seat[],
  nominated: readonly Seat[],
  scene: Scene,
): boolean {
  const all = pod.spec.topologySpreadConstraints ?? [];
  const constraints = constraintsOf(pod.spec);
  return all.every((constraint) => {
    const { topologyKey: key, maxSkew, minDomains = 1, nodeAffinityPolicy, nodeTaintsPolicy } = constraint;
    const isAllowed = (each: Node): boolean =>
      isSelected(info(each), constraints) && (!scene.topology || isNear(scene.topology, each, node));
    const eligible = scene.nodes.filter(
      (each) =>
        all.every(({ topologyKey }) => topologyKey in labels(each)) &&
        (nodeAffinityPolicy === 'Ignore' || isAllowed(each)) &&
        (nodeTaintsPolicy !== 'Honor' || isTolerated(info(each), constraints)),
    );
    const countNear = (near: Node, among: readonly Seat[]): number =>
      among.filter(
        (seat) =>
          !seat.pod.metadata.deletionTimestamp &&
          eligible.includes(seat.node) &&
          isNear(key, near, seat.node) &&
          matches(pod, constraint, seat.pod),
      ).length;
    const domains = new Set(eligible.map((each) => labels(each)[key]));
    const least = domains.size < minDomains ? 0 : Math.min(...eligible.map((each) => countNear(each, seats)));
    if (domains.size === 1 && minDomains === 1) return eligible.includes(node);
    const own = Number(matches(pod, constraint, pod));
    return key in labels(node) && countNear(node, [...seats, ...nominated]) + own - least <= maxSkew;
  });
}

/** A nominated pod may be bound before or after, so the seat must hold both with and without those. */
function canSit(seat: Seat, placed: readonly Seat[], scene: Scene): boolean {
  const seatsBy = (nameOf: (pod: Pod) => string | undefined): Seat[] =>
    scene.others.flatMap((pod) =>
      scene.nodes.filter(({ metadata }) => metadata.name === nameOf(pod)).map((node) => ({ pod, node })),
    );
  const seats = [...seatsBy(({ spec }) => spec.nodeName), ...placed];
  const nominated = seatsBy(({ status }) => status?.nominatedNodeName);
  const constraints = constraintsOf(seat.pod.spec);
  return (
    isSelected(info(seat.node), constraints) &&
    isTolerated(info(seat.node), constraints) &&
    (!scene.topology || isNear(scene.topology, seat.node, (placed[0] ?? seat).node)) &&
    hasRoom(seat, [...seats, ...nominated]) &&
    keepsApart(seat, [...seats, ...nominated]) &&
    keepsNear(seat, seats, scene.members) &&
    keepsNear(seat, [...seats, ...nominated], scene.members) &&
    keepsSkew(seat, seats, nominated, scene)
  );
}

/** The most members that can be placed one by one, in any order. With `nodes`, each only on its own. */
export function mostPlaced(scene: Scene, nodes?: ReadonlyMap<string, string>): number {
  const seen = new Set<string>();
  let most = 0;
  const visit = (placed: readonly Seat[]): void => {
    const state = placed
      .map(({ pod, node }) => pod.metadata.name + node.metadata.name)
      .sort()
      .join();
    if (seen.has(state) || most === scene.members.length) return;
    seen.add(state);
    most = Math.max(most, placed.length);
    for (const pod of scene.members.filter((each) => !placed.some((seat) => seat.pod === each)))
      for (const node of scene.nodes)
        if (
          (!nodes || nodes.get(pod.metadata.uid) === node.metadata.name) &&
          canSit({ pod, node }, placed, scene)
        )
          visit([...placed, { pod, node }]);
  };
  visit([]);
  return most;
}
