import type {
  Affinity,
  Container,
  EnvVar,
  Labels,
  PersistentVolumeClaim,
  PodSecurityContext,
  ResourceRequirements,
  ServicePort,
  Toleration,
  Volume,
  VolumeMount,
} from '@tutti/kube';
import {
  commonStatus,
  conditionColumn,
  coreType,
  defineKind,
  embedded,
  int32,
  type ObjectOf,
  Problem,
  quantity,
  readSpec,
  type Rule,
  stringMap,
  timestamp,
  withRules,
} from '@tutti/runtime';
import * as z from 'zod';
import {
  adaptiveField,
  DOMINO_NAME,
  GANG_IS_FIXED,
  replicaCount,
  retiringField,
  schedulerPolicyFields,
  startAsGangField,
  workerPolicyFields,
} from '../fields.ts';

const DEFAULT_PORTS = { schedulerPort: 8786, dashboardPort: 8787, workerPort: 3000, nannyPort: 3001 };

const LOWEST_PORT = 1024;

const PORT_RANGE: Rule = {
  rule: `self == 0 || self >= ${LOWEST_PORT}`,
  message: `must be from ${LOWEST_PORT} to 65535, or 0 for the default`,
};

/**
 * A rule that lets an object which already breaks it be updated. The API server allows that by itself only where the
 * schema lists every field. Otherwise Tutti could neither write such an object's status nor remove its finalizers.
 */
function unlessAlreadyBroken(message: string, holds: (self: string) => string): Rule {
  const rule = `(${holds('self')}) || (oldSelf.hasValue() && !(${holds('oldSelf.value()')}))`;
  return { rule, message, optionalOldSelf: true };
}

const DISTINCT_PORTS = unlessAlreadyBroken(
  'schedulerPort, dashboardPort, workerPort and nannyPort must all differ',
  (self) => {
    const ports = Object.entries(DEFAULT_PORTS).map(
      ([name, fallback]) => `(${self}.${name} == 0 ? ${fallback} : ${self}.${name})`,
    );
    return `[${ports.join(', ')}].all(port, [${ports.join(', ')}].exists_one(other, other == port))`;
  },
);

const WORKER_REQUESTS = unlessAlreadyBroken('resources.requests must hold cpu and memory', (self) =>
  ['cpu', 'memory'].map((name) => `${self}.?resources.?requests.?${name}.hasValue()`).join(' && '),
);

const AUTOSCALING_RANGE: Rule = {
  rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas',
  message: 'minReplicas must not exceed maxReplicas',
};

const ONE_SCALER: Rule = {
  rule: '!has(self.autoscaling) || !has(self.worker.adaptive)',
  message: 'autoscaling and worker.adaptive exclude each other',
};

const ONE_KEYTAB: Rule = {
  rule: 'has(self.contents) != has(self.secretRef)',
  message: 'needs either contents or secretRef',
};

export const DEFAULT_CLIENT_LABELS = { 'dask-client': 'true' };

const notBlank = z.string().regex(/\S/);

function namedList<T>(type: string, description: string): z.ZodOptional<z.ZodArray<z.ZodType<T, T>>> {
  return z
    .array(coreType<T>(type, { name: z.string().describe('Its name.') }))
    .optional()
    .describe(description);
}

function port(name: keyof typeof DEFAULT_PORTS, description: string): z.ZodDefault<typeof int32> {
  return withRules(int32.min(0).max(65_535), PORT_RANGE)
    .default(DEFAULT_PORTS[name])
    .describe(`${description} It must be 1024 or more, or 0 for the default.`);
}

const podFields = z.object({
  labels: stringMap.optional().describe('Labels for the StatefulSet and its pods.'),
  annotations: stringMap.optional().describe('Annotations for the pods.'),
  nodeSelector: stringMap.optional().describe('As in a PodSpec.'),
  affinity: coreType<Affinity>('Affinity').optional().describe('As in a PodSpec.'),
  tolerations: z.array(coreType<Toleration>('Toleration')).optional().describe('As in a PodSpec.'),
  initContainers: namedList<Container>('Container', 'As in a PodSpec.'),
  volumes: namedList<Volume>('Volume', 'As in a PodSpec.'),
  volumeMounts: namedList<VolumeMount>('VolumeMount', 'As in a Container.'),
  resources: coreType<ResourceRequirements>('ResourceRequirements').optional().describe('As in a Container.'),
  securityContext: coreType<Container['securityContext']>('SecurityContext')
    .optional()
    .describe('As in a Container.'),
  volumeClaimTemplates: z
    .array(
      z.object({
        name: z.string().describe('The name by which volumeMounts refers to it.'),
        spec: coreType<PersistentVolumeClaim['spec']>('PersistentVolumeClaimSpec').describe(
          'A PersistentVolumeClaimSpec.',
        ),
      }),
    )
    .optional()
    .describe('Claims for each pod, kept on scale-down and deleted with the cluster. They cannot be edited.'),
});

const worker = podFields.extend({
  replicas: replicaCount.default(1).describe('How many worker pods to run.'),
  resources: coreType<ResourceRequirements>('ResourceRequirements', {
    requests: embedded({
      cpu: quantity.optional().describe('The CPU of one worker.'),
      memory: quantity.optional().describe('The memory of one worker.'),
    })
      .optional()
      .describe('As in a Container, with at least cpu and memory.'),
  })
    .optional()
    .describe('As in a Container. It must request cpu and memory.'),
  ...workerPolicyFields,
  adaptive: adaptiveField,
});

const image = z.object({
  registry: z.string().optional().describe("The registry's host; Docker Hub when none is given."),
  repository: notBlank.describe('The name of the image.'),
  tag: notBlank.describe('Its tag.'),
  pullPolicy: z.string().optional().describe("As a Container's imagePullPolicy."),
});

const autoscaling = z.object({
  minReplicas: replicaCount.min(1).optional().describe('The fewest workers; 1 when absent.'),
  maxReplicas: replicaCount.min(1).describe('The most workers.'),
  averageCPUUtilization: int32.min(1).optional().describe('The target, in percent of the CPU request.'),
  averageMemoryUtilization: int32.min(1).optional().describe('The target, in percent of the memory request.'),
  scaleDownStabilizationWindowSeconds: int32
    .min(0)
    .optional()
    .describe('How far back the autoscaler looks before it scales down.'),
});

const networkPolicy = z.object({
  enabled: z.boolean().default(true).describe('Whether Tutti creates NetworkPolicies for the cluster.'),
  clientLabels: stringMap
    .default(DEFAULT_CLIENT_LABELS)
    .describe("The labels of the client pods, in the cluster's namespace. When empty, the default applies."),
  dashboardLabels: stringMap
    .default(DEFAULT_CLIENT_LABELS)
    .describe('The labels of the pods that may reach the dashboards. When empty, the default applies.'),
  dashboardNamespaceLabels: stringMap
    .optional()
    .describe('The labels of the namespaces from which pods may reach the dashboards; all when empty.'),
});

const keytab = z.object({
  contents: z
    .base64()
    .min(1)
    .meta({ format: 'byte', pattern: undefined, contentEncoding: undefined })
    .optional()
    .describe('The keytab, in base64. It is copied to a ConfigMap; secretRef keeps it out of both objects.'),
  secretRef: z
    .object({
      name: notBlank.describe("A Secret in the cluster's namespace."),
      key: notBlank.default('keytab').describe('The key that holds the keytab.'),
    })
    .optional()
    .describe('Your own Secret, in place of contents. Only the kubelet reads it.'),
  mountPath: notBlank.describe('The folder in which every pod gets the file named keytab.'),
});

const spec = z.object({
  schedulerPort: port('schedulerPort', 'Where the scheduler takes clients and workers.'),
  dashboardPort: port('dashboardPort', 'Where the scheduler and each worker serve HTTP.'),
  workerPort: port('workerPort', 'Where each worker listens.'),
  nannyPort: port('nannyPort', "Where each worker's nanny listens."),
  image: image
    .default({ repository: 'daskdev/dask', tag: '2021.7.2', pullPolicy: 'IfNotPresent' })
    .describe(
      'The image of all pods. It needs python on its PATH. An edit replaces the scheduler once it is idle.',
    ),
  scheduler: podFields
    .extend(schedulerPolicyFields)
    // Upstream's sample leaves it null, which a server-side apply does not prune.
    .nullish()
    .describe(
      'The scheduler pod. Labels and annotations change in place. Any other edit replaces it once it has no tasks or results.',
    ),
  worker: withRules(worker, WORKER_REQUESTS).describe(
    'The worker pods. Labels and annotations change in place. Any other edit replaces them one by one and keeps their results.',
  ),
  autoscaling: withRules(autoscaling, AUTOSCALING_RANGE)
    .optional()
    .describe('Makes a HorizontalPodAutoscaler for the workers.'),
  startAsGang: startAsGangField,
  networkPolicy: networkPolicy.prefault({}).describe('Who may reach the pods.'),
  serviceAccount: z
    .object({
      name: z.string().optional().describe('An existing ServiceAccount. When absent, Tutti creates one.'),
      automountServiceAccountToken: z
        .boolean()
        .optional()
        .describe('Whether the account that Tutti creates mounts its token in the pods.'),
    })
    .optional()
    .describe('The account that the pods run as.'),
  podSecurityContext: coreType<PodSecurityContext>('PodSecurityContext')
    .default({ runAsUser: 65_534 })
    .describe("As a PodSpec's securityContext."),
  kerberosKeytab: withRules(keytab, ONE_KEYTAB).optional().describe('A keytab to mount in every pod.'),
  istioMutualTLSMode: z
    .enum(['', 'UNSET', 'DISABLE', 'PERMISSIVE', 'STRICT'])
    .optional()
    .describe('Makes an Istio PeerAuthentication with this mode, if the manager runs with --dask-istio.'),
  globalLabels: stringMap.optional().describe('Labels for every child and pod.'),
  envVars: namedList<EnvVar>('EnvVar', "As a Container's env, for the scheduler and the workers."),
  imagePullSecrets: z
    .array(coreType<{ name?: string }>('LocalObjectReference'))
    .optional()
    .describe('As in a PodSpec.'),
  podSecurityPolicy: z.string().optional().describe('Has no effect: Kubernetes has dropped these policies.'),
  additionalClientPorts: z
    .array(coreType<ServicePort>('ServicePort', { port: int32.describe("The proxy Service's port.") }))
    .optional()
    .describe('ServicePorts on which the cluster may call its clients; http-proxy (8899) when empty.'),
});

export const CLUSTER_STATUSES = ['Pending', 'Starting', 'Running', 'Stopping'] as const;

export const SKIP_ANNOTATION = 'controller.dominodatalab.com/skip-reconcile';

export const DominoClusters = defineKind({
  group: 'distributed-compute.dominodatalab.com',
  version: 'v1alpha1',
  kind: 'DaskCluster',
  plural: 'daskclusters',
  shortNames: ['dask'],
  namespaced: true,
  description: 'A Dask scheduler and its workers, in StatefulSets.',
  health: { pauseAnnotation: SKIP_ANNOTATION },
  statusSubresource: true,
  spec: withRules(spec, DISTINCT_PORTS, ONE_SCALER, GANG_IS_FIXED).describe('The wanted cluster.'),
  status: z
    .object({
      ...commonStatus,
      clusterStatus: z
        .enum(CLUSTER_STATUSES)
        .optional()
        .describe('Pending with no scheduler pod, Starting until it is Ready, Running, or Stopping.'),
      reason: z.string().optional().describe("The Ready condition's reason, while something blocks it."),
      startTime: timestamp.optional().describe('Since when the cluster has been Running.'),
      image: z.string().optional().describe('The full reference of spec.image.'),
      nodes: z.array(z.string()).optional().describe('The names of the live pods, sorted.'),
      workerReplicas: int32.optional().describe('Worker pods that have not ended and are not being deleted.'),
      readyWorkers: int32.optional().describe('Worker pods that are Ready.'),
      updatedWorkers: int32.optional().describe('Worker pods that run the current template.'),
      workerSelector: z.string().optional().describe('The label selector of the worker pods.'),
      retiring: retiringField,
    })
    .describe('The cluster as observed.'),
  rules: [DOMINO_NAME.rule],
  templatePath: 'spec',
  scale: {
    specReplicasPath: '.spec.worker.replicas',
    statusReplicasPath: '.status.workerReplicas',
    labelSelectorPath: '.status.workerSelector',
  },
  columns: [
    { name: 'Workers', type: 'integer', jsonPath: '.spec.worker.replicas' },
    { name: 'Status', type: 'string', jsonPath: '.status.clusterStatus' },
    { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' },
    { name: 'Image', type: 'string', jsonPath: '.status.image' },
    conditionColumn('Ready', 'status'),
    conditionColumn('Reason', 'reason'),
    { name: 'Network Policy', type: 'boolean', jsonPath: '.spec.networkPolicy.enabled', priority: 10 },
    { name: 'Pods', type: 'string', jsonPath: '.status.nodes', priority: 10 },
  ],
});

export type DominoCluster = ObjectOf<typeof DominoClusters>;
export type DominoSpec = z.output<typeof DominoClusters.spec>;
export type PodFields = z.output<typeof podFields>;

/** The fields that the scheduler and the workers share, and no others. */
export function podFieldsOf(role: PodFields | null | undefined): PodFields {
  return podFields.parse(role ?? {});
}

export const PORT_FIELDS = Object.keys(DEFAULT_PORTS) as (keyof typeof DEFAULT_PORTS)[];

/** The spec with every default filled in. It checks the CEL rules again, as upstream's CRD had none. */
export function specOf(cluster: DominoCluster): DominoSpec | Problem {
  const spec = DOMINO_NAME.check(cluster) ?? readSpec(DominoClusters, cluster);
  if (spec instanceof Problem) return spec;
  for (const field of PORT_FIELDS) spec[field] ||= DEFAULT_PORTS[field];
  const violations = violationsOf(spec);
  if (violations.length > 0) return new Problem('InvalidSpec', violations.join('; '), { terminal: true });

  const { clientLabels, dashboardLabels } = spec.networkPolicy;
  const peers = { clientLabels: orDefault(clientLabels), dashboardLabels: orDefault(dashboardLabels) };
  return { ...spec, networkPolicy: { ...spec.networkPolicy, ...peers } };
}

function violationsOf(spec: DominoSpec): string[] {
  const { autoscaling, kerberosKeytab: keytab, worker } = spec;
  const violations = PORT_FIELDS.filter((field) => spec[field] < LOWEST_PORT).map(
    (field) => `spec.${field}: ${PORT_RANGE.message}`,
  );
  if (new Set(PORT_FIELDS.map((field) => spec[field])).size < PORT_FIELDS.length)
    violations.push(`spec: ${DISTINCT_PORTS.message}`);
  const { cpu, memory } = worker.resources?.requests ?? {};
  if (cpu === undefined || memory === undefined) violations.push(`spec.worker: ${WORKER_REQUESTS.message}`);
  if (autoscaling && (autoscaling.minReplicas ?? 1) > autoscaling.maxReplicas)
    violations.push(`spec.autoscaling: ${AUTOSCALING_RANGE.message}`);
  if (autoscaling && worker.adaptive) violations.push(`spec: ${ONE_SCALER.message}`);
  if (keytab && !keytab.contents === !keytab.secretRef)
    violations.push(`spec.kerberosKeytab: ${ONE_KEYTAB.message}`);
  return violations;
}

/** As a selector, no labels would mean every pod. */
function orDefault(labels: Labels): Labels {
  return Object.keys(labels).length > 0 ? labels : DEFAULT_CLIENT_LABELS;
}
