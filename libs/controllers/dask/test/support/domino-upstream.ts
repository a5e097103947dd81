import {
  ConfigMaps,
  type KubeObject,
  NetworkPolicies,
  type Resource,
  ServiceAccounts,
  Services,
  StatefulSets,
} from '@tutti/kube';
import { controllerReference, isPodReady } from '@tutti/runtime';
import { eventually, type TestCluster } from '@tutti/testing';
import { DominoClusters } from '../../src/apis/domino/kind.ts';
import { type DominoSubject, dominoSpec, RESOURCES } from './domino.ts';

export const SKIP = 'controller.dominodatalab.com/skip-reconcile';

export const CLAIM = {
  name: 'scratch',
  spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } },
};

const FINALIZERS = ['statefulset-scheduler', 'statefulset-worker', 'statusupdate'].map(
  (name) => `daskcluster.distributed-compute.dominodatalab.com/${name}`,
);

/**
 * Lays a running cluster out as Domino's operator leaves it. It has the skip annotation, which stands in for a
 * manager that is not installed yet.
 */
export async function layOutUpstream(
  { client }: TestCluster,
  subject: DominoSubject,
  replicas: number,
): Promise<void> {
  const { name } = subject.key;
  const spec = dominoSpec(replicas, {
    worker: { volumeClaimTemplates: [CLAIM] },
    kerberosKeytab: { contents: 'a2V5dGFi', mountPath: '/etc/security' },
  });
  const owner = await subject.create(spec, { finalizers: FINALIZERS, annotations: { [SKIP]: 'true' } });
  const selector = (component?: string) => ({
    'app.kubernetes.io/name': 'dask',
    'app.kubernetes.io/instance': name,
    ...(component && { 'app.kubernetes.io/component': component }),
  });
  const labels = (component?: string) => ({
    ...selector(component),
    'app.kubernetes.io/version': '1',
    'app.kubernetes.io/managed-by': 'distributed-compute-operator',
  });
  const create = (kind: Resource<KubeObject>, component: string | undefined, body: object) =>
    client.create(kind, {
      metadata: {
        ...subject.childKey(component),
        labels: labels(component),
        annotations: { 'distributed-compute.dominodatalab.com/last-applied': 'UEsDBBQ=' },
        ownerReferences: [controllerReference(owner)],
      },
      ...body,
    });

  await create(ServiceAccounts, undefined, { automountServiceAccountToken: false });
  await create(ConfigMaps, undefined, { binaryData: { keytab: 'a2V5dGFi' } });
  const clients = { 'dask-client': 'true' };
  await create(Services, 'proxy', {
    spec: { selector: clients, ports: [{ name: 'http-proxy', port: 8899 }] },
  });
  const roles = {
    scheduler: {
      ports: { serve: 8786, dashboard: 8787 },
      args: ['dask-scheduler', '--port=8786', '--dashboard-address=:8787'],
      own: { replicas: 1 },
    },
    worker: {
      ports: { worker: 3000, nanny: 3001, dashboard: 8787 },
      args: ['dask-worker', '--name=$(MY_POD_NAME)', `${name}-dask-scheduler:8786`],
      own: { replicas, volumeClaimTemplates: [{ metadata: { name: CLAIM.name }, spec: CLAIM.spec }] },
    },
  };
  for (const [role, { ports, args, own }] of Object.entries(roles)) {
    const named = Object.entries(ports);
    await create(Services, role, {
      spec: {
        clusterIP: 'None',
        selector: selector(role),
        ports: named.map(([targetPort, port]) => ({ name: `tcp-${targetPort}`, port, targetPort })),
      },
    });
    await create(NetworkPolicies, role, {
      spec: {
        podSelector: { matchLabels: selector(role) },
        ingress: [{ from: [{ podSelector: { matchLabels: selector('worker') } }] }],
      },
    });
    const probe = { httpGet: { path: '/health', port: 'dashboard' } };
    const container = {
      name: 'dask',
      image: 'docker.io/library/dask:1',
      args,
      ports: named.map(([port, containerPort]) => ({ name: port, containerPort })),
      resources: RESOURCES,
      livenessProbe: probe,
      readinessProbe: probe,
    };
    await create(StatefulSets, role, {
      spec: {
        ...own,
        serviceName: subject.childKey(role).name,
        podManagementPolicy: 'Parallel',
        updateStrategy: { type: 'RollingUpdate' },
        selector: { matchLabels: selector(role) },
        template: {
          metadata: { labels: labels(role) },
          spec: { serviceAccountName: `${name}-dask`, containers: [container] },
        },
      },
    });
  }
  await eventually(async () => expect((await subject.pods()).filter(isPodReady)).toHaveLength(replicas + 1));
  const status = { clusterStatus: 'Running', startTime: '2021-08-01T00:00:00Z', workerReplicas: replicas };
  await client.patch(DominoClusters, subject.key, { status }, 'status');
}
