import type { EnvVar, PodSpec, Probe, Volume, VolumeMount } from '@tutti/kube';
import { datasourceEnv, literal, overridden, REGISTRY_VARIABLE } from './environment.ts';
import { heapEnv } from './heap.ts';
import { SERVICE_ACCOUNT } from './names.ts';
import { imageOf, LIB_VOLUME, LOG_VOLUME, REVISION_VARIABLE, type Template } from './revision.ts';
import { portsOf } from './servers.ts';

const POD_NAME_VARIABLE = 'TUTTI_POD_NAME';

/**
 * The images run the JVM under a shell that drops SIGTERM. Without this, a deleted server stays registered, and
 * takes new work, until it is killed.
 */
const STOP_SCRIPT =
  'for stat in /proc/[0-9]*/stat; do read -r pid name state parent rest 2>/dev/null <"$stat" && ' +
  '[ "$name $parent" = "(java) 1" ] && kill "$pid"; done; exit 0';

/** What the pods of all four kinds run. */
export function podSpecOf(template: Template): PodSpec {
  const { server, containerName, spec } = template;
  const { labels, annotations, envs, resources, volumes, volumeMounts, ...settings } = spec.pod ?? {};
  const env = environmentOf(template);
  const { http, rpc, actuator } = portsOf(server, env);
  const probe = (group: string, periodSeconds: number, failureThreshold: number): Probe => ({
    httpGet: { path: `${actuator.path}/health/${group}`, port: actuator.port },
    timeoutSeconds: 5,
    periodSeconds,
    failureThreshold,
  });
  const storage = storageOf(template);
  return {
    ...settings,
    serviceAccountName: SERVICE_ACCOUNT,
    containers: [
      {
        name: containerName,
        image: imageOf(spec),
        imagePullPolicy: 'IfNotPresent',
        env,
        resources,
        ports: [
          ...(rpc ? [{ name: 'rpc', containerPort: rpc }] : []),
          ...(http === actuator.port ? [] : [{ name: 'http', containerPort: http }]),
          { name: 'actuator', containerPort: actuator.port },
        ],
        startupProbe: probe('liveness', 5, 120),
        readinessProbe: probe('readiness', 10, 3),
        // A restart kills the running tasks, so a server gets minutes to recover.
        livenessProbe: probe('liveness', 30, 6),
        lifecycle: { preStop: { exec: { command: ['sh', '-c', STOP_SCRIPT] } } },
        volumeMounts: overridden('mountPath', storage.mounts, volumeMounts),
      },
    ],
    volumes: overridden('name', storage.volumes, volumes),
  };
}

function environmentOf({ server, spec, envRevision }: Template): EnvVar[] {
  const { zookeeper_connect, datasource, pod } = spec;
  const builtIn = [
    ...(zookeeper_connect ? [{ name: REGISTRY_VARIABLE, value: zookeeper_connect }] : []),
    ...datasourceEnv({ ...datasource, password: literal(datasource.password ?? '') }),
    ...(server.env ?? []),
  ];
  return overridden<EnvVar>('name', overridden('name', builtIn, pod?.envs), [
    ...heapEnv(server, spec),
    { name: POD_NAME_VARIABLE, valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
    { name: REVISION_VARIABLE, value: envRevision },
  ]);
}

function storageOf({ server, spec }: Template): { volumes: Volume[]; mounts: VolumeMount[] } {
  const volumes = [volume(LOG_VOLUME, spec.log_pvc_name)];
  const mounts: VolumeMount[] = [
    { name: LOG_VOLUME, mountPath: '/opt/dolphinscheduler/logs', subPathExpr: `$(${POD_NAME_VARIABLE})` },
  ];
  if (server.hasTools) {
    volumes.push(volume(LIB_VOLUME, spec.lib_pvc_name));
    mounts.push({ name: LIB_VOLUME, mountPath: '/opt/soft', readOnly: true });
  }
  return { volumes, mounts };
}

function volume(name: string, claimName: string | undefined): Volume {
  return claimName ? { name, persistentVolumeClaim: { claimName } } : { name, emptyDir: {} };
}
