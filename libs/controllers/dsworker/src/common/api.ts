import type { Resource } from '@tutti/kube';
import {
  commonStatus,
  condition,
  conditionColumn,
  type CustomKind,
  type CustomObject,
  int32,
  listMap,
  type PrinterColumn,
} from '@tutti/runtime';
import * as z from 'zod';

export const GROUP = 'ds.apache.dolphinscheduler.dev';
export const VERSION = 'v1alpha1';

export const FINALIZER = 'tutti.operator/dolphinscheduler';
export const UPSTREAM_FINALIZER = 'github.com.apache.dolphinscheduler-operator';

const phase = z.enum(['', 'Creating', 'Running', 'Failed', 'Finished']);
export type Phase = z.output<typeof phase>;

/** The status fields that every DolphinScheduler kind has. */
export const serverStatus = {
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
    .describe('Ready, Available, Scaling and Upgrading, and on a DSMaster, Autoscaling.'),
  phase: phase
    .optional()
    .describe(
      'Finished while every pod is ready and up to date. Otherwise Creating at first and Running later, or Failed while the spec is refused.',
    ),
  controlPaused: z.boolean().default(false).describe('Whether the controller has seen `spec.paused`.'),
  replicas: int32.default(0).describe('Pods that have not ended and are not being deleted.'),
  readyReplicas: int32.optional().describe('Of `replicas`, those that are ready.'),
  updatedReplicas: int32.optional().describe('Of `replicas`, those that match the present spec.'),
};

/** Beside those, for the kinds that own their pods directly. */
export const memberStatus = {
  selector: z.string().optional().describe("Selects this object's pods and no others."),
  members: z
    .object({
      ready: z.array(z.string()).optional().describe('The pods that are ready.'),
      unready: z.array(z.string()).optional().describe('The pods that are not.'),
    })
    .optional()
    .describe('The names of the pods that `replicas` counts.'),
};

const COLUMNS: PrinterColumn[] = [
  { name: 'replicas', type: 'integer', jsonPath: '.spec.replicas' },
  { name: 'repository', type: 'string', jsonPath: '.spec.repository' },
  { name: 'version', type: 'string', jsonPath: '.spec.version' },
  { name: 'controlPaused', type: 'boolean', jsonPath: '.status.controlPaused' },
  { name: 'ready', type: 'integer', jsonPath: '.status.readyReplicas' },
  conditionColumn('state', 'reason'),
  { name: 'age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
];

export const SERVER_KIND = {
  group: GROUP,
  version: VERSION,
  namespaced: true,
  statusSubresource: true,
  columns: COLUMNS,
} satisfies Partial<CustomKind>;

/** An object of any of the four kinds, as stored. */
export type Owner = CustomObject<{ paused?: boolean }, z.input<z.ZodObject<typeof serverStatus>>>;
export type OwnerKind = Resource<Owner> & { statusSubresource: boolean };
