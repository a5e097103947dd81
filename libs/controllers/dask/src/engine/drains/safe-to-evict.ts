import { Problem } from '@tutti/runtime';
import type { DaskCluster, Template } from '../model.ts';

const SAFE_TO_EVICT = 'cluster-autoscaler.kubernetes.io/safe-to-evict';

/**
 * The same cluster, with pods that do not pin their nodes. Cluster Autoscaler passes over a node that has a pod with a
 * custom controller, an emptyDir or a spent budget, unless the pod has this annotation. Its evictions still respect the
 * budget. A role that nothing guards is left as it is. No revision changes.
 */
export function withSafeToEvict(cluster: DaskCluster, isSchedulerGuarded: boolean): DaskCluster {
  const { scheduler, workerGroups } = cluster;
  return {
    ...cluster,
    scheduler: isSchedulerGuarded ? { ...scheduler, template: annotated(scheduler.template) } : scheduler,
    workerGroups: workerGroups.map((group) =>
      group.retireOnDrain === false
        ? group
        : { ...group, template: (port) => annotated(group.template(port)) },
    ),
  };
}

function annotated(template: Template | Problem): Template | Problem {
  if (template instanceof Problem) return template;
  const { metadata } = template.pod;
  const annotations = { [SAFE_TO_EVICT]: 'true', ...metadata.annotations };
  return { ...template, pod: { ...template.pod, metadata: { ...metadata, annotations } } };
}
