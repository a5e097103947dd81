import {
  commonStatus,
  condition,
  conditionColumn,
  type CustomKind,
  type CustomObject,
  defineKind,
  int32,
  listMap,
  type ObjectOf,
  type PrinterColumn,
  timestamp,
} from '@tutti/runtime';
import * as z from 'zod';
import { schemaStatus } from './schema-job.ts';
import { alertSpec, apiSpec, masterSpec, type ServerSpec, workerSpec } from './schemas.ts';

export const GROUP = 'ds.apache.dolphinscheduler.dev';

export const FINALIZER = 'tutti.operator/dolphinscheduler';
export const UPSTREAM_FINALIZER = 'github.com.apache.dolphinscheduler-operator';

const phase = z.enum(['', 'Creating', 'Running', 'Failed', 'Finished']);
export type Phase = z.output<typeof phase>;

/** The status fields that every DolphinScheduler kind has. */
const serverStatus = {
  ...commonStatus,
  conditions: listMap(
    z.array(
      condition.extend({
        lastUpdateTime: z.string().optional().describe('Accepted for compatibility, and never set.'),
      }),
    ),
    'type',
  )
    .optional()
    .describe(
      'Ready, Available, Scaling and Upgrading, and others such as TasksProtected on a DSWorker and SingleLeader on a DSAlert.',
    ),
  phase: phase
    .optional()
    .describe(
      'Finished while every pod is ready and up to date. Otherwise Creating at first and Running later, or Failed while the spec is refused.',
    ),
  controlPaused: z.boolean().default(false).describe('Whether the controller has seen `spec.paused`.'),
  replicas: int32.default(0).describe('Pods that have not ended and are not being deleted.'),
  readyReplicas: int32.optional().describe('Of `replicas`, those that are ready.'),
  updatedReplicas: int32.optional().describe('Of `replicas`, those that match the present spec.'),
  schema: schemaStatus,
  podSpelling: z
    .string()
    .optional()
    .describe(
      'Internal. It lets Tutti recognise pods of an earlier release as up to date, and holds no value from the spec.',
    ),
};

/** Beside those, for the kinds that own their pods directly. */
const memberStatus = {
  selector: z.string().optional().describe("Selects this object's pods and no others."),
  members: z
    .object({
      ready: z.array(z.string()).optional().describe('The pods that are ready.'),
      unready: z.array(z.string()).optional().describe('The pods that are not.'),
    })
    .optional()
    .describe('The names of the pods that `replicas` counts.'),
};

const workerStatus = z
  .object({
    ...serverStatus,
    ...memberStatus,
    draining: z
      .array(
        z.object({
          pod: z.string().describe('The name of the pod.'),
          since: timestamp.describe('When the wait began.'),
        }),
      )
      .optional()
      .describe(
        'The workers that will be removed once they are idle, or after `drainTimeoutSeconds`. One that is ' +
          'listed only because its node is cordoned has no deadline. At most 1000 are listed.',
      ),
  })
  .describe('The workers as last seen.');

const deploymentStatus = z.object(serverStatus).describe('The servers as last seen.');

const COLUMNS: PrinterColumn[] = [
  { name: 'replicas', type: 'integer', jsonPath: '.spec.replicas' },
  { name: 'repository', type: 'string', jsonPath: '.spec.repository' },
  { name: 'version', type: 'string', jsonPath: '.spec.version' },
  { name: 'controlPaused', type: 'boolean', jsonPath: '.status.controlPaused' },
  { name: 'ready', type: 'integer', jsonPath: '.status.readyReplicas' },
  conditionColumn('state', 'reason'),
  { name: 'age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
];

const SERVER_KIND = {
  group: GROUP,
  version: 'v1alpha1',
  namespaced: true,
  statusSubresource: true,
  columns: COLUMNS,
  templatePath: 'spec',
} satisfies Partial<CustomKind>;

export const DSWorkers = defineKind({
  ...SERVER_KIND,
  kind: 'DSWorker',
  plural: 'dsworkers',
  description: 'A set of identical Apache DolphinScheduler workers.',
  spec: workerSpec,
  status: workerStatus,
  scale: {
    specReplicasPath: '.spec.replicas',
    statusReplicasPath: '.status.replicas',
    labelSelectorPath: '.status.selector',
  },
});

export const DSMasters = defineKind({
  ...SERVER_KIND,
  kind: 'DSMaster',
  plural: 'dsmasters',
  description: 'A set of identical Apache DolphinScheduler masters.',
  spec: masterSpec,
  status: z.object({ ...serverStatus, ...memberStatus }).describe('The masters as last seen.'),
});

export const DSApis = defineKind({
  ...SERVER_KIND,
  kind: 'DSApi',
  plural: 'dsapis',
  description: "Apache DolphinScheduler's API server and web interface. A namespace can have only one.",
  spec: apiSpec,
  status: deploymentStatus,
});

export const DSAlerts = defineKind({
  ...SERVER_KIND,
  kind: 'DSAlert',
  plural: 'dsalerts',
  description: "Apache DolphinScheduler's alert server. A namespace can have only one.",
  spec: alertSpec,
  status: deploymentStatus,
});

export type DSWorker = ObjectOf<typeof DSWorkers>;

/** An object of any of the four kinds, as stored. */
export type Owner = CustomObject<{ paused?: boolean }, z.input<typeof workerStatus>>;
export type OwnerKind = CustomKind<
  z.ZodType<ServerSpec, { paused?: boolean }>,
  z.ZodType<unknown, NonNullable<Owner['status']>>
>;
