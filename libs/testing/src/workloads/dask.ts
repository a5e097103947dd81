import { once } from 'node:events';
import { createServer } from 'node:http';
import { keyOf, type ObjectKey, type Pod } from '@tutti/kube';
import type { PodHandle, StopWorkload, Workload } from '../nodes/workload.ts';
import { SimulatedDaskScheduler, type SimulatedDaskWorker } from './dask-scheduler.ts';

export type * from './dask-scheduler.ts';

const CLUSTER_LABEL = 'dask.charmtx.com/cluster';
const ROLE_LABEL = 'dask.charmtx.com/role';

/** How one cluster's worker pods behave. By default each joins at once, with one worker named after it. */
export interface DaskWorkerBehaviour {
  /** The pod joins when this resolves. */
  joinsWhen?: (pod: Pod) => Promise<unknown> | undefined;
  /** The workers in the pod. */
  workers?: (pod: Pod, ip: string) => Pick<SimulatedDaskWorker, 'name' | 'address'>[];
  /** The pod keeps running after its workers have been retired. */
  lingers?: boolean;
}

/**
 * Stands in for Dask in the pods of a dask.charmtx.com Cluster. A scheduler pod serves the HTTP API on its
 * own loopback address. A worker pod joins it, and exits with 0 once all its workers have been retired.
 */
export class SimulatedDask implements Workload {
  private readonly schedulers = new Map<string, SimulatedDaskScheduler>();
  private readonly behaviours = new Map<string, DaskWorkerBehaviour>();

  schedulerOf(cluster: ObjectKey): SimulatedDaskScheduler {
    const scheduler = this.schedulers.get(keyOf(cluster)) ?? new SimulatedDaskScheduler();
    this.schedulers.set(keyOf(cluster), scheduler);
    return scheduler;
  }

  /** For the cluster's worker pods that start from now on. */
  setBehaviour(cluster: ObjectKey, behaviour: DaskWorkerBehaviour): void {
    this.behaviours.set(keyOf(cluster), behaviour);
  }

  matches({ metadata: { labels = {} } }: Pod): boolean {
    return CLUSTER_LABEL in labels && ROLE_LABEL in labels;
  }

  start(pod: Pod, handle: PodHandle): StopWorkload | Promise<StopWorkload> {
    const { namespace, labels = {} } = pod.metadata;
    const cluster = { namespace, name: labels[CLUSTER_LABEL] ?? '' };
    const scheduler = this.schedulerOf(cluster);
    return labels[ROLE_LABEL] === 'scheduler'
      ? startScheduler(pod, handle, scheduler)
      : startWorkers(pod, handle, scheduler, this.behaviours.get(keyOf(cluster)) ?? {});
  }
}

async function startScheduler(
  pod: Pod,
  { ip }: PodHandle,
  scheduler: SimulatedDaskScheduler,
): Promise<StopWorkload> {
  const { ports = [], env = [] } = pod.spec.containers.find(({ name }) => name === 'scheduler') ?? {};
  const port = ports.find(({ name }) => name === 'http-dashboard')?.containerPort ?? 8787;
  const routes = env.find(({ name }) => name === 'DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES')?.value ?? '';
  const server = createServer((request, response) => {
    scheduler
      .handle(request, response, routes.includes('distributed.http.scheduler.api'))
      .catch(() => response.destroy());
  });
  await once(server.listen(port, ip), 'listening');
  return async () => {
    scheduler.crash();
    const closed = once(server.close(), 'close');
    server.closeAllConnections();
    await closed;
  };
}

function startWorkers(
  pod: Pod,
  handle: PodHandle,
  scheduler: SimulatedDaskScheduler,
  behaviour: DaskWorkerBehaviour,
): StopWorkload {
  const { name } = pod.metadata;
  const identities = behaviour.workers?.(pod, handle.ip) ?? [{ name, address: `tcp://${handle.ip}:9000` }];
  const workers = identities.map((identity): SimulatedDaskWorker => ({ ...identity, pod: name, keys: [] }));
  let open = workers.length;
  let stopped = false;
  const retired = (): void => {
    if (--open === 0 && !behaviour.lingers) handle.exit(0);
  };
  void Promise.resolve(behaviour.joinsWhen?.(pod)).then(() => {
    if (!stopped) for (const worker of workers) scheduler.join(worker, retired);
  });
  return () => {
    stopped = true;
    for (const worker of workers) scheduler.leave(worker);
  };
}
