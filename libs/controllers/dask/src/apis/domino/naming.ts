import { isLabelValue, type Labels } from '@tutti/kube';
import { type ChildLabels, labelledBy } from '../../engine/watches.ts';
import type { DominoSpec } from './kind.ts';

const NAME_LABEL = 'app.kubernetes.io/name';
const INSTANCE_LABEL = 'app.kubernetes.io/instance';
const COMPONENT_LABEL = 'app.kubernetes.io/component';
export const VERSION_LABEL = 'app.kubernetes.io/version';

export type Component = 'scheduler' | 'worker' | 'proxy';

export function childName(cluster: string, component?: Component): string {
  return component ? `${cluster}-dask-${component}` : `${cluster}-dask`;
}

/** With no component, it selects all the cluster's pods. */
export function selectorOf(cluster: string, component?: Component): Labels {
  return {
    [NAME_LABEL]: 'dask',
    [INSTANCE_LABEL]: cluster,
    ...(component && { [COMPONENT_LABEL]: component }),
  };
}

/** For every child, beneath its selector's labels. `managed-by` is upstream's, as users select by it. */
export function commonLabels({ image: { tag }, globalLabels }: DominoSpec): Labels {
  return {
    ...(isLabelValue(tag) && { [VERSION_LABEL]: tag }),
    'app.kubernetes.io/managed-by': 'distributed-compute-operator',
    ...globalLabels,
  };
}

export const CHILD_LABELS: ChildLabels = labelledBy(INSTANCE_LABEL, { [NAME_LABEL]: 'dask' });

/** The reference as a container runtime completes it. */
export function imageOf({ image: { registry, repository, tag } }: DominoSpec): string {
  const name = registry ? `${registry}/${repository}` : repository;
  const hasHost = /^(localhost|[^/.:]*[.:][^/]*)\//.test(name);
  const full = hasHost ? name : `docker.io/${name}`;
  return `${full.replace(/^docker\.io\/(?=[^/]+$)/, 'docker.io/library/')}:${tag}`;
}
