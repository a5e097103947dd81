import type { Container, EnvVar, Volume } from '@tutti/kube';
import type { Template } from '../../engine/model.ts';
import { podField } from '../../engine/pods.ts';
import { revisionsOf } from '../../engine/revisions.ts';
import { API_ROUTE } from '../../engine/scheduler/routes.ts';
import { type DominoSpec, podFieldsOf } from './kind.ts';
import { childName, commonLabels, imageOf, selectorOf, VERSION_LABEL } from './naming.ts';

export const CONTAINER = 'dask';
export const KEYTAB_FILE = 'keytab';
export const POD_NAME_VARIABLE = 'MY_POD_NAME';
const KEYTAB_VOLUME = 'kerberos';

const httpGet = { path: '/health', port: 'dashboard' };

const PROBES: Partial<Container> = {
  // Dask's images may install packages before they start.
  startupProbe: { httpGet, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 450 },
  readinessProbe: { httpGet, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6 },
  // A busy process answers no request, but the kernel still accepts connections for it.
  livenessProbe: {
    tcpSocket: { port: 'dashboard' },
    periodSeconds: 60,
    timeoutSeconds: 5,
    failureThreshold: 10,
  },
};

interface Process {
  args: string[];
  ports: Record<string, number>;
  env?: EnvVar[];
  /** The user's inputs behind `args`, other than `ports`. */
  inputs?: object;
  /** Those that only commit 5497f89 had in the revision. */
  releasedInputs?: object;
}

export function schedulerTemplate(name: string, spec: DominoSpec): Template {
  return templateOf(name, spec, 'scheduler', {
    args: schedulerArgs(spec),
    ports: { serve: spec.schedulerPort, dashboard: spec.dashboardPort },
    releasedInputs: { httpApi: spec.scheduler?.httpApi ?? true },
  });
}

export function workerTemplate(name: string, spec: DominoSpec, schedulerPort: number): Template {
  return templateOf(name, spec, 'worker', {
    // The short name resolves under any cluster domain.
    args: workerArgs(spec, `${childName(name, 'scheduler')}:${schedulerPort}`),
    ports: { worker: spec.workerPort, nanny: spec.nannyPort, dashboard: spec.dashboardPort },
    env: [podField(POD_NAME_VARIABLE, 'metadata.name')],
    inputs: { schedulerPort },
  });
}

function templateOf(
  name: string,
  spec: DominoSpec,
  role: 'scheduler' | 'worker',
  { args, ports, env = [], inputs, releasedInputs }: Process,
): Template {
  const { globalLabels, envVars = [], imagePullSecrets, podSecurityContext, kerberosKeytab: keytab } = spec;
  const { labels, annotations, ...own } = podFieldsOf(spec[role]);
  const image = { image: imageOf(spec), imagePullPolicy: spec.image.pullPolicy || undefined };
  const serviceAccountName = spec.serviceAccount?.name || childName(name);
  const container: Container = {
    name: CONTAINER,
    ...image,
    args,
    ports: Object.entries(ports).map(([port, containerPort]) => ({
      name: port,
      containerPort,
      protocol: 'TCP',
    })),
    env: [...envVars, ...env],
    resources: own.resources,
    securityContext: own.securityContext,
    volumeMounts: [
      ...(own.volumeMounts ?? []),
      ...(keytab ? [{ name: KEYTAB_VOLUME, mountPath: keytab.mountPath, readOnly: true }] : []),
    ],
    ...PROBES,
  };
  const madeFrom = {
    ...{ ...own, ...image, ...inputs },
    ...{ ports, envVars, imagePullSecrets, podSecurityContext, serviceAccountName },
    // Not its contents: the kubelet updates the file, and the revision is on show in a label.
    keytab: keytab && { mountPath: keytab.mountPath, secretRef: keytab.secretRef },
  };
  return {
    pod: {
      metadata: {
        labels: { ...commonLabels(spec), ...labels, ...selectorOf(name, role) },
        annotations,
      },
      spec: {
        serviceAccountName,
        imagePullSecrets,
        securityContext: podSecurityContext,
        nodeSelector: own.nodeSelector,
        affinity: own.affinity,
        tolerations: own.tolerations,
        initContainers: own.initContainers,
        containers: [container],
        volumes: [...(own.volumes ?? []), ...(keytab ? [keytabVolume(name, keytab)] : [])],
      },
    },
    claims: own.volumeClaimTemplates?.map((claim) => ({
      metadata: { name: claim.name },
      spec: { ...claim.spec, volumeMode: claim.spec?.volumeMode ?? 'Filesystem' },
    })),
    specLabels: VERSION_LABEL in { ...globalLabels, ...labels } ? [] : [VERSION_LABEL],
    ...revisionsOf(madeFrom, annotations, {
      ...madeFrom,
      ...releasedInputs,
      labels,
      annotations,
      globalLabels,
    }),
  };
}

function keytabVolume(name: string, { secretRef }: NonNullable<DominoSpec['kerberosKeytab']>): Volume {
  return secretRef
    ? {
        name: KEYTAB_VOLUME,
        secret: { secretName: secretRef.name, items: [{ key: secretRef.key, path: KEYTAB_FILE }] },
      }
    : { name: KEYTAB_VOLUME, configMap: { name: childName(name) } };
}

/**
 * A listed route that the image lacks stops the scheduler from starting, so only the pod can decide. Kubernetes
 * expands `$(...)` in args: keep dollar signs out.
 */
const LAUNCHER = `import importlib, runpy
import dask, distributed
key = "distributed.scheduler.http.routes"
routes = list(dask.config.get(key))
try:
    routes.insert(0, importlib.import_module("${API_ROUTE}").__name__)
except ImportError:
    pass
dask.config.set({key: list(dict.fromkeys(routes))})
runpy.run_module("distributed.cli.dask_scheduler", run_name="__main__", alter_sys=True)
`;

/** Modules are run, as old Dask has no `dask` command and new Dask no `dask-scheduler`. */
export function schedulerArgs({ scheduler, schedulerPort, dashboardPort }: DominoSpec): string[] {
  return [
    'python',
    ...(scheduler?.httpApi ? ['-c', LAUNCHER] : ['-m', 'distributed.cli.dask_scheduler']),
    `--port=${schedulerPort}`,
    `--dashboard-address=:${dashboardPort}`,
  ];
}

export function workerArgs(
  { workerPort, nannyPort, dashboardPort }: DominoSpec,
  scheduler: string,
): string[] {
  return [
    'python',
    '-m',
    'distributed.cli.dask_worker',
    `--name=$(${POD_NAME_VARIABLE})`,
    '--local-directory=/tmp',
    `--worker-port=${workerPort}`,
    `--nanny-port=${nannyPort}`,
    `--dashboard-address=:${dashboardPort}`,
    scheduler,
  ];
}
