import { compileSelector, type KubeObject, type Labels, type ObjectKey, type Pod } from '@tutti/kube';
import { byNamespace, controllerOf, type Index, type Lookups, refersTo } from '@tutti/runtime';
import { isUpstreamPodName, labelValueOf, SUBDOMAIN_LABELS } from '../common/names.ts';
import { DSWorkers } from './kind.ts';

export const OWNER_LABEL = 'tutti.operator/dsworker';
export const APP_LABELS = { app: 'ds-worker' };

/** By name and not by uid, so that an object created again finds the pods that the last one left. */
function selectorLabels(workerName: string): Labels {
  return { ...APP_LABELS, [OWNER_LABEL]: labelValueOf(workerName) };
}

export function selectorOf(workerName: string): string {
  return compileSelector({ matchLabels: selectorLabels(workerName) }).text;
}

/** What each of a DSWorker's pods must carry for its selector and the headless Service to find it. */
export function memberLabels(workerName: string): Labels {
  return { ...selectorLabels(workerName), ...SUBDOMAIN_LABELS };
}

function isOrphan(pod: Pod): boolean {
  return !controllerOf(pod) && pod.metadata.labels?.app === APP_LABELS.app;
}

export function isWorkerPod(pod: Pod): boolean {
  const controller = controllerOf(pod);
  return controller ? refersTo(controller, DSWorkers) : isOrphan(pod);
}

export const orphansByNamespace: Index<Pod> = (pod) => (isOrphan(pod) ? byNamespace(pod) : []);

/** Whether a DSWorker of this name made the pod, under Tutti or under the upstream operator. */
export function wasMadeFor({ metadata: { name } }: KubeObject, pod: Pod): boolean {
  const owner = pod.metadata.labels?.[OWNER_LABEL];
  if (owner !== undefined) return owner === labelValueOf(name);
  return (
    isUpstreamPodName(pod.metadata.name, name) &&
    pod.spec.containers.some((container) => container.name === name)
  );
}

export function workersToAdopt(pod: Pod, lookups: Lookups): ObjectKey[] {
  if (!isOrphan(pod)) return [];
  return lookups
    .cache(DSWorkers)
    .lookup(byNamespace, pod.metadata.namespace ?? '')
    .filter((worker) => wasMadeFor(worker, pod))
    .map(({ metadata }) => metadata);
}
