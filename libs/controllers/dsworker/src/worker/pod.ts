import type { Draft, EnvVar, Pod, Probe, Volume } from '@tutti/kube';
import {
  datasourceEnv,
  findVariable,
  literal,
  overridden,
  REGISTRY_VARIABLE,
} from '../common/environment.ts';
import { ALERT_SERVICE, dnsLabelOf, labelValueOf, SERVICE_ACCOUNT, SUBDOMAIN } from '../common/names.ts';
import { memberLabels } from './membership.ts';
import {
  imageOf,
  LIB_VOLUME,
  LOG_VOLUME,
  REVISION_LABEL,
  REVISION_VARIABLE,
  type Template,
  VERSION_LABEL,
} from './revision.ts';

const RPC_PORT = 1234;
const ACTUATOR_PORT = 1235;

export function workerPod(template: Template, name: string): Draft<Pod> {
  const { workerName, spec, revision } = template;
  const { labels, annotations, nodeSelector, affinity, tolerations, resources, securityContext } =
    spec.pod ?? {};
  const env = workerEnv(template);
  const port = actuatorPort(env);
  const probe = (group: string, periodSeconds: number, failureThreshold: number): Probe => ({
    httpGet: { path: `/actuator/health/${group}`, port },
    timeoutSeconds: 5,
    periodSeconds,
    failureThreshold,
  });
  return {
    metadata: {
      name,
      labels: {
        ...labels,
        ...memberLabels(workerName),
        [VERSION_LABEL]: labelValueOf(spec.version),
        [REVISION_LABEL]: revision,
      },
      annotations,
    },
    spec: {
      hostname: name,
      subdomain: SUBDOMAIN,
      serviceAccountName: SERVICE_ACCOUNT,
      nodeSelector,
      affinity,
      tolerations,
      securityContext,
      containers: [
        {
          name: dnsLabelOf(workerName),
          image: imageOf(spec),
          imagePullPolicy: 'IfNotPresent',
          env,
          resources,
          ports: [
            { name: 'rpc', containerPort: portIn(env, 'WORKER_LISTEN_PORT') ?? RPC_PORT },
            { name: 'actuator', containerPort: port },
          ],
          startupProbe: probe('liveness', 5, 120),
          readinessProbe: probe('readiness', 10, 3),
          // A restart kills the running tasks, so a worker gets minutes to recover.
          livenessProbe: probe('liveness', 30, 6),
          volumeMounts: [
            { name: LOG_VOLUME, mountPath: '/opt/dolphinscheduler/logs', subPath: name },
            { name: LIB_VOLUME, mountPath: '/opt/soft', readOnly: true },
          ],
        },
      ],
      volumes: [volume(LOG_VOLUME, spec.log_pvc_name), volume(LIB_VOLUME, spec.lib_pvc_name)],
    },
  };
}

/** Where a worker with this environment serves its health and its metrics. */
export function actuatorPort(env: readonly EnvVar[] | undefined): number {
  return portIn(env, 'MANAGEMENT_SERVER_PORT') ?? portIn(env, 'SERVER_PORT') ?? ACTUATOR_PORT;
}

function portIn(env: readonly EnvVar[] | undefined, name: string): number | undefined {
  const port = Number(findVariable(env, name)?.value);
  return Number.isInteger(port) && port > 0 && port < 2 ** 16 ? port : undefined;
}

function workerEnv({ spec, envRevision }: Template): EnvVar[] {
  const { zookeeper_connect, datasource } = spec;
  const builtIn = [
    ...(zookeeper_connect ? [{ name: REGISTRY_VARIABLE, value: zookeeper_connect }] : []),
    ...datasourceEnv({ ...datasource, password: literal(datasource.password ?? '') }),
    { name: 'WORKER_ALERT_LISTEN_HOST', value: ALERT_SERVICE },
  ];
  return overridden(overridden(builtIn, spec.pod?.envs), [{ name: REVISION_VARIABLE, value: envRevision }]);
}

function volume(name: string, claimName: string | undefined): Volume {
  return claimName ? { name, persistentVolumeClaim: { claimName } } : { name, emptyDir: {} };
}
