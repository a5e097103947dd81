import type { PodSpec, ServiceSpec } from '@tutti/kube';
import {
  commonStatus,
  conditionColumn,
  coreType,
  defineKind,
  embedded,
  int32,
  int64,
  type ObjectOf,
  type PrinterColumn,
  stringMap,
  timestamp,
  withRules,
} from '@tutti/runtime';
import * as z from 'zod';
import {
  adaptiveFields,
  CLUSTER_NAME,
  GANG_IS_FIXED,
  GROUP_NAME,
  MINIMUM_WITHIN_MAXIMUM,
  replicaCount,
  retiringField,
  schedulerPolicyFields,
  startAsGangField,
  workerPolicyFields,
} from '../fields.ts';

const API = { group: 'kubernetes.dask.org', version: 'v1', namespaced: true, statusSubresource: true };

const metadata = z
  .object({
    labels: stringMap.optional().describe("Labels. They are added to the object's own, and win over them."),
    annotations: stringMap
      .optional()
      .describe("Annotations. They are added to the object's own, and win over them."),
  })
  .optional();

// Upstream stored this default. Without it, applying an old manifest again would count as an edit.
const ports = z
  .array(embedded({ protocol: z.string().default('TCP').describe('TCP, UDP or SCTP.') }))
  .optional();

// The Python client sends null for env and resources, which the API server drops only from declared fields.
const container = z.looseObject({
  name: z.string().describe('Its name.'),
  command: z.array(z.string()).optional().describe('As in a Container.'),
  args: z.array(z.string()).optional().describe('As in a Container.'),
  env: z
    .array(z.looseObject({ name: z.string().describe('Its name.') }))
    .optional()
    .describe('As in a Container.'),
  resources: embedded().optional().describe('As in a Container.'),
  ports: ports.describe('As in a Container.'),
});

const podFields = {
  containers: z.array(container).min(1).describe('As in a PodSpec.'),
  initContainers: z.array(container).optional().describe('As in a PodSpec.'),
};

const worker = z.object({
  replicas: replicaCount.default(1).describe('How many worker pods to run.'),
  metadata: metadata.describe('For each worker pod. An edit reaches the running pods, and replaces none.'),
  spec: coreType<PodSpec>('PodSpec', podFields).describe(
    'A PodSpec, with any of its fields. An edit replaces the workers one by one and keeps their results.',
  ),
  ...workerPolicyFields,
});

const scheduler = z.object({
  metadata: metadata.describe("For the scheduler's pod, Deployment and Service. An edit replaces no pod."),
  spec: coreType<PodSpec>('PodSpec', podFields).describe(
    'A PodSpec, with any of its fields. An edit replaces the scheduler once it has no tasks or results.',
  ),
  service: coreType<ServiceSpec>('ServiceSpec', {
    selector: stringMap.optional().describe("Added to the labels that select this cluster's scheduler."),
    ports: ports.describe('As in a Service; tcp-comm (8786) and http-dashboard (8787) when absent.'),
  }).describe("A ServiceSpec for the scheduler's Service, with any of its fields."),
  ...schedulerPolicyFields,
});

const clusterSpec = withRules(
  z.object({
    idleTimeout: int64
      .default(0)
      .describe('Deletes the cluster once its scheduler has had no task for this many seconds; 0 for never.'),
    scheduler: scheduler.describe('The scheduler and its Service.'),
    worker: worker.describe(
      'Copied to the DaskWorkerGroup named <cluster>-default. The replicas are copied only when they change.',
    ),
    startAsGang: startAsGangField,
  }),
  GANG_IS_FIXED,
);

const clusterName = withRules(z.string().max(253), {
  rule: 'self == oldSelf',
  message: 'cluster cannot be changed',
}).describe('The name of a DaskCluster in the same namespace.');

const workerCounts = {
  replicas: int32.optional().describe('Worker pods that have not ended and are not being deleted.'),
  readyReplicas: int32.optional().describe('Worker pods that are Ready.'),
  updatedReplicas: int32.optional().describe('Worker pods that run the current spec.'),
  selector: z.string().optional().describe('The label selector of the worker pods.'),
};

const scale = {
  specReplicasPath: '.spec.worker.replicas',
  statusReplicasPath: '.status.replicas',
  labelSelectorPath: '.status.selector',
};

/** They follow upstream's columns, which keep their places. */
const READINESS: PrinterColumn[] = [conditionColumn('Ready', 'status'), conditionColumn('Reason', 'reason')];
const WORKERS: PrinterColumn = { name: 'Workers', type: 'integer', jsonPath: '.spec.worker.replicas' };
const AGE: PrinterColumn = { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' };

export const OfficialClusters = defineKind({
  ...API,
  kind: 'DaskCluster',
  plural: 'daskclusters',
  shortNames: ['daskcluster', 'dsk'],
  description: 'A Dask scheduler and its default group of workers.',
  spec: clusterSpec.describe('The wanted cluster.'),
  status: z
    .object({
      ...commonStatus,
      phase: z
        .enum(['Created', 'Pending', 'Running', 'Error'])
        .optional()
        .describe(
          "Running once the scheduler's Deployment and Service and the default worker group exist. The " +
            'Ready condition says whether their pods are up.',
        ),
      ...workerCounts,
    })
    .describe('The cluster and its default group as observed.'),
  rules: [CLUSTER_NAME.rule],
  templatePath: 'spec',
  scale,
  columns: [WORKERS, { name: 'Status', type: 'string', jsonPath: '.status.phase' }, AGE, ...READINESS],
});

export const WorkerGroups = defineKind({
  ...API,
  kind: 'DaskWorkerGroup',
  plural: 'daskworkergroups',
  shortNames: ['daskworkers'],
  description: 'A group of identical workers in a DaskCluster.',
  spec: z
    .object({ cluster: clusterName, worker: worker.describe('The workers.') })
    .describe('The wanted group.'),
  status: z
    .object({ ...commonStatus, ...workerCounts, retiring: retiringField })
    .describe('The group as observed.'),
  rules: [GROUP_NAME.rule],
  templatePath: 'spec',
  scale,
  columns: [WORKERS, AGE, ...READINESS],
});

export const Autoscalers = defineKind({
  ...API,
  kind: 'DaskAutoscaler',
  plural: 'daskautoscalers',
  description: 'Scales one DaskWorkerGroup to the number of workers that the scheduler asks for.',
  // The Python client sends null for a bound that its caller leaves out.
  spec: withRules(
    z.object({
      cluster: clusterName,
      workerGroup: z
        .string()
        .min(1)
        .optional()
        .describe("The name of one of the cluster's DaskWorkerGroups; <cluster>-default when absent."),
      minimum: replicaCount.default(0).describe('The fewest worker pods.'),
      maximum: int32
        .min(0)
        .optional()
        .describe('The most worker pods. Without it, only the limit on replicas holds.'),
      cooldownSeconds: adaptiveFields.cooldownSeconds,
    }),
    { ...MINIMUM_WITHIN_MAXIMUM, rule: `!has(self.maximum) || ${MINIMUM_WITHIN_MAXIMUM.rule}` },
  ).describe('The group and its bounds.'),
  status: z.object(commonStatus).describe('Whether it is scaling its group.'),
  columns: [
    { name: 'Cluster', type: 'string', jsonPath: '.spec.cluster' },
    { name: 'Minimum', type: 'integer', jsonPath: '.spec.minimum' },
    { name: 'Maximum', type: 'integer', jsonPath: '.spec.maximum' },
    AGE,
    ...READINESS,
  ],
});

export const JOB_STATUSES = ['JobCreated', 'ClusterCreated', 'Running', 'Successful', 'Failed'] as const;

export const ttlSecondsAfterFinished = int32
  .min(0)
  .optional()
  .describe(
    "Deletes the job, its runner and the runner's log this many seconds after the job has ended. With " +
      '0, that happens at once.',
  );

export const DaskJobs = defineKind({
  ...API,
  kind: 'DaskJob',
  plural: 'daskjobs',
  shortNames: ['djb'],
  description: 'Runs one pod to its end against a Dask cluster of its own, and then deletes that cluster.',
  // A job that could not start keeps the reason of its fault, such as ImagePullBackOff.
  health: { overrides: [{ status: { jobStatus: 'Failed' }, health: 'failed' }] },
  spec: z
    .object({
      job: z
        .object({
          metadata: metadata.describe('For the runner pod. An edit changes it in place.'),
          spec: coreType<PodSpec>('PodSpec', {
            ...podFields,
            restartPolicy: z.string().default('OnFailure').describe('As in a PodSpec.'),
          }).describe(
            'A PodSpec, with any of its fields. An edit reaches only runners that have not started.',
          ),
        })
        .describe('The runner, which is given DASK_SCHEDULER_ADDRESS.'),
      cluster: z
        .object({
          metadata: metadata.describe('For the DaskCluster.'),
          spec: clusterSpec.describe("As a DaskCluster's."),
          status: embedded().optional().describe('Accepted, and has no effect.'),
        })
        .describe("The DaskCluster, which gets the job's name."),
      backoffLimit: int32
        .min(0)
        .optional()
        .describe(
          "How often a failed runner is tried again. When absent, a runner's containers may restart 6 times " +
            'and a failed pod is not replaced.',
        ),
      activeDeadlineSeconds: int64
        .min(1)
        .optional()
        .describe(
          'Fails the job once it has been active for this many seconds, with all retries and the wait for its ' +
            'cluster. A suspension resets the clock.',
        ),
      ttlSecondsAfterFinished,
      suspend: z
        .boolean()
        .optional()
        .describe(
          'True deletes the runner and the cluster, and keeps the job from starting until it is false.',
        ),
    })
    .describe('The wanted job.'),
  status: z
    .object({
      ...commonStatus,
      jobStatus: z
        .enum(JOB_STATUSES)
        .optional()
        .describe('How far the job has got. Successful and Failed are final.'),
      clusterName: z.string().optional().describe('The DaskCluster, once it has been made.'),
      jobRunnerPodName: z
        .string()
        .nullable()
        .optional()
        .describe('The present or last runner. It is made together with the cluster.'),
      runnerGated: z
        .boolean()
        .optional()
        .describe('True while the runner has never run and waits for the Dask scheduler.'),
      activationTime: timestamp
        .optional()
        .describe('When the job was first seen, or last resumed. The deadline counts from then.'),
      clusterUpTime: timestamp
        .optional()
        .describe(
          'Since when the scheduler and a worker have been running without a break. It is dropped once ' +
            'longestUpSeconds is 600.',
        ),
      longestUpSeconds: int32
        .optional()
        .describe(
          'The longest time for which the cluster has been up. Once that is 600 s, no fault of the cluster fails the job.',
        ),
      startupFaults: z
        .array(
          z.object({
            id: z.string().describe('Identifies the fault by its pods and reasons.'),
            since: timestamp.describe('When it was first seen.'),
          }),
        )
        .optional()
        .describe(
          'The refused writes and failed image pulls that keep the job from starting. The job fails if one lasts for 30 s.',
        ),
      startTime: timestamp.nullable().optional().describe('When a runner was first seen running.'),
      endTime: timestamp.nullable().optional().describe('When the job was seen to have ended.'),
      retries: int32.optional().describe('How many runner pods have failed and were to be replaced.'),
      lastFailureTime: timestamp
        .optional()
        .describe('When Tutti last saw a runner fail that was to be replaced.'),
    })
    .describe('The job as observed.'),
  rules: [CLUSTER_NAME.rule],
  templatePath: 'spec',
  columns: [
    { name: 'Status', type: 'string', jsonPath: '.status.jobStatus' },
    { name: 'Number Of Workers', type: 'integer', jsonPath: '.spec.cluster.spec.worker.replicas' },
    AGE,
    ...READINESS,
  ],
});

export type OfficialCluster = ObjectOf<typeof OfficialClusters>;
export type Group = ObjectOf<typeof WorkerGroups>;
export type Autoscaler = ObjectOf<typeof Autoscalers>;
export type DaskJob = ObjectOf<typeof DaskJobs>;

export type ClusterSpec = z.output<typeof clusterSpec>;
export type WorkerSpec = z.output<typeof worker>;
export type JobSpec = z.output<typeof DaskJobs.spec>;
