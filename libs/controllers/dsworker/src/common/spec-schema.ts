import type {
  Affinity,
  Container,
  EnvVar,
  PodSecurityContext,
  ResourceRequirements,
  Toleration,
  Volume,
  VolumeMount,
} from '@tutti/kube';
import { embedded, int32, intOrString, stringMap, withRules } from '@tutti/runtime';
import * as z from 'zod';

export const MAX_REPLICAS = 10_000;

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

const name = z.string().describe('Its name.');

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
  initContainers: z
    .array(embedded<Container>({ name, env: z.array(envVar).optional().describe('As in a Container.') }))
    .optional()
    .describe('As in a PodSpec.'),
  volumes: z
    .array(embedded<Volume>({ name }))
    .optional()
    .describe('More volumes. One with the name of a built-in volume replaces it.'),
  volumeMounts: z
    .array(
      embedded<VolumeMount>({
        name: z.string().describe('The volume.'),
        mountPath: z.string().describe('Where the server sees it.'),
      }),
    )
    .optional()
    .describe("More mounts for the server's container. One at the path of a built-in mount replaces it."),
  imagePullSecrets: z.array(z.object({ name })).optional().describe('As in a PodSpec.'),
  terminationGracePeriodSeconds: int32.min(0).optional().describe('As in a PodSpec.'),
});
export type PodPolicy = z.output<typeof podPolicy>;

const PERCENTAGE = /^(100|[1-9]?[0-9])%$/;
const NO_PROGRESS = 'maxSurge and maxUnavailable cannot both be 0';
const NOT_AN_AMOUNT = `must be a number of pods up to ${MAX_REPLICAS}, or 0% to 100%`;

const amount = withRules(
  intOrString.refine(
    (value) => (typeof value === 'number' ? value >= 0 && value <= MAX_REPLICAS : PERCENTAGE.test(value)),
    {
      error: NOT_AN_AMOUNT,
    },
  ),
  {
    rule: `type(self) == int ? self >= 0 && self <= ${MAX_REPLICAS} : self.matches('${PERCENTAGE.source}')`,
    message: NOT_AN_AMOUNT,
  },
).meta({ maxLength: 4 });

const isZero = (value: number | string): boolean => value === 0 || value === '0%';
const isZeroInCel = (field: string): string =>
  `(type(self.${field}) == int ? self.${field} == 0 : self.${field} == '0%')`;

const rollout = withRules(
  z
    .object({
      maxSurge: amount.default(1).describe('Pods beyond `replicas`. A percentage is rounded up.'),
      maxUnavailable: amount
        .default(0)
        .describe('Pods of `replicas` that may be out of service. A percentage is rounded down.'),
    })
    .refine(({ maxSurge, maxUnavailable }) => !isZero(maxSurge) || !isZero(maxUnavailable), {
      error: NO_PROGRESS,
    }),
  { rule: `!${isZeroInCel('maxSurge')} || !${isZeroInCel('maxUnavailable')}`, message: NO_PROGRESS },
);

export function repository(image: string): z.ZodDefault<z.ZodString> {
  return z.string().default(`apache/dolphinscheduler-${image}`).describe('The image, without its tag.');
}

/** The spec fields that every DolphinScheduler kind has. */
export const serverSpec = {
  datasource: datasource.describe("How to reach DolphinScheduler's database."),
  replicas: int32.min(0).max(MAX_REPLICAS).default(3).describe('How many pods to run.'),
  version: z.string().default('3.0.0-alpha').describe('The tag of the image.'),
  paused: z
    .boolean()
    .default(false)
    .describe('Leaves the pods as they are. The status stays up to date, and deletion still works.'),
  log_pvc_name: z
    .string()
    .optional()
    .describe('An existing claim for logs, in which each pod gets a folder of its own name.'),
  rollout: rollout
    .optional()
    .describe('How fast pods are replaced. By default one at a time, and the new one comes first.'),
  zookeeper_connect: z.string().optional().describe("ZooKeeper's address, such as zookeeper:2181."),
};

/** What the four specs have in common, as the shared code reads them. */
export interface ServerSpec extends z.output<z.ZodObject<typeof serverSpec>> {
  repository: string;
  lib_pvc_name?: string;
  pod?: PodPolicy;
}
