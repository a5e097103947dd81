import type { StatefulSet } from '@tutti/kube';
import { type Cache, isControlledBy } from '@tutti/runtime';
import type { DominoCluster, DominoSpec } from './kind.ts';
import { childName } from './naming.ts';

/**
 * The spec with the ports of the stored pod templates. An edit may wait for the scheduler, and until it has reached a
 * template, the network policies and the workers' Service must go on leading to the pods that run.
 */
export function withPortsInUse(
  cluster: DominoCluster,
  spec: DominoSpec,
  sets: Cache<StatefulSet>,
): DominoSpec {
  const { name, namespace } = cluster.metadata;
  const portOf = (role: 'scheduler' | 'worker', port: string): number | undefined => {
    const set = sets.get({ namespace, name: childName(name, role) });
    if (!set || !isControlledBy(set, cluster)) return undefined;
    const ports = set.spec?.template.spec?.containers.flatMap((container) => container.ports ?? []);
    return ports?.find((each) => each.name === port)?.containerPort;
  };
  return {
    ...spec,
    schedulerPort: portOf('scheduler', 'serve') ?? spec.schedulerPort,
    dashboardPort: portOf('scheduler', 'dashboard') ?? spec.dashboardPort,
    workerPort: portOf('worker', 'worker') ?? spec.workerPort,
    nannyPort: portOf('worker', 'nanny') ?? spec.nannyPort,
  };
}
