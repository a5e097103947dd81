import type { ServiceSpec } from '@tutti/kube';
import {
  commonStatus,
  conditionColumn,
  coreType,
  defineKind,
  embedded,
  int32,
  type ObjectOf,
  podTemplate,
  stringMap,
  withRules,
} from '@tutti/runtime';
import * as z from 'zod';
import {
  adaptiveField,
  CLUSTER_NAME,
  GANG_IS_FIXED,
  replicaCount,
  retiringField,
  schedulerPolicyFields,
  startAsGangField,
  workerPolicyFields,
} from '../fields.ts';

const scheduler = z.object({
  template: podTemplate
    .optional()
    .describe(
      'The scheduler pod, with a container named scheduler. Labels and annotations change in place. Any ' +
        'other edit replaces the scheduler once it has no tasks or results.',
    ),
  service: coreType<ServiceSpec>('ServiceSpec', {
    selector: stringMap.optional().describe("Added to the labels that select this cluster's scheduler."),
    ports: z
      .array(embedded())
      .optional()
      .describe('As in a Service. tcp-comm (8786) and http-dashboard (8787) are added unless listed.'),
  })
    .optional()
    .describe("A ServiceSpec for the scheduler's Service, with any of its fields."),
  ...schedulerPolicyFields,
});

const workers = z.object({
  replicas: replicaCount.describe('How many worker pods to run.'),
  template: podTemplate
    .optional()
    .describe(
      'A worker pod, with a container named worker. Labels and annotations change in place. Any other ' +
        'edit replaces the workers one by one and keeps their results.',
    ),
  ...workerPolicyFields,
  adaptive: adaptiveField,
});

export const CharmClusters = defineKind({
  group: 'dask.charmtx.com',
  version: 'v1alpha1',
  kind: 'Cluster',
  plural: 'clusters',
  namespaced: true,
  description: 'A Dask scheduler and its workers.',
  statusSubresource: true,
  spec: withRules(
    z.object({
      scheduler: scheduler.optional().describe('The scheduler and its Service.'),
      workers: workers.optional().describe('The workers. Without this field there are none.'),
      startAsGang: startAsGangField,
    }),
    GANG_IS_FIXED,
  ).describe('The wanted cluster.'),
  status: z
    .object({
      ...commonStatus,
      scheduler: z
        .object({ address: z.string().optional().describe("The host name of the scheduler's Service.") })
        .optional()
        .describe('Where to reach the scheduler.'),
      workers: z
        .object({
          count: int32.describe('Worker pods that have not ended and are not being deleted.'),
          ready: int32.optional().describe('Worker pods that are Ready.'),
          updated: int32.optional().describe('Worker pods that run the current template.'),
          selector: z.string().optional().describe('The label selector of the worker pods.'),
          retiring: retiringField,
        })
        .optional()
        .describe('The workers as observed.'),
    })
    .describe('The cluster as observed.'),
  rules: [CLUSTER_NAME.rule],
  templatePath: 'spec',
  scale: {
    specReplicasPath: '.spec.workers.replicas',
    statusReplicasPath: '.status.workers.count',
    labelSelectorPath: '.status.workers.selector',
  },
  columns: [
    { name: 'Desired', type: 'integer', jsonPath: '.spec.workers.replicas' },
    { name: 'Workers', type: 'integer', jsonPath: '.status.workers.count' },
    conditionColumn('Ready', 'status'),
    conditionColumn('Reason', 'reason'),
    { name: 'Scheduler', type: 'string', jsonPath: '.status.scheduler.address', priority: 1 },
    { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
  ],
});

export type CharmCluster = ObjectOf<typeof CharmClusters>;
export type CharmSpec = z.output<typeof CharmClusters.spec>;
