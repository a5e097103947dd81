// What an autoscaler must know of a gang's members: all that decides on their nodes, and nothing that would run.
import type { Container, Labels, Pod, PodSpec, ResourceRequirements } from '@tutti/kube';
import { byName, hashOf } from '@tutti/runtime';
import type { NamespaceLabels } from '../cluster/affinity-term.ts';
import { hostPortsOf } from '../cluster/host-ports.ts';
import { labelOf } from '../cluster/labels.ts';
import { HOSTNAME, type NodeInfo } from '../cluster/nodes.ts';
import { addTo, requestsOf, type ResourceList } from '../cluster/resources.ts';
import { constraintsOf, type Term } from '../placement/node-constraints.ts';
import type { Candidate } from '../queue/verdict.ts';
import type { DomainChoice } from './domains.ts';
import { interPodRulesOf, type InterPodRules } from './inter-pod.ts';
import { GANG_LABEL, gangTagOf } from './labels.ts';

const MAX_NODE_TERMS = 32;

/** Some members that can take each other's place. */
export interface Shape {
  /** A digest of all but the count. */
  id: string;
  count: number;
  labels: Labels;
  scheduling: Pick<PodSpec, 'nodeSelector' | 'tolerations' | 'affinity' | 'topologySpreadConstraints'>;
  container: Pick<Container, 'resources' | 'ports'>;
}

export interface ShapeLookups {
  nodes: ReadonlyMap<string, NodeInfo>;
  labelsOfNamespace: NamespaceLabels;
  /** For each volume that some nodes cannot reach, the terms of which one must hold. */
  volumeTermsOf(member: Pod): readonly (readonly Term[])[];
}

interface ShapeOptions {
  /** Only for this many members, the oldest. */
  limit: number;
  domain?: DomainChoice;
}

export function shapesOf(
  candidate: Candidate,
  lookups: ShapeLookups,
  { limit, domain }: ShapeOptions,
): Shape[] {
  const gang = { ...candidate, members: candidate.members.toSorted(oldestFirst).slice(0, limit) };
  const key = gang.topology?.required ? gang.topology.key : undefined;
  // Pod affinity would start the gang on a node that has room for a part of it.
  if (key === HOSTNAME && gang.bound.length === 0) return counted([asOnePod(gang, lookups)]);

  const rulesOf = interPodRulesOf(gang, lookups.labelsOfNamespace);
  const inDomain = key === undefined ? [] : domainTermsOf(gang, key, lookups, domain);
  return counted(
    gang.members.map((member) => {
      const rules = rulesOf(member);
      const ports = hostPortsOf(member.spec).map(({ port, protocol, address }) => ({
        containerPort: port,
        hostPort: port,
        hostIP: address,
        protocol,
      }));
      return {
        labels: rules.labels,
        scheduling: schedulingOf(member.spec, [...inDomain, ...nodeTermsOf(member, lookups)], rules),
        container: { resources: requirementsOf(requestsOf(member.spec)), ports: unlessEmpty(ports) },
      };
    }),
  );
}

type Uncounted = Omit<Shape, 'id' | 'count'>;

function counted(each: readonly Uncounted[]): Shape[] {
  const shapes = new Map<string, Shape>();
  for (const shape of each) {
    const id = hashOf(shape);
    shapes.set(id, { ...shape, id, count: (shapes.get(id)?.count ?? 0) + 1 });
  }
  return [...shapes.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
}

function asOnePod(gang: Candidate, lookups: ShapeLookups): Uncounted {
  const members = gang.members.slice(0, Math.max(gang.required, 1));
  const requests: Record<string, number> = {};
  for (const { spec } of members) addTo(requests, requestsOf(spec));
  const merged = {
    nodeSelector: Object.fromEntries(members.flatMap(({ spec }) => Object.entries(spec.nodeSelector ?? {}))),
    tolerations: members[0]?.spec.tolerations,
  };
  const nodeTerms = members.flatMap((member) => nodeTermsOf(member, lookups));
  return {
    labels: { [GANG_LABEL]: gangTagOf(gang) },
    scheduling: schedulingOf(merged, nodeTerms, { affinity: [], antiAffinity: [], spread: [] }),
    container: { resources: requirementsOf(requests) },
  };
}

function schedulingOf(
  { nodeSelector, tolerations }: Pick<PodSpec, 'nodeSelector' | 'tolerations'>,
  nodeTerms: readonly (readonly Term[])[],
  { affinity, antiAffinity, spread }: Omit<InterPodRules, 'labels'>,
): Shape['scheduling'] {
  const required = <T>(
    rule: T | undefined,
  ): { requiredDuringSchedulingIgnoredDuringExecution: T } | undefined =>
    rule === undefined ? undefined : { requiredDuringSchedulingIgnoredDuringExecution: rule };
  return {
    nodeSelector,
    tolerations,
    affinity: {
      nodeAffinity: required(nodeTerms.length > 0 ? { nodeSelectorTerms: allOf(nodeTerms) } : undefined),
      podAffinity: required(unlessEmpty(affinity)),
      podAntiAffinity: required(unlessEmpty(antiAffinity)),
    },
    topologySpreadConstraints: unlessEmpty(spread),
  };
}

function nodeTermsOf(member: Pod, lookups: ShapeLookups): (readonly Term[])[] {
  const { terms } = constraintsOf(member.spec);
  return [...(terms ? [terms] : []), ...lookups.volumeTermsOf(member)];
}

function domainTermsOf(
  { bound }: Candidate,
  key: string,
  { nodes }: ShapeLookups,
  choice: DomainChoice | undefined,
): Term[][] {
  const [settled] = bound.flatMap(
    ({ spec }) => labelOf(nodes.get(spec.nodeName ?? '') ?? { labels: {} }, key) ?? [],
  );
  const requirement = settled === undefined ? choice : { operator: 'In', values: [settled] };
  return requirement ? [[{ matchExpressions: [{ key, ...requirement }] }]] : [];
}

/** Terms of which one holds wherever one term of each list does. */
function allOf(lists: readonly (readonly Term[])[]): Term[] {
  const distinct = new Map(lists.map((terms) => [JSON.stringify(terms), terms]));
  // An empty term selects no node, and would select some once joined with another.
  const selectsAny = ({ matchExpressions = [], matchFields = [] }: Term): boolean =>
    matchExpressions.length + matchFields.length > 0;
  const both = (a: Term, b: Term): Term => ({
    matchExpressions: unlessEmpty([...(a.matchExpressions ?? []), ...(b.matchExpressions ?? [])]),
    matchFields: unlessEmpty([...(a.matchFields ?? []), ...(b.matchFields ?? [])]),
  });
  let joined: Term[] = [{}];
  for (const terms of distinct.values())
    joined = joined.flatMap((a) => terms.filter(selectsAny).map((b) => both(a, b))).slice(0, MAX_NODE_TERMS);
  return unlessEmpty(joined) ?? [{}];
}

function requirementsOf({ pods: _pods, ...amounts }: ResourceList): ResourceRequirements {
  const requests = Object.entries(amounts).map(
    ([name, amount]) => [name, name === 'cpu' ? `${amount}m` : String(amount)] as const,
  );
  // What cannot be overcommitted needs a limit.
  const limits = requests.filter(([name]) => !['cpu', 'memory', 'ephemeral-storage'].includes(name));
  return { requests: Object.fromEntries(requests), limits: Object.fromEntries(limits) };
}

function oldestFirst(a: Pod, b: Pod): number {
  return Date.parse(a.metadata.creationTimestamp) - Date.parse(b.metadata.creationTimestamp) || byName(a, b);
}

function unlessEmpty<T>(items: T[]): T[] | undefined {
  return items.length > 0 ? items : undefined;
}
