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
import { coreType, int32, intOrString, stringMap, withRules } from '@tutti/runtime';
import * as z from 'zod';
import { backendFields, secretKeyRef, withOneRegistry, workerGroup } from './backend-schemas.ts';
import { pythonGateway } from './python-gateway.ts';
import { schemaJob } from './schema-job.ts';

const MAX_REPLICAS = 10_000;

const ONE_PASSWORD = 'set exactly one of password and password_secret_ref';

const datasource = withRules(
  z
    .object({
      drive_name: z.string().describe('The JDBC driver class, such as org.postgresql.Driver.'),
      url: z.string().describe('The JDBC URL.'),
      username: z.string().describe('The database user.'),
      password: z
        .string()
        .optional()
        .describe('The password in plain text, which anybody who can read this object or its pods can see.'),
      password_secret_ref: secretKeyRef
        .optional()
        .describe('Where the pods find the password, in place of `password`.'),
    })
    .refine((source) => (source.password === undefined) !== (source.password_secret_ref === undefined), {
      error: ONE_PASSWORD,
    }),
  { rule: 'has(self.password) != has(self.password_secret_ref)', message: ONE_PASSWORD },
);
export type Datasource = z.output<typeof datasource>;

const envVar = coreType<EnvVar>('EnvVar', {
  name: z.string().describe('The name of the variable.'),
  value: z.string().optional().describe('Its value, unless `valueFrom` gives it.'),
});

const name = z.string().describe('Its name.');

export const podPolicy = z.object({
  labels: stringMap.optional().describe('More labels. The built-in ones cannot be overridden.'),
  annotations: stringMap.optional().describe('Annotations for each pod.'),
  nodeSelector: stringMap.optional().describe('Labels that a node must have.'),
  affinity: coreType<Affinity>('Affinity').optional().describe('As in a PodSpec.'),
  tolerations: z.array(coreType<Toleration>('Toleration')).optional().describe('As in a PodSpec.'),
  resources: coreType<ResourceRequirements>('ResourceRequirements')
    .optional()
    .describe("The container's requests and limits."),
  envs: z
    .array(envVar)
    .optional()
    .describe('More environment variables. One with the name of a built-in variable replaces it.'),
  securityContext: coreType<PodSecurityContext>('PodSecurityContext').optional().describe('As in a PodSpec.'),
  initContainers: z
    .array(
      coreType<Container>('Container', {
        name,
        env: z.array(envVar).optional().describe('As in a Container.'),
      }),
    )
    .optional()
    .describe('As in a PodSpec.'),
  volumes: z
    .array(coreType<Volume>('Volume', { name }))
    .optional()
    .describe('More volumes. One with the name of a built-in volume replaces it.'),
  volumeMounts: z
    .array(
      coreType<VolumeMount>('VolumeMount', {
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
      maxSurge: amount
        .default(1)
        .describe('How many pods may run beyond `replicas`. A percentage is rounded up.'),
      maxUnavailable: amount
        .default(0)
        .describe('How many of the `replicas` may be unavailable. A percentage is rounded down.'),
    })
    .refine(({ maxSurge, maxUnavailable }) => !isZero(maxSurge) || !isZero(maxUnavailable), {
      error: NO_PROGRESS,
    }),
  { rule: `!${isZeroInCel('maxSurge')} || !${isZeroInCel('maxUnavailable')}`, message: NO_PROGRESS },
);

/** In pods, rounded as for a Deployment. */
export function rolloutLimits({ replicas, rollout }: ServerSpec): {
  maxSurge: number;
  maxUnavailable: number;
} {
  const pods = (amount: number | string): number =>
    typeof amount === 'number' ? amount : (parseInt(amount, 10) * replicas) / 100;
  const maxSurge = Math.ceil(pods(rollout?.maxSurge ?? 1));
  const maxUnavailable = Math.floor(pods(rollout?.maxUnavailable ?? 0));
  // A small percentage may leave both at zero, and nothing could ever be replaced.
  return { maxSurge, maxUnavailable: maxSurge === 0 ? Math.max(maxUnavailable, 1) : maxUnavailable };
}

function repository(image: string): z.ZodDefault<z.ZodString> {
  return z.string().default(`apache/dolphinscheduler-${image}`).describe('The image, without its tag.');
}

/** The spec fields that every DolphinScheduler kind has. */
const serverSpec = {
  datasource: datasource.describe("How to reach DolphinScheduler's database."),
  replicas: int32.min(0).max(MAX_REPLICAS).default(3).describe('How many pods to run.'),
  version: z.string().default('3.0.0-alpha').describe('The tag of the image.'),
  appVersion: z
    .string()
    .regex(/^\d{1,4}\.\d{1,4}\.\d{1,4}(-alpha|-beta)?$/, 'must be a version such as 3.4.2')
    .optional()
    .describe('The version of DolphinScheduler in the image, if its tag does not say.'),
  paused: z
    .boolean()
    .default(false)
    .describe('Leaves the pods as they are. The status stays up to date, and deletion still works.'),
  log_pvc_name: z
    .string()
    .optional()
    .describe('An existing PersistentVolumeClaim for logs. Each pod gets a folder that is named after it.'),
  rollout: rollout
    .optional()
    .describe('How fast pods are replaced. By default one at a time, and the new one comes first.'),
  zookeeper_connect: z.string().optional().describe("ZooKeeper's address, such as zookeeper:2181."),
  ...backendFields,
  schemaJob,
};

const IN_ORDER = 'min_replicas must not exceed max_replicas, which is 5 by default';
const workers = int32.min(1).max(MAX_REPLICAS);

const hpa = withRules(
  z
    .object({
      worker_name: z.string().min(1).max(253).default('ds-worker').describe('The DSWorker to scale.'),
      min_replicas: workers.default(1).describe('The fewest workers.'),
      max_replicas: workers.default(5).describe('The most workers.'),
      cpu_average_utilization: int32
        .min(0)
        .optional()
        .describe('The CPU use to aim for, as a percentage of the request. 0 leaves it out.'),
      mem_average_utilization: int32
        .min(0)
        .optional()
        .describe(
          'The memory use to aim for, as a percentage of the request. With neither target set, Kubernetes aims for 80% CPU.',
        ),
    })
    .refine(({ min_replicas, max_replicas }) => min_replicas <= max_replicas, { error: IN_ORDER }),
  { rule: 'self.min_replicas <= self.max_replicas', message: IN_ORDER },
);
export type Autoscaling = z.output<typeof hpa>;

export const workerSpec = withOneRegistry(
  z.object({
    ...serverSpec,
    repository: repository('worker'),
    lib_pvc_name: z
      .string()
      .optional()
      .describe('An existing claim with tools for tasks, mounted read-only at /opt/soft.'),
    drainTimeoutSeconds: int32
      .min(0)
      .default(600)
      .describe(
        'How long a worker may take to finish its tasks before it is removed. With 0, Tutti does not wait.',
      ),
    cordonDelaySeconds: int32
      .min(0)
      .max(3600)
      .optional()
      .describe(
        'How long Tutti waits for the masters to see that a worker is cordoned. Every removal takes at ' +
          'least this long. 25 if unset.',
      ),
    workerGroup,
    pod: podPolicy.optional().describe('Settings for each pod.'),
  }),
).describe('The workers to run. A change to a setting of the pods replaces them.');

export const masterSpec = withOneRegistry(
  z.object({
    ...serverSpec,
    repository: repository('master'),
    pod: podPolicy.optional().describe('Settings for each pod.'),
    hpa: hpa
      .optional()
      .describe('Makes the HorizontalPodAutoscaler ds-worker-hpa, which scales the workers.'),
  }),
).describe('The masters to run. A change to a setting of the pods replaces them.');

const deployment = podPolicy
  .extend({
    labels: stringMap.optional().describe('Labels for the Deployment, and not for its pods.'),
    annotations: stringMap.optional().describe('Annotations for the Deployment, and not for its pods.'),
  })
  .optional()
  .describe('Settings for the Deployment and its pods.');

export const apiSpec = withOneRegistry(
  z.object({
    ...serverSpec,
    repository: repository('api'),
    node_port: int32
      .min(0)
      .max(65_535)
      .optional()
      .describe('Makes ds-api-service a NodePort on this port. Without it, or with 0, it is a LoadBalancer.'),
    pythonGateway,
    deployment,
  }),
).describe('The API servers to run.');

export const alertSpec = withOneRegistry(
  z.object({
    ...serverSpec,
    replicas: serverSpec.replicas.describe(
      'How many pods to run. Before 3.3, and if the version is unknown, at most one runs.',
    ),
    rollout: serverSpec.rollout.describe(
      'How fast pods are replaced, from 3.3 on. Before that, the old pod stops first.',
    ),
    repository: repository('alert-server'),
    deployment,
  }),
).describe('The alert servers to run.');

export type WorkerSpec = z.output<typeof workerSpec>;

/** The spec of any of the four kinds. */
export type ServerSpec = z.output<typeof apiSpec> & z.output<typeof masterSpec> & Partial<WorkerSpec>;
