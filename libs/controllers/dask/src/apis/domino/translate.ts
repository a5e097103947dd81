import type { Problem } from '@tutti/runtime';
import type { DaskCluster, Role } from '../../engine/model.ts';
import { type DominoCluster, DominoClusters, type DominoSpec } from './kind.ts';
import { childName, commonLabels, selectorOf } from './naming.ts';
import { schedulerService } from './networking.ts';
import { CONTAINER, schedulerTemplate, workerTemplate } from './templates.ts';

/** A DaskCluster in the engine's terms. `podProblem` says why no pod can be added, such as a missing account. */
export function translate(cluster: DominoCluster, spec: DominoSpec, podProblem?: Problem): DaskCluster {
  const { name, namespace = '' } = cluster.metadata;
  const { replicas, forceRemovalAfterSeconds, retireOnDrain, adaptive } = spec.worker;
  const owned = { ownerKind: DominoClusters, owner: cluster };
  const roleOf = (role: 'scheduler' | 'worker'): Role => ({
    name: childName(name, role),
    labels: selectorOf(name, role),
    metadata: { labels: commonLabels(spec) },
    container: CONTAINER,
  });
  return {
    ...owned,
    startAsGang: spec.startAsGang,
    scheduler: {
      ...roleOf('scheduler'),
      host: `${childName(name, 'scheduler')}.${namespace}.svc`,
      service: schedulerService(name, spec),
      portNames: { comm: 'tcp-serve', dashboard: 'dashboard' },
      template: podProblem ?? schedulerTemplate(name, spec),
      httpApi: spec.scheduler?.httpApi,
      forceEvictionAfterSeconds: spec.scheduler?.forceEvictionAfterSeconds,
    },
    workerGroups: [
      {
        ...owned,
        ...roleOf('worker'),
        ...{ replicas, forceRemovalAfterSeconds, retireOnDrain, adaptive },
        template: (port) => podProblem ?? workerTemplate(name, spec, port),
        retiring: cluster.status?.retiring ?? [],
      },
    ],
  };
}
