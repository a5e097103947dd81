// What is kept of other people's pods, of which there may be very many, and of any size.
import { isDeleting, keyOf, type Labels, type Pod, type Projection } from '@tutti/kube';
import { controllerOf, findCondition, isPodFinished } from '@tutti/runtime';
import { APIS, groupId } from '../apis.ts';
import { groupKeyOf } from '../members.ts';
import { claimsOf } from '../placement/claims/pod-claims.ts';
import { requiredTermsOf } from './affinity-term.ts';
import { hostPortsOf } from './host-ports.ts';
import { requestsOf } from './resources.ts';
import type { CutPart, Occupant } from './view.ts';

export const PLACEHOLDER_LABEL = 'tutti.operator/placeholder';

/** Of one part of a pod, as JSON. A pod that overflows it can cost a gang a rollback, but not us our memory. */
const MAX_PART_LENGTH = 4096;
const MAX_RECENT_PARTS = 1000;

const CONTAINER_FIELDS = {
  name: true,
  ports: true,
  resources: { requests: true },
  restartPolicy: true,
} as const;
const CONTAINER_STATUS_FIELDS = {
  name: true,
  allocatedResources: true,
  resources: { requests: true },
} as const;

/** All that `occupantOf` and `pendingPodOf` read besides the metadata. A foreign pod's other fields are not decoded. */
export const OCCUPANT_FIELDS: Projection<Pod>['fields'] = {
  spec: {
    activeDeadlineSeconds: true,
    affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: true } },
    containers: CONTAINER_FIELDS,
    hostNetwork: true,
    initContainers: CONTAINER_FIELDS,
    nodeName: true,
    overhead: true,
    priority: true,
    resourceClaims: true,
    resources: { requests: true },
    restartPolicy: true,
    schedulerName: true,
    schedulingGates: true,
    volumes: { name: true, ephemeral: true, persistentVolumeClaim: true },
  },
  status: {
    conditions: { type: true, status: true, reason: true },
    containerStatuses: CONTAINER_STATUS_FIELDS,
    initContainerStatuses: CONTAINER_STATUS_FIELDS,
    nominatedNodeName: true,
    phase: true,
    startTime: true,
  },
};

/** A pod that waits for a scheduler: it has no node and no gate, and has not ended. */
export interface PendingPod {
  key: string;
  uid: string;
  priority: number;
  /** The scheduler has found no node for it. */
  isTried: boolean;
  schedulerName: string;
  /** The id of the group that its label names. */
  group?: string;
  nominatedNode?: string;
}

/** Holds equal parts once. Pods of one template mostly come together, so it remembers only the latest. */
export class Interner {
  private readonly recent = new Map<string, unknown>();

  share<T>(part: T, id = JSON.stringify(part)): T {
    if (this.recent.has(id)) return this.recent.get(id) as T;
    if (this.recent.size >= MAX_RECENT_PARTS) this.recent.clear();
    if (id.length <= 2 * MAX_PART_LENGTH) this.recent.set(id, part);
    return part;
  }
}

/** Undefined for a pod that takes no room. */
export function occupantOf(pod: Pod, interner?: Interner): Occupant | undefined {
  const node = pod.spec.nodeName ?? (isDeleting(pod) ? undefined : pod.status?.nominatedNodeName);
  if (!node || isPodFinished(pod) || isPlaceholder(pod)) return undefined;
  const state = !pod.spec.nodeName ? 'nominated' : isDeleting(pod) ? 'terminating' : 'bound';
  return occupantOn(pod, node, state, interner);
}

export function occupantOn(pod: Pod, node: string, state: Occupant['state'], interner?: Interner): Occupant {
  const { metadata, spec, status } = pod;
  const claims = claimsOf(pod);
  const share = <T>(part: T, json?: string): T => interner?.share(part, json) ?? part;
  const cut: CutPart[] = [];
  const keep = <T>(part: CutPart, items: readonly T[]): T[] => {
    const kept = bounded(items);
    if (kept.length < items.length) cut.push(part);
    return kept;
  };
  const list = <T>(part: CutPart, items: T[]): T[] | undefined =>
    items.length > 0 ? share(keep(part, items)) : undefined;
  const { labels = {} } = metadata;
  const labelsJson = JSON.stringify(labels);
  const isSmall = labelsJson.length <= MAX_PART_LENGTH;
  return {
    key: keyOf(metadata),
    uid: metadata.uid,
    namespace: metadata.namespace ?? '',
    labels: isSmall
      ? share(labels, labelsJson)
      : share(Object.fromEntries(keep('labels', shortestFirst(labels)))),
    node,
    state,
    priority: spec.priority ?? 0,
    requests: share(requestsOf(spec, status)),
    group: groupIdOf(pod),
    owner: controllerOf(pod)?.uid,
    hasEnd: (spec.restartPolicy ?? 'Always') !== 'Always' || spec.activeDeadlineSeconds !== undefined,
    startTime: Date.parse(status?.startTime ?? metadata.creationTimestamp) || 0,
    goneBy: metadata.deletionTimestamp ? Date.parse(metadata.deletionTimestamp) : undefined,
    hostPorts: list('host ports', hostPortsOf(spec)),
    antiAffinity: list('anti-affinity', requiredTermsOf(pod, 'podAntiAffinity')),
    claims: claims && share({ ...claims, volumes: keep('volumes', claims.volumes) }),
    cut: cut.length > 0 ? cut : undefined,
  };
}

export function pendingPodOf(pod: Pod): PendingPod | undefined {
  const { metadata, spec, status } = pod;
  if (spec.nodeName || hasGate(pod) || isPodFinished(pod) || isDeleting(pod) || isPlaceholder(pod))
    return undefined;
  const scheduled = findCondition(status?.conditions, 'PodScheduled');
  return {
    key: keyOf(metadata),
    uid: metadata.uid,
    priority: spec.priority ?? 0,
    isTried: scheduled?.status === 'False' && scheduled.reason !== 'SchedulingGated',
    schedulerName: spec.schedulerName ?? 'default-scheduler',
    group: groupIdOf(pod),
    nominatedNode: status?.nominatedNodeName,
  };
}

/** It only asks an autoscaler for a node, and gives way to any pod. */
export function isPlaceholder({ metadata, spec }: Pod): boolean {
  return metadata.labels?.[PLACEHOLDER_LABEL] !== undefined && (spec.priority ?? 0) < 0;
}

function hasGate({ spec }: Pod): boolean {
  return (spec.schedulingGates?.length ?? 0) > 0;
}

function groupIdOf(pod: Pod): string | undefined {
  for (const api of APIS) {
    const key = groupKeyOf(api, pod);
    if (key) return groupId(api, key);
  }
  return undefined;
}

/** Selectors mostly name the short ones. */
function shortestFirst(labels: Labels): [string, string][] {
  return Object.entries(labels).sort((a, b) => a[0].length + a[1].length - b[0].length - b[1].length);
}

function bounded<T>(items: readonly T[]): T[] {
  let room = MAX_PART_LENGTH;
  return items.filter((item) => {
    const { length } = JSON.stringify(item);
    if (length > room) return false;
    room -= length;
    return true;
  });
}
