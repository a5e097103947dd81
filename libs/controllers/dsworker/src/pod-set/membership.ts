import { compileSelector, type KubeObject, type Labels, type ObjectKey, type Pod, Pods } from '@tutti/kube';
import {
  byNamespace,
  controllerOf,
  type Index,
  type Lookups,
  owns,
  refersTo,
  type Watch,
} from '@tutti/runtime';
import type { Role } from '../common/life-cycle.ts';
import { isUpstreamPodName, labelValueOf, SUBDOMAIN_LABELS } from '../common/names.ts';

type Kind = Pick<Role, 'kind' | 'server'>;

/** `tutti.operator/dsworker` or `tutti.operator/dsmaster`. */
function ownerLabel({ kind }: Kind): string {
  return `tutti.operator/${kind.kind.toLowerCase()}`;
}

/** By name and not by uid, so that an object created again finds the pods that the last one left. */
function selectorLabels(role: Kind, ownerName: string): Labels {
  return { app: role.server.app, [ownerLabel(role)]: labelValueOf(ownerName) };
}

export function selectorOf(role: Kind, ownerName: string): string {
  return compileSelector({ matchLabels: selectorLabels(role, ownerName) }).text;
}

/** What each of an object's pods must carry for its selector and the headless Service to find it. */
export function memberLabels(role: Kind, ownerName: string): Labels {
  return { ...selectorLabels(role, ownerName), ...SUBDOMAIN_LABELS };
}

function isOrphan({ server }: Kind, pod: Pod): boolean {
  return !controllerOf(pod) && pod.metadata.labels?.app === server.app;
}

export const orphansByNamespace: Index<Pod> = (pod) => (controllerOf(pod) ? [] : byNamespace(pod));

/** Whether an object of this name made the orphan, under Tutti or under the upstream operator. */
export function mayAdopt(role: Kind, { metadata: { name } }: KubeObject, pod: Pod): boolean {
  if (!isOrphan(role, pod)) return false;
  const owner = pod.metadata.labels?.[ownerLabel(role)];
  if (owner !== undefined) return owner === labelValueOf(name);
  return (
    isUpstreamPodName(pod.metadata.name, name) &&
    pod.spec.containers.some((container) => container.name === name)
  );
}

/** The pods that the kind's objects own, or may adopt. */
export function memberWatch(role: Kind): Watch {
  return owns(Pods, {
    keep: (pod) => {
      const controller = controllerOf(pod);
      return controller ? refersTo(controller, role.kind) : isOrphan(role, pod);
    },
    wakes: (pod, lookups) => (isOrphan(role, pod) ? adopters(role, pod, lookups) : []),
  });
}

function adopters(role: Kind, pod: Pod, lookups: Lookups): ObjectKey[] {
  return lookups
    .cache(role.kind)
    .lookup(byNamespace, pod.metadata.namespace ?? '')
    .filter((owner) => mayAdopt(role, owner, pod))
    .map(({ metadata }) => metadata);
}
