// Which placeholders a gang is to have, and what to say of them.
import { type Draft, type ObjectKey, type Pod, type PodTemplate, PodTemplates } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import { PLACEHOLDER_LABEL } from '../cluster/occupant.ts';
import type { Candidate } from '../queue/verdict.ts';
import {
  domainAnnotations,
  type DomainChoice,
  nextDomainChoice,
  openTopologyOf,
  readDomainChoice,
} from './domains.ts';
import { gangTagOf, NOT_BACKED_UP } from './labels.ts';
import { MAX_PER_NAMESPACE } from './placeholder-budget.ts';
import { GROUP_ANNOTATION, type Placeholder } from './placeholder-tally.ts';
import { type Shape, type ShapeLookups, shapesOf } from './shapes.ts';

/** Cluster Autoscaler gives a new node this long. */
export const PROVISIONING_MS = 15 * 60_000;

export interface Wanted {
  name: string;
  shape: Shape;
  domain?: DomainChoice;
}

export interface PlaceholderPlan {
  wanted: readonly Wanted[];
  missing: readonly Wanted[];
  spare: readonly Placeholder[];
  says: string;
  allHaveNodes: boolean;
  /** When they have had the time that new nodes take. */
  overdueAt: number;
}

export function planPlaceholders(
  gang: Candidate,
  existing: readonly Placeholder[],
  template: ObjectKey,
  lookups: ShapeLookups,
  now: number,
): PlaceholderPlan {
  const overdueAt = Math.min(now, ...existing.map(({ createdAt }) => createdAt)) + PROVISIONING_MS;
  const isOverdue = now >= overdueAt;
  const current = readDomainChoice(existing[0]?.domain);
  const moves = isOverdue && lacksDomain(gang, existing, lookups);
  const domain = moves ? nextDomainChoice(gang, lookups.nodes.values(), current) : current;

  // With these names, a create that is repeated makes no second pod.
  const prefix = `${template.name}-${gangTagOf(gang)}`;
  const wanted = shapesOf(gang, lookups, { limit: MAX_PER_NAMESPACE, domain }).flatMap((shape) =>
    Array.from({ length: shape.count }, (_, index) => ({
      name: `${prefix}-${shape.id}-${index}`,
      shape,
      domain,
    })),
  );
  const names = new Set(wanted.map(({ name }) => name));
  const isKept = ({ name, hasEnded }: Placeholder): boolean => names.has(name) && !hasEnded;
  const kept = new Map(existing.filter(isKept).map((placeholder) => [placeholder.name, placeholder]));

  const subject = `placeholder pods in namespace ${template.namespace ?? ''}`;
  const allHaveNodes = wanted.every(({ name }) => kept.get(name)?.node);
  return {
    wanted,
    missing: wanted.filter(({ name }) => !kept.has(name)),
    spare: existing.filter((placeholder) => !isKept(placeholder)),
    says: allHaveNodes
      ? `its ${subject} all have a node, so no more nodes are asked for${blindSpotOf(gang)}`
      : `${subject} ask for nodes${isOverdue && !moves ? ', and not enough have come' : ''}: see their Events for the autoscaler's answer`,
    allHaveNodes,
    overdueAt,
  };
}

/** Those that follow other pods cannot also keep together, and so may have nodes in several domains. */
function lacksDomain(gang: Candidate, existing: readonly Placeholder[], { nodes }: ShapeLookups): boolean {
  const key = openTopologyOf(gang);
  if (key === undefined) return false;
  const domains = new Set(existing.map(({ node = '' }) => labelOf(nodes.get(node) ?? { labels: {} }, key)));
  return domains.has(undefined) || domains.size > 1;
}

/** Why the gang may not fit where its placeholders do. */
export function blindSpotOf({ members, minResources }: Candidate): string {
  if (members.length > MAX_PER_NAMESPACE) return ` (they stand for only ${MAX_PER_NAMESPACE} members)`;
  if (members.some(({ spec }) => spec.resourceClaims?.length)) return ' (they cannot claim devices)';
  return Object.keys(minResources).length > 0 ? ' (they stand for the members, not for minResources)' : '';
}

/** All that runs comes from the template, and all that decides on a node from the shape. */
export function placeholderOf(
  { metadata: owner, template }: PodTemplate,
  group: string,
  { name, shape, domain }: Wanted,
  withHostPorts: boolean,
): Draft<Pod> {
  const { metadata, spec } = template ?? {};
  const { resources, ports } = shape.container;
  return {
    metadata: {
      namespace: owner.namespace,
      name,
      labels: { ...metadata?.labels, ...shape.labels, ...NOT_BACKED_UP, [PLACEHOLDER_LABEL]: 'true' },
      annotations: { ...metadata?.annotations, [GROUP_ANNOTATION]: group, ...domainAnnotations(domain) },
      // The garbage collector takes them when the release is uninstalled, or no longer has placeholders.
      ownerReferences: [
        { apiVersion: 'v1', kind: PodTemplates.kind, name: owner.name, uid: owner.uid, controller: true },
      ],
    },
    spec: {
      ...spec,
      ...shape.scheduling,
      containers: (spec?.containers ?? [])
        .slice(0, 1)
        .map((container) => ({ ...container, resources, ports: withHostPorts ? ports : undefined })),
    },
  };
}
