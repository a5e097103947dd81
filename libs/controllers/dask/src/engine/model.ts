import type { KubeObject, Labels, PodSpec, Resource, ServiceSpec } from '@tutti/kube';
import type { Problem } from '@tutti/runtime';

/** The names of the scheduler's ports, on its container and on its Service. */
export const COMM_PORT = 'tcp-comm';
export const DASHBOARD_PORT = 'http-dashboard';

/** What a child was made from: a label on worker pods, an annotation on the scheduler's two objects. */
export const REVISION_KEY = 'tutti.operator/revision';

/** A Dask cluster, whichever API it came from. */
export interface DaskCluster {
  ownerKind: Resource;
  /** Owns the children and gets the Events. */
  owner: KubeObject;
  scheduler: Scheduler;
  workerGroups: WorkerGroup[];
}

export interface Template {
  pod: { metadata: { labels: Labels; annotations?: Record<string, string> }; spec: PodSpec };
  /** A digest of the user's inputs alone, so that a change in how Tutti completes them replaces no pod. */
  revision: string;
}

export interface Scheduler {
  /** Of both the Service and the Deployment. */
  name: string;
  /** The Service's name in DNS. */
  host: string;
  /** On the Service and the Deployment, and the selector of the pod. */
  labels: Labels;
  /** The container that runs Dask. */
  container: string;
  service: ServiceSpec;
  template: Template | Problem;
}

export interface WorkerGroup {
  name: string;
  /** A pod's name is this and a random suffix. */
  podPrefix: string;
  /** Tells this group's pods from all others. */
  labels: Labels;
  /** The container that runs Dask. */
  container: string;
  replicas: number;
  /** Given the port on which the scheduler's Service takes workers. */
  template(schedulerPort: number): Template | Problem;
  forceRemovalAfterSeconds?: number;
  /** As stored. Only a pod that is listed here gets retired, so the API must store what it is given back. */
  retiring: readonly Retirement[];
}

/** The intent to remove a pod. */
export interface Retirement {
  /** The pod's name. The upstream operator stored a worker's name. */
  id: string;
  time: string;
}

export interface SchedulerReport {
  ready: boolean;
  /** Where the Service takes workers. Absent while the cluster has no Service of its own. */
  port?: number;
  /** Whether the Service and the Deployment are both the cluster's, so that a new worker joins no other. */
  joinable: boolean;
  /** A write that was refused. */
  failure?: Problem;
  /** Why the pod does not come up. A watch tells when that ends. */
  trouble?: Problem;
}

export interface GroupReport {
  group: WorkerGroup;
  /** Live pods, and how many of them are Ready and are made from the present template. */
  count: number;
  ready: number;
  updated: number;
  /** Live pods on their way out. */
  leaving: number;
  /** To be stored, and given back in the next pass. */
  retiring: Retirement[];
  /** Stored retirements that are left out of `retiring` because their pods are needed again. */
  cancelled: number;
  /** A write that was refused, or a template that cannot be used. */
  failure?: Problem;
  /** Why a worker cannot leave, or does not come up. */
  trouble?: Problem;
  /** Set while progress depends on the scheduler or the clock, of which no watch tells. */
  requeueAfterMs?: number;
}

export interface ClusterReport {
  scheduler: SchedulerReport;
  groups: GroupReport[];
}
