import type {
  KubeObject,
  Labels,
  PersistentVolumeClaim,
  Pod,
  PodSpec,
  Resource,
  ServiceSpec,
} from '@tutti/kube';
import type { ConditionUpdate, Cause, Metadata, Problem } from '@tutti/runtime';

/** The usual names of the scheduler's ports, on its container and on its Service. */
export const COMM_PORT = 'tcp-comm';
export const DASHBOARD_PORT = 'http-dashboard';

export const DASK_DEFAULT_PORTS = { comm: 8786, dashboard: 8787 };

/** Owns children, and gets the Events about them. */
export interface Owned {
  ownerKind: Resource;
  owner: KubeObject;
}

/** A Dask cluster, whichever API it came from. */
export interface DaskCluster extends Owned {
  scheduler: Scheduler;
  /** Each has another owner. Adaptive groups are filled in this order. */
  workerGroups: WorkerGroup[];
  /** The report says when the scheduler has been idle for this long. */
  idleTimeoutSeconds?: number;
  /** Its pods start together or not at all. This never changes, since pods from before would be no members. */
  startAsGang?: boolean;
  /** Names a cause, known only to this API, for which one of a role's live pods does not come up. */
  diagnose?(this: void, pods: readonly Pod[], container: string): Problem | undefined;
}

export interface Template {
  pod: { metadata: Metadata & { labels: Labels }; spec: PodSpec };
  /** For a StatefulSet only. */
  claims?: { metadata: Metadata & { name: string }; spec: PersistentVolumeClaim['spec'] }[];
  /**
   * A digest of the user's inputs alone, so that a change in how Tutti completes them replaces no pod. It leaves out
   * labels and annotations, which change on running pods.
   */
  revision: string;
  /** What commit 5497f89 would stamp on the same pods. It covers labels and annotations. */
  releasedRevision?(this: void): string;
  /** Labels that describe the pod's spec, such as its version, and so stay as they are on a running pod. */
  specLabels?: readonly string[];
  /** Present while an edit waits for the scheduler. Then no worker is replaced, and new ones get this revision. */
  interimRevision?: string;
}

/** What a scheduler and a group of workers have in common. */
export interface Role {
  /** Of its Service, Deployment, StatefulSet or disruption budget, and the start of its pods' names. */
  name: string;
  /** On all its objects. They tell its pods from all others. */
  labels: Labels;
  /** Further labels and annotations for its Service, Deployment or StatefulSet. A change replaces no pod. */
  metadata?: Metadata;
  /** The container that runs Dask. */
  container: string;
}

export interface Scheduler extends Role {
  /** The Service's name in DNS. */
  host: string;
  service: ServiceSpec;
  /** The names of the Service's port for workers, and of the container's port for HTTP. */
  portNames: { comm: string; dashboard: string };
  template: Template | Problem;
  /** As the user wrote it. The template already has the API if this is true. */
  httpApi?: boolean;
  forceEvictionAfterSeconds?: number;
}

/** The fields that all three APIs offer on a group of workers. */
export interface WorkerPolicy {
  forceRemovalAfterSeconds?: number;
  retireOnDrain?: boolean;
  /** The engine sets the replicas, through the owner's scale subresource. */
  adaptive?: Adaptive;
}

export interface Adaptive {
  minimum: number;
  maximum: number;
  cooldownSeconds?: number;
}

export interface WorkerGroup extends Role, Owned, WorkerPolicy {
  replicas: number;
  /** Given the port on which the scheduler's Service takes workers. */
  template(schedulerPort: number): Template | Problem;
  /** As stored. Only a pod that is listed here gets retired, so the API must store what it is given back. */
  retiring: readonly Retirement[];
}

/** The intent to remove a pod. */
export interface Retirement {
  /** The pod's name. The CHARM operator stored a worker's name. */
  id: string;
  /** The pod's, since a StatefulSet uses a name again. */
  uid?: string;
  time: string;
}

/** What holds a part of the cluster up. Both kinds are stated in its condition. */
export interface Blockers {
  /** Tutti could not do its part: a write was refused, or the spec cannot be used. It fails the reconcile. */
  problem?: Problem;
  /** Tutti waits for something else, such as a pod that does not come up. The reconcile has not failed. */
  warning?: Problem;
}

/** How far the labels and annotations of a role's running pods follow the spec. */
export interface MetadataReport extends Blockers {
  /** Pods that have yet to be changed. */
  behind: number;
}

export interface SchedulerReport extends Blockers {
  ready: boolean;
  /** Why an edit has not replaced the scheduler yet. */
  editWaiting?: Cause & { warn: boolean };
  metadata?: MetadataReport;
  /** The cluster's scheduler pods, in any state. */
  pods: readonly Pod[];
  /** Where the Service takes workers. Absent while the cluster has no Service of its own. */
  port?: number;
  /** Whether the Service and the pods behind it are the cluster's, so that a new worker joins no other. */
  joinable: boolean;
  /** Why the gang is held. */
  waiting?: Cause;
}

export interface GroupReport extends Blockers {
  group: WorkerGroup;
  /** The names of the live pods, sorted. */
  pods: string[];
  /** The label selector of its pods. */
  selector: string;
  /** Live pods, and how many of them are Ready and are made from the present template. */
  count: number;
  ready: number;
  updated: number;
  /** Live pods that have to move off a cordoned node. */
  displaced: number;
  /** The workers have been edited, and are not replaced before the scheduler is. */
  held?: boolean;
  metadata?: MetadataReport;
  /** Whether pods are being replaced. */
  rolling: boolean;
  /** Live pods on their way out. */
  leaving: number;
  /** What the first of them, or of the deleted ones, still waits for, as a clause. */
  waitingFor?: string;
  /** To be stored, and given back in the next pass. */
  retiring: Retirement[];
  /** Stored retirements that are left out of `retiring` because their pods are needed again. */
  cancelled: number;
  /** What the replicas of an adaptive group should be now. */
  adaptiveReplicas?: number;
  /** Set while progress depends on the scheduler or the clock, of which no watch tells. */
  requeueAfterMs?: number;
}

export interface ClusterReport {
  scheduler: SchedulerReport;
  /** In the order of `workerGroups`. */
  groups: GroupReport[];
  /** The idle timeout has passed. */
  idle: boolean;
  /** Why the adaptive target or the idle time cannot be read. It is also the scheduler's `warning`. */
  pollError?: Problem;
  /** `ReadyForDrain`, if there is anything to say. */
  drainCondition?: ConditionUpdate;
  requeueAfterMs?: number;
}
