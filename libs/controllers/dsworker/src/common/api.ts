import type { Affinity, EnvVar, PodSecurityContext, ResourceRequirements, Toleration } from '@tutti/kube';
import { commonStatus, condition, embedded, int32, listMap, stringMap, withRules } from '@tutti/runtime';
import { z } from 'zod';

export const GROUP = 'ds.apache.dolphinscheduler.dev';
export const VERSION = 'v1alpha1';

export const FINALIZER = 'tutti.operator/dolphinscheduler';
export const UPSTREAM_FINALIZER = 'github.com.apache.dolphinscheduler-operator';

const ONE_PASSWORD = 'set exactly one of password and password_secret_ref';

export const datasource = withRules(
  z
    .object({
      drive_name: z.string().describe('The JDBC driver class, such as org.postgresql.Driver.'),
      url: z.string().describe('The JDBC URL.'),
      username: z.string().describe('The database user.'),
      password: z
        .string()
        .optional()
        .describe('The password in plain text, which anybody who can read this object or its pods can see.'),
      password_secret_ref: z
        .object({
          name: z.string().min(1).describe('A Secret in the same namespace.'),
          key: z.string().min(1).describe('The key that holds the password.'),
        })
        .optional()
        .describe('Where the pods find the password, in place of `password`.'),
    })
    .refine((source) => (source.password === undefined) !== (source.password_secret_ref === undefined), {
      error: ONE_PASSWORD,
    }),
  { rule: 'has(self.password) != has(self.password_secret_ref)', message: ONE_PASSWORD },
);
export type Datasource = z.output<typeof datasource>;

const envVar = embedded<EnvVar>({
  name: z.string().describe('The name of the variable.'),
  value: z.string().optional().describe('Its value, unless `valueFrom` gives it.'),
});

export const podPolicy = z.object({
  labels: stringMap.optional().describe('More labels. The built-in ones cannot be overridden.'),
  annotations: stringMap.optional().describe('Annotations for each pod.'),
  nodeSelector: stringMap.optional().describe('Labels that a node must have.'),
  affinity: embedded<Affinity>().optional().describe('As in a PodSpec.'),
  tolerations: z.array(embedded<Toleration>()).optional().describe('As in a PodSpec.'),
  resources: embedded<ResourceRequirements>().optional().describe("The container's requests and limits."),
  envs: z
    .array(envVar)
    .optional()
    .describe('More environment variables. One with the name of a built-in variable replaces it.'),
  securityContext: embedded<PodSecurityContext>().optional().describe('As in a PodSpec.'),
});

/** The spec fields that every DolphinScheduler kind has. */
export const serverSpec = {
  datasource: datasource.describe("How to reach DolphinScheduler's database."),
  replicas: int32.min(0).max(10_000).default(3).describe('How many pods to run.'),
  version: z.string().default('3.0.0-alpha').describe('The tag of the image.'),
  paused: z
    .boolean()
    .default(false)
    .describe('Leaves the pods as they are. The status stays up to date, and deletion still works.'),
  log_pvc_name: z
    .string()
    .optional()
    .describe('An existing claim for logs, in which each pod gets a folder of its own name.'),
};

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
    .describe('Ready, Available, Scaling and Upgrading.'),
  phase: phase
    .optional()
    .describe(
      'Finished while every pod is ready and up to date. Otherwise Creating at first and Running later, or Failed while the spec is refused.',
    ),
  controlPaused: z.boolean().default(false).describe('Whether the controller has seen `spec.paused`.'),
  replicas: int32.default(0).describe('Pods that have not ended and are not being deleted.'),
};
