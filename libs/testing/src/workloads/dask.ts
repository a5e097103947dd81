import { once } from 'node:events';
import type { Server, Socket } from 'node:net';
import { keyOf, type ObjectKey, type Pod } from '@tutti/kube';
import type { PodHandle, StopWorkload, Workload } from '../nodes/workload.ts';
import { createCommServer } from './dask-comm.ts';
import { createHttpServer } from './dask-http.ts';
import { serveOperation } from './dask-operations.ts';
import { SimulatedDaskScheduler, type SimulatedDaskWorker } from './dask-scheduler.ts';

export { DASK_HANG_UP, daskError, DaskRawAnswer, type DaskRequest } from './dask-comm.ts';
export type { DaskInterceptor, SimulatedDaskScheduler, SimulatedDaskWorker } from './dask-scheduler.ts';

const API_ROUTE = 'distributed.http.scheduler.api';

/** The labels that give a pod's cluster and its role, in each API. */
const LABELS = [
  ['dask.charmtx.com/cluster', 'dask.charmtx.com/role'],
  ['dask.org/cluster-name', 'dask.org/component'],
  ['app.kubernetes.io/instance', 'app.kubernetes.io/component'],
] as const;

/** Undefined for a pod that is no Dask scheduler or worker. */
export function daskRoleOf({
  metadata,
}: Pod): { cluster: ObjectKey; role: 'scheduler' | 'worker' } | undefined {
  const { namespace, labels = {} } = metadata;
  for (const [clusterLabel, roleLabel] of LABELS) {
    const { [clusterLabel]: name, [roleLabel]: role } = labels;
    if (clusterLabel.startsWith('app.') && labels['app.kubernetes.io/name'] !== 'dask') continue;
    if (name && (role === 'scheduler' || role === 'worker')) return { cluster: { namespace, name }, role };
  }
  return undefined;
}

/** How one cluster's worker pods behave. By default each joins at once, with one worker named after it. */
export interface DaskWorkerBehaviour {
  /** The pod joins when this resolves. */
  joinsWhen?: (pod: Pod) => Promise<unknown> | undefined;
  /** The workers in the pod. */
  workers?: (pod: Pod, ip: string) => Pick<SimulatedDaskWorker, 'name' | 'address'>[];
  /** The pod keeps running after its workers have been retired. */
  lingers?: boolean;
  /** A deleted pod that has a preStop hook gives its results to a running worker. By default they are lost. */
  runsPreStopHook?: boolean;
}

/**
 * Stands in for Dask in the pods of any of the three APIs. A scheduler pod serves Dask's RPC on its
 * own loopback address. A worker pod joins it, and exits with 0 once all its workers have been retired.
 * An image whose tag starts with `old` or `2021.` behaves as Dask 2021.7.2.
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

  matches(pod: Pod): boolean {
    return daskRoleOf(pod) !== undefined;
  }

  start(pod: Pod, handle: PodHandle): StopWorkload | Promise<StopWorkload> {
    const { cluster = pod.metadata, role } = daskRoleOf(pod) ?? {};
    const scheduler = this.schedulerOf(cluster);
    return role === 'scheduler'
      ? startScheduler(pod, handle, scheduler)
      : startWorkers(pod, handle, scheduler, this.behaviours.get(keyOf(cluster)) ?? {});
  }
}

async function startScheduler(
  pod: Pod,
  handle: PodHandle,
  scheduler: SimulatedDaskScheduler,
): Promise<StopWorkload> {
  const { containers } = pod.spec;
  const container = containers.find(({ name }) => name === 'scheduler') ?? containers[0];
  const { ports = [], env = [], command = [], args = [], image = '' } = container ?? {};
  const port = ports.find(({ name }) => name?.endsWith('dashboard'))?.containerPort ?? 8787;
  const commPort =
    ports.find(({ name }) => name === 'tcp-comm' || name === 'serve')?.containerPort ??
    Number(/--port[ =](\d+)/.exec([...command, ...args].join(' '))?.[1] ?? 8786);
  const routes = env.find(({ name }) => name === 'DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES')?.value ?? '';
  const isOld = /:(old|2021\.)[^:]*$/.test(image);
  if (isOld && routes.includes(API_ROUTE)) {
    handle.setReady(false);
    handle.exit(1);
    return () => undefined;
  }
  scheduler.isOld = isOld;
  const comm = createCommServer((request) =>
    scheduler.receive(request, () => serveOperation(scheduler, request)),
  );
  const closers = [
    await listen(comm, commPort, handle.ip),
    await listen(createHttpServer(scheduler), port, handle.ip),
  ];
  return async () => {
    scheduler.crash();
    await Promise.all(closers.map((close) => close()));
  };
}

/** Returns the function that closes the server and its connections. */
async function listen(server: Server, port: number, ip: string): Promise<() => Promise<void>> {
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => sockets.add(socket.on('close', () => sockets.delete(socket))));
  await once(server.listen(port, ip), 'listening');
  return async () => {
    const closed = once(server.close(), 'close');
    for (const socket of sockets) socket.destroy();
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
    const hasHook = pod.spec.containers.some(({ lifecycle }) => lifecycle?.preStop);
    const handsOver = behaviour.runsPreStopHook === true && hasHook && handle.isTerminating();
    for (const worker of scheduler.workers.filter((each) => workers.includes(each)))
      scheduler.leave(worker, handsOver && scheduler.handOver(worker, workers));
  };
}
