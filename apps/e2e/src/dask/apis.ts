import type { Container, EnvVar, Resource, Volume, VolumeMount } from '@tutti/kube';

export type Role = 'scheduler' | 'worker';

/** What a test adds to the pods of both roles. Domino's API takes no arguments. */
export interface Extras {
  args?: string[];
  env?: EnvVar[];
  volumes?: Volume[];
  volumeMounts?: VolumeMount[];
}

/** What differs between the three Dask APIs, as their users see it. */
export interface DaskApi {
  name: string;
  resource: Resource;
  /** The JSON pointer of the block that has `replicas`. */
  workerBlock: string;
  /** The JSON pointer of the worker container's resources, from that block. */
  workerResources: string;
  /** The same two for the scheduler's pod. */
  schedulerPod: string;
  schedulerResources: string;
  spec(name: string, image: string, replicas: number, extras?: Extras): object;
  selector(name: string, role: Role): string;
  schedulerService(name: string): string;
}

export const SMALL = { requests: { cpu: '10m', memory: '32Mi' } };

// The defaults wait 5 s and then look every 10 s. A busy or hung scheduler stays Ready under this one.
const QUICK_PROBE = {
  httpGet: { path: '/health', port: 'http-dashboard' },
  periodSeconds: 1,
  timeoutSeconds: 10,
  failureThreshold: 18,
};
// Python starts slowly on a busy machine, and a restart would lose the data that the suites look for.
const PATIENT_PROBE = { ...QUICK_PROBE, periodSeconds: 10 };

function podSpec(container: Container, { args = [], volumes, ...more }: Extras = {}): object {
  const probes = { readinessProbe: QUICK_PROBE, livenessProbe: PATIENT_PROBE };
  const completed = { ...container, ...probes, ...more, args: [...(container.args ?? []), ...args] };
  return { containers: [{ ...completed, resources: SMALL }], volumes };
}

export const CHARM: DaskApi = {
  name: 'CHARM',
  resource: {
    group: 'dask.charmtx.com',
    version: 'v1alpha1',
    kind: 'Cluster',
    plural: 'clusters',
    namespaced: true,
  },
  workerBlock: '/spec/workers',
  workerResources: '/template/spec/containers/0/resources',
  schedulerPod: '/spec/scheduler/template',
  schedulerResources: '/spec/containers/0/resources',
  spec(_name, image, replicas, extras) {
    const template = (name: Role, args: string[]): object => ({
      spec: podSpec({ name, image, args: ['dask', name, ...args] }, extras),
    });
    const workerArgs = [
      ...['--name=$(DASK_WORKER_NAME)', '--host=$(DASK_WORKER_ADDRESS)', '--worker-port=$(DASK_WORKER_PORT)'],
      ...['--dashboard-address=$(DASK_WORKER_ADDRESS):$(DASK_DASHBOARD_PORT)', '--nthreads=1'],
    ];
    return {
      scheduler: { template: template('scheduler', []) },
      workers: { replicas, template: template('worker', workerArgs) },
    };
  },
  selector: (name, role) => `dask.charmtx.com/cluster=${name},dask.charmtx.com/role=${role}`,
  schedulerService: (name) => `${name}-scheduler`,
};

export const DOMINO: DaskApi = {
  name: 'Domino',
  resource: {
    group: 'distributed-compute.dominodatalab.com',
    version: 'v1alpha1',
    kind: 'DaskCluster',
    plural: 'daskclusters',
    namespaced: true,
  },
  workerBlock: '/spec/worker',
  workerResources: '/resources',
  schedulerPod: '/spec/scheduler',
  schedulerResources: '/resources',
  spec(_name, image, replicas, { env, volumes, volumeMounts } = {}) {
    const colon = image.lastIndexOf(':');
    return {
      image: { repository: image.slice(0, colon), tag: image.slice(colon + 1) },
      envVars: env,
      scheduler: { volumes, volumeMounts },
      worker: { replicas, resources: SMALL, volumes, volumeMounts },
    };
  },
  selector: (name, role) => `app.kubernetes.io/instance=${name},app.kubernetes.io/component=${role}`,
  schedulerService: (name) => `${name}-dask-scheduler`,
};

export const OFFICIAL: DaskApi = {
  name: 'kubernetes.dask.org',
  resource: {
    group: 'kubernetes.dask.org',
    version: 'v1',
    kind: 'DaskCluster',
    plural: 'daskclusters',
    namespaced: true,
  },
  workerBlock: '/spec/worker',
  workerResources: '/spec/containers/0/resources',
  schedulerPod: '/spec/scheduler',
  schedulerResources: '/spec/containers/0/resources',
  spec(name, image, replicas, extras) {
    const dashboard = { name: 'http-dashboard', containerPort: 8787 };
    const ports = [{ name: 'tcp-comm', containerPort: 8786 }, dashboard];
    const workerArgs = ['--name=$(DASK_WORKER_NAME)', '--dashboard-address=:8787', '--nthreads=1'];
    return {
      scheduler: {
        spec: podSpec({ name: 'scheduler', image, args: ['dask-scheduler'], ports }, extras),
        service: {
          type: 'ClusterIP',
          selector: { 'dask.org/cluster-name': name, 'dask.org/component': 'scheduler' },
          ports: ports.map((port) => ({ name: port.name, port: port.containerPort, targetPort: port.name })),
        },
      },
      worker: {
        replicas,
        spec: podSpec(
          { name: 'worker', image, args: ['dask-worker', ...workerArgs], ports: [dashboard] },
          extras,
        ),
      },
    };
  },
  selector: (name, role) => `dask.org/cluster-name=${name},dask.org/component=${role}`,
  schedulerService: (name) => `${name}-scheduler`,
};

export const DASK_APIS = [CHARM, DOMINO, OFFICIAL];
