import type { Labels } from '@tutti/kube';
import type { SimulatedDaskScheduler } from '@tutti/testing';
import { CharmClusters, DominoClusters, OfficialClusters } from '../kinds.ts';
import type { Plot } from '../plot.ts';
import { NAME, type Replicated, replicated, resources, type Size } from './replicated.ts';
import type { Scenario } from './scenario.ts';

const schedulerOf = ({ dask, id }: Plot): SimulatedDaskScheduler =>
  dask.schedulerOf({ namespace: id, name: NAME });

/** A task outlasts this many looks at its closing worker, however slow the machine is. */
const LOOKS_PER_TASK = 4;

/** Gives every worker a result and a task. */
function startWork(scheduler: SimulatedDaskScheduler): void {
  scheduler.scatter();
  const looksLeft = new Map(scheduler.workers.map((worker) => [worker, LOOKS_PER_TASK]));
  for (const worker of scheduler.workers) worker.tasks = 1;
  scheduler.intercept = ({ op }, serve) => {
    for (const [worker, left] of looksLeft) {
      if (op !== 'identity' || !worker.closing) continue;
      if (left > 0) looksLeft.set(worker, left - 1);
      else worker.tasks = 0;
    }
    return serve();
  };
}

function endWork(scheduler: SimulatedDaskScheduler): void {
  scheduler.release();
  for (const worker of scheduler.workers) worker.tasks = 0;
}

function dask(
  subject: Pick<Replicated, 'name' | 'kind' | 'spec' | 'sizes'>,
  workerLabels: (cluster: string) => Labels,
): Scenario {
  return replicated({
    ...subject,
    otherPods: 1,
    prepare: (plot) =>
      Promise.all([
        plot.plantPod('owned', workerLabels(NAME), { owned: true }),
        plot.plantPod('orphan', { ...workerLabels('other'), 'tutti.operator/revision': 'other' }),
      ]),
    beforeEdit: (plot) => startWork(schedulerOf(plot)),
    releaseResults: (plot) => endWork(schedulerOf(plot)),
    check: (plot) => {
      const { lost, restarted } = schedulerOf(plot);
      if (lost.length > 0) return { invariant: 'result lost', detail: lost.join(', ') };
      return restarted.length > 0 ? { invariant: 'task restarted', detail: restarted.join(', ') } : undefined;
    },
  });
}

const PORTS = [
  { name: 'tcp-comm', containerPort: 8786 },
  { name: 'http-dashboard', containerPort: 8787 },
];
const SCHEDULER = {
  containers: [{ name: 'scheduler', image: 'dask:1', args: ['dask', 'scheduler'], ports: PORTS }],
};
const worker = (version: number, broken: boolean): object => ({
  containers: [
    { name: 'worker', image: `dask:${version}`, args: ['dask', 'worker'], resources: resources(broken) },
  ],
});

export const officialSpec = ({ replicas, version }: Size, broken: boolean): object => ({
  scheduler: {
    spec: SCHEDULER,
    service: { ports: PORTS.map(({ name, containerPort }) => ({ name, port: containerPort })) },
  },
  worker: { replicas, spec: worker(version, broken) },
});

export const official = dask(
  {
    name: 'dask-official',
    kind: OfficialClusters,
    sizes: {
      create: { replicas: 3, version: 1 },
      'scale down': { replicas: 2, version: 1 },
      roll: { replicas: 2, version: 2 },
    },
    spec: officialSpec,
  },
  (cluster) => ({
    'dask.org/cluster-name': cluster,
    'dask.org/workergroup-name': `${cluster}-default`,
    'dask.org/component': 'worker',
  }),
);

const SHRINKING = { create: { replicas: 2, version: 1 }, 'scale down': { replicas: 1, version: 1 } };

export const charm = dask(
  {
    name: 'dask-charm',
    kind: CharmClusters,
    sizes: SHRINKING,
    spec: ({ replicas, version }, broken) => ({
      scheduler: { template: { spec: SCHEDULER } },
      workers: { replicas, template: { spec: worker(version, broken) } },
    }),
  },
  (cluster) => ({ 'dask.charmtx.com/cluster': cluster, 'dask.charmtx.com/role': 'worker' }),
);

export const domino = dask(
  {
    name: 'dask-domino',
    kind: DominoClusters,
    sizes: SHRINKING,
    spec: ({ replicas, version }, broken) => ({
      image: { repository: 'dask', tag: '2025.9.1' },
      worker: {
        replicas,
        annotations: { 'tutti.operator/restart': String(version) },
        resources: resources(broken),
      },
    }),
  },
  (cluster) => ({
    'app.kubernetes.io/name': 'dask',
    'app.kubernetes.io/instance': cluster,
    'app.kubernetes.io/component': 'worker',
  }),
);
