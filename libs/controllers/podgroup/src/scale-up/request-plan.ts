// Which ProvisioningRequest a gang is to have, and what to say of it.
import { apiVersionOf, type Draft, type DraftMeta, type Labels, type PodTemplate } from '@tutti/kube';
import { backoffMs, hashOf, isSameJson, shorten } from '@tutti/runtime';
import type { PodGroupApi } from '../apis.ts';
import { HOSTNAME } from '../cluster/nodes.ts';
import type { Finding } from '../finding.ts';
import type { Candidate } from '../queue/verdict.ts';
import {
  DOMAIN_ANNOTATION,
  domainAnnotations,
  type DomainChoice,
  nextDomainChoice,
  readDomainChoice,
} from './domains.ts';
import type { ProvisioningRequest, RequestCondition } from './kinds.ts';
import { GANG_LABEL, gangTagOf, NOT_BACKED_UP } from './labels.ts';
import { type Shape, type ShapeLookups, shapesOf } from './shapes.ts';

const ATOMIC_SCALE_UP = 'best-effort-atomic-scale-up.autoscaling.x-k8s.io';
const ATTEMPT_ANNOTATION = 'tutti.operator/scale-up-attempt';

const MAX_POD_SETS = 32;
const MAX_COUNT = 16_384;
/** Cluster Autoscaler takes up one request in each loop, of 10 s, so this counts from its last answer to any. */
export const ANSWER_MS = 60_000;
const FIRST_RETRY_MS = 10_000;
const MAX_RETRY_MS = 10 * 60_000;
/** How long a domain in which no capacity is found is kept to. */
const DOMAIN_MS = 2 * 60_000;
/** After these, the autoscaler does no more for a request. */
const ENDS = ['Failed', 'CapacityRevoked', 'BookingExpired'];
const MAX_QUOTE_LENGTH = 200;

export interface RequestPlan extends Finding<string> {
  /** Absent if no request can hold the gang. Any other of the group's is to go. */
  wanted?: { request: Draft<ProvisioningRequest>; templates: Draft<PodTemplate>[] };
  answer: 'awaited' | 'overdue' | 'given';
  /** Placeholders may bring nodes that no request can. */
  fallsShort: boolean;
  /** The autoscaler has no node group that can add all the nodes. */
  isNotFound?: boolean;
}

interface Attempt {
  number: number;
  domain?: DomainChoice;
}

export function planRequest(
  api: PodGroupApi,
  gang: Candidate,
  existing: readonly ProvisioningRequest[],
  lookups: ShapeLookups,
  now: number,
  lastAnswerAt = 0,
): RequestPlan {
  // After a crash there may be two.
  const latest = existing.toSorted((a, b) => attemptOf(b).number - attemptOf(a).number)[0];
  const conditions = latest?.status?.conditions ?? [];
  const provisioned = conditions.find(({ type }) => type === 'Provisioned');
  const isNotFound = provisioned?.reason === 'CapacityIsNotFound';
  const hasFailed = conditions.some(({ type, status }) => type === 'Failed' && status === 'True');

  const planFor = (attempt: Attempt): RequestPlan => {
    // The request is all or nothing, so it is for the quorum. Further members ask for themselves once released.
    const shapes = shapesOf(gang, lookups, { limit: Math.max(gang.required, 1), domain: attempt.domain });
    if (shapes.length > MAX_POD_SETS || shapes.some(({ count }) => count > MAX_COUNT)) {
      const says = `no nodes are asked for: a ProvisioningRequest holds at most ${MAX_POD_SETS} kinds of pod, and ${MAX_COUNT} of each`;
      return { says, answer: 'awaited', fallsShort: true };
    }
    const wanted = objectsFor(api, gang, shapes, attempt);
    const says = `ProvisioningRequest ${wanted.request.metadata.name} asks for nodes`;
    const fallsShort = (isNotFound || hasFailed) && mayNeedSeveralGroups(shapes);
    return { wanted, says, answer: 'awaited', fallsShort, requeueAfterMs: ANSWER_MS };
  };

  const attempt = latest ? attemptOf(latest) : { number: 1 };
  const plan = planFor(attempt);
  if (!latest || latest.metadata.name !== plan.wanted?.request.metadata.name) return plan;

  const { wanted, fallsShort } = plan;
  const subject = `ProvisioningRequest ${latest.metadata.name}`;
  const created = Date.parse(latest.metadata.creationTimestamp);
  if (conditions.length === 0) {
    const left = Math.max(created, lastAnswerAt) + ANSWER_MS - now;
    if (left > 0) return { ...plan, requeueAfterMs: left };
    const says = `nothing answers ${subject} (Cluster Autoscaler does with --enable-provisioning-requests)`;
    return { wanted, says, answer: 'overdue', fallsShort };
  }

  const answered = (says: string): RequestPlan => ({ wanted, says, answer: 'given', fallsShort });
  const domain = nextDomainChoice(gang, lookups.nodes.values(), attempt.domain);
  const until = (time: number, says: string): RequestPlan => {
    if (now < time) return { ...answered(says), requeueAfterMs: time - now };
    return planFor({ number: attempt.number + 1, domain });
  };
  const end = conditions.find(({ type, status }) => ENDS.includes(type) && status === 'True');
  if (end) {
    const endedAt = Math.max(Date.parse(end.lastTransitionTime ?? '') || 0, created);
    const wait = backoffMs(attempt.number, FIRST_RETRY_MS, MAX_RETRY_MS);
    return until(endedAt + wait, `${subject} ended as ${end.type}${quote(end)} and will be made again`);
  }
  if (!provisioned) return answered(`the autoscaler has accepted ${subject}`);
  if (provisioned.status === 'True') return answered(`${subject} is provisioned${quote(provisioned)}`);
  const says = `${subject} is not provisioned yet${quote(provisioned)}`;
  const mayMove = isNotFound && !isSameJson(domain, attempt.domain);
  return mayMove ? until(created + DOMAIN_MS, says) : { ...answered(says), isNotFound };
}

/** When an autoscaler last wrote to any of these, or 0. */
export function lastAnswerTo(requests: readonly ProvisioningRequest[]): number {
  const conditions = requests.flatMap(({ status }) => status?.conditions ?? []);
  return Math.max(0, ...conditions.map(({ lastTransitionTime = '' }) => Date.parse(lastTransitionTime) || 0));
}

/** Cluster Autoscaler grows just one node group for a request, and that has one machine type and mostly one zone. */
function mayNeedSeveralGroups(shapes: readonly Shape[]): boolean {
  const apart = shapes.flatMap(({ scheduling: { affinity, topologySpreadConstraints = [] } }) => [
    ...(affinity?.podAntiAffinity?.requiredDuringSchedulingIgnoredDuringExecution ?? []),
    ...topologySpreadConstraints,
  ]);
  return shapes.length > 1 || apart.some(({ topologyKey }) => topologyKey !== HOSTNAME);
}

function attemptOf({ metadata: { annotations = {} } }: ProvisioningRequest): Attempt {
  const number = annotations[ATTEMPT_ANNOTATION] ?? '';
  return {
    number: /^[1-9]\d{0,8}$/.test(number) ? Number(number) : 1,
    domain: readDomainChoice(annotations[DOMAIN_ANNOTATION]),
  };
}

function quote({ reason, message }: RequestCondition): string {
  const text = [reason, message].filter(Boolean).join(': ').slice(0, MAX_QUOTE_LENGTH);
  return text && ` (${text})`;
}

function objectsFor(
  { kind }: PodGroupApi,
  gang: Candidate,
  shapes: readonly Shape[],
  attempt: Attempt,
): NonNullable<RequestPlan['wanted']> {
  const { namespace, name, uid } = gang.group;
  const shared = sharedLabelsOf(gang);
  // A request's spec cannot change, so whatever shapes an object is in its name.
  const metadataFor = (content: unknown): DraftMeta => ({
    namespace,
    name: `${shorten(name, 40)}-${hashOf([uid, content])}`,
    labels: { [GANG_LABEL]: gangTagOf(gang), ...NOT_BACKED_UP },
    ownerReferences: [{ apiVersion: apiVersionOf(kind), kind: kind.kind, name, uid, controller: true }],
  });
  const sets = shapes.map(({ id, count, labels, scheduling, container }) => ({
    count,
    metadata: metadataFor([id, shared]),
    template: {
      // These pods exist only in the autoscaler's simulation, where other pods' rules should see them as members.
      metadata: { labels: { ...shared, ...labels } },
      spec: { ...scheduling, containers: [{ name: 'member', image: 'never-pulled', ...container }] },
    },
  }));
  const podSets = sets.map(({ metadata, count }) => ({ podTemplateRef: { name: metadata.name }, count }));
  const annotations = { [ATTEMPT_ANNOTATION]: String(attempt.number), ...domainAnnotations(attempt.domain) };
  return {
    templates: sets.map(({ metadata, template }) => ({ metadata, template })),
    request: {
      metadata: { ...metadataFor([podSets, attempt.number]), annotations },
      spec: { provisioningClassName: ATOMIC_SCALE_UP, podSets },
    },
  };
}

function sharedLabelsOf({ members }: Candidate): Labels {
  const isShared = ([key, value]: [string, string]): boolean =>
    members.every(({ metadata }) => metadata.labels?.[key] === value);
  return Object.fromEntries(Object.entries(members[0]?.metadata.labels ?? {}).filter(isShared));
}
