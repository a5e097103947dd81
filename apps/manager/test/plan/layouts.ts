// Stand-ins for the operators that cannot run here: their objects, laid out as their source does it.
import { controllerReference } from '@tutti/runtime';
import type { TestCluster } from '@tutti/testing';
import { looseCrd } from '../chart/helm.ts';

export const PASSWORD = 'hunter2-Zq8';

const ROLE_PORTS = {
  scheduler: { serve: 8786, dashboard: 8787 },
  worker: { worker: 3000, nanny: 3001, dashboard: 8787 },
};

export const KINDS = {
  domino: 'daskclusters.distributed-compute.dominodatalab.com',
  charm: 'clusters.dask.charmtx.com',
  dsworker: 'dsworkers.ds.apache.dolphinscheduler.dev',
  dsapi: 'dsapis.ds.apache.dolphinscheduler.dev',
  podgroup: 'podgroups.scheduling.x-k8s.io',
  operation: 'operations.operator.kubeadm.x-k8s.io',
  group: 'runtimetaskgroups.operator.kubeadm.x-k8s.io',
  task: 'runtimetasks.operator.kubeadm.x-k8s.io',
};

/** It checks and defaults nothing. */
function oldCrd(name: string, kind: string, scope = 'Namespaced') {
  const [plural, ...group] = name.split('.');
  const crd = looseCrd(group.join('.'), kind, plural, 'v1alpha1');
  Object.assign(crd.metadata, { annotations: { 'api-approved.kubernetes.io': 'unapproved, a stand-in' } });
  Object.assign(crd.spec.versions[0], { subresources: { status: {} } });
  return { ...crd, spec: { ...crd.spec, scope } };
}

/** Those of DSMaster, DSAlert, the older PodGroup and the official Dask API are absent. */
export const OLD_CRDS = [
  oldCrd(KINDS.domino, 'DaskCluster'),
  oldCrd(KINDS.charm, 'Cluster'),
  oldCrd(KINDS.dsworker, 'DSWorker'),
  oldCrd(KINDS.dsapi, 'DSApi'),
  oldCrd(KINDS.podgroup, 'PodGroup'),
  oldCrd(KINDS.operation, 'Operation', 'Cluster'),
  oldCrd(KINDS.group, 'RuntimeTaskGroup', 'Cluster'),
  oldCrd(KINDS.task, 'RuntimeTask', 'Cluster'),
];

export class Layouts {
  constructor(
    private readonly cluster: TestCluster,
    private readonly namespace: string,
  ) {}

  /** Under the field manager of a kubebuilder operator. */
  async create(
    apiVersion: string,
    kind: string,
    metadata,
    { status, ...body }: Record<string, unknown> = {},
  ) {
    const group = apiVersion.includes('/') ? `apis/${apiVersion}` : `api/${apiVersion}`;
    const isClusterScoped = /kubeadm|admissionregistration/.test(apiVersion);
    const scope = isClusterScoped ? '' : `/namespaces/${metadata.namespace ?? this.namespace}`;
    const path = `/${group}${scope}/${kind.toLowerCase().replace(/y$/, 'ie')}s`;
    const { client } = this.cluster;
    const query = { fieldManager: 'manager' };
    const object = await client.request({
      method: 'POST',
      path,
      query,
      body: { apiVersion, kind, metadata, ...body },
    });
    if (status) {
      const contentType = 'application/merge-patch+json';
      await client.request({
        method: 'PATCH',
        path: `${path}/${metadata.name}/status`,
        query,
        contentType,
        body: { status },
      });
    }
    return object;
  }

  workload(kind: string, metadata, image: string, spec = {}, container = {}) {
    const labels = metadata.labels ?? { app: metadata.name };
    const template = {
      metadata: { labels },
      spec: { containers: [{ name: 'manager', image, ...container }] },
    };
    return this.create('apps/v1', kind, metadata, {
      spec: { selector: { matchLabels: labels }, template, ...spec },
    });
  }

  /** `running` workers, where the spec asks for `wanted`. */
  async domino(name: string, wanted: number, running = wanted): Promise<void> {
    const resources = { requests: { cpu: '10m', memory: '10Mi' } };
    const finalizers = ['daskcluster.distributed-compute.dominodatalab.com/statefulset-worker'];
    const owner = await this.create(
      'distributed-compute.dominodatalab.com/v1alpha1',
      'DaskCluster',
      { name, finalizers },
      {
        spec: { image: { repository: 'dask', tag: '1' }, worker: { replicas: wanted, resources } },
        status: { clusterStatus: 'Running', startTime: '2021-08-01T00:00:00Z' },
      },
    );
    const selector = (component?: string) => ({
      'app.kubernetes.io/name': 'dask',
      'app.kubernetes.io/instance': name,
      ...(component && { 'app.kubernetes.io/component': component }),
    });
    const metadataOf = (component?: string) => ({
      name: [name, 'dask', component].filter(Boolean).join('-'),
      labels: {
        ...selector(component),
        'app.kubernetes.io/version': '1',
        'app.kubernetes.io/managed-by': 'distributed-compute-operator',
      },
      ownerReferences: [controllerReference(owner)],
    });
    await this.create('v1', 'ServiceAccount', metadataOf(), { automountServiceAccountToken: false });
    for (const [role, ports] of Object.entries(ROLE_PORTS)) {
      const metadata = metadataOf(role);
      const named = Object.entries(ports);
      await this.create('v1', 'Service', metadata, {
        spec: {
          clusterIP: 'None',
          selector: selector(role),
          ports: named.map(([targetPort, port]) => ({ name: `tcp-${targetPort}`, port, targetPort })),
        },
      });
      await this.create('networking.k8s.io/v1', 'NetworkPolicy', metadata, {
        spec: {
          podSelector: { matchLabels: selector(role) },
          ingress: [{ from: [{ podSelector: { matchLabels: selector('worker') } }] }],
        },
      });
      const probe = { httpGet: { path: '/health', port: 'dashboard' } };
      const container = {
        name: 'dask',
        args:
          role === 'worker'
            ? ['dask-worker', '--name=$(MY_POD_NAME)', `${name}-dask-scheduler:8786`]
            : ['dask-scheduler', '--port=8786'],
        ports: named.map(([port, containerPort]) => ({ name: port, containerPort })),
        resources,
        livenessProbe: probe,
        readinessProbe: probe,
      };
      const spec = {
        replicas: role === 'worker' ? running : 1,
        serviceName: metadata.name,
        podManagementPolicy: 'Parallel',
        selector: { matchLabels: selector(role) },
      };
      await this.workload('StatefulSet', metadata, 'docker.io/library/dask:1', spec, container);
    }
  }

  async charm(name: string): Promise<void> {
    const templateOf = (role: string) => ({ spec: { containers: [{ name: role, image: 'dask:1' }] } });
    const owner = await this.create(
      'dask.charmtx.com/v1alpha1',
      'Cluster',
      { name },
      {
        spec: {
          scheduler: { template: templateOf('scheduler') },
          workers: { replicas: 1, template: templateOf('worker') },
          forgotten: PASSWORD,
        },
      },
    );
    const metadataOf = (role: string, suffix = '') => ({
      name: `${name}-${role}${suffix}`,
      labels: { 'dask.charmtx.com/cluster': name, 'dask.charmtx.com/role': role },
      ownerReferences: [controllerReference(owner)],
    });
    const scheduler = metadataOf('scheduler');
    const ports = Object.entries({ 'tcp-comm': 8786, 'http-dashboard': 8787 });
    await this.create('v1', 'Service', scheduler, {
      spec: {
        selector: scheduler.labels,
        ports: ports.map(([name, port]) => ({ name, port, targetPort: name })),
      },
    });
    await this.workload(
      'Deployment',
      scheduler,
      'dask:1',
      {},
      { name: 'scheduler', ports: ports.map(([name, containerPort]) => ({ name, containerPort })) },
    );
    await this.create('v1', 'Pod', metadataOf('worker', '-aaaaa'), {
      spec: { ...templateOf('worker').spec, restartPolicy: 'OnFailure' },
    });
  }

  /** `edit` is one that the old operator has ignored. */
  async dsWorker(name: string, replicas: number, edit = {}): Promise<void> {
    const owner = await this.dsServer('DSWorker', name, { replicas, repository: 'ds/worker', ...edit });
    const labels = { app: 'ds-worker', 'ds-version': '3.2.2', 'service-name': 'ds-service' };
    for (let index = 1; index <= replicas; index++) {
      const pod = `${name}-podaaaaa${index}`;
      await this.create(
        'v1',
        'Pod',
        { name: pod, labels, ownerReferences: [controllerReference(owner)] },
        {
          spec: {
            hostname: pod,
            subdomain: 'ds-service',
            serviceAccountName: 'ds-service-account',
            containers: [{ name, image: 'ds/worker:3.2.2', env: DS_ENV }],
          },
        },
      );
    }
  }

  async dsApi(name: string, edit = {}): Promise<void> {
    const owner = await this.dsServer('DSApi', name, { replicas: 1, repository: 'ds/api', ...edit });
    const metadata = {
      name: 'ds-api-deployment',
      labels: { app: 'ds-api' },
      ownerReferences: [controllerReference(owner)],
    };
    await this.workload(
      'Deployment',
      metadata,
      'ds/api:3.2.2',
      { replicas: 1 },
      { name: 'ds-api', env: DS_ENV },
    );
  }

  async podGroup(name: string, minMember: number, members: number, phase: string): Promise<void> {
    await this.create(
      'scheduling.x-k8s.io/v1alpha1',
      'PodGroup',
      { name },
      { spec: { minMember }, status: { phase } },
    );
    for (let index = 0; index < members; index++)
      await this.create(
        'v1',
        'Pod',
        { name: `${name}-${index}`, labels: { 'scheduling.x-k8s.io/pod-group': name } },
        {
          spec: { containers: [{ name: 'main', image: 'job:1' }] },
        },
      );
  }

  /** One whose only task has succeeded, or that has yet to make a task. Returns the Operation. */
  async operation(name: string, isFinished: boolean) {
    const api = 'operator.kubeadm.x-k8s.io/v1alpha1';
    const labels = {
      'operator.kubeadm.x-k8s.io/operation': name,
      'operator.kubeadm.x-k8s.io/uid': `uid-${name}`,
    };
    const commands = [{ pass: {} }];
    const spec = { selector: { matchLabels: labels }, template: { metadata: {}, spec: { commands } } };
    const startTime = '2022-01-01T00:00:00Z';
    const status = isFinished
      ? { phase: 'Succeeded', startTime, completionTime: startTime }
      : { phase: 'Running', startTime };
    const custom = { workflow: [{ metadata: { name }, spec }] };
    const operation = await this.create(
      api,
      'Operation',
      { name, labels },
      { spec: { executionMode: 'Auto', custom }, status },
    );
    const group = await this.create(
      api,
      'RuntimeTaskGroup',
      { name, labels, ownerReferences: [controllerReference(operation)] },
      { spec, status },
    );
    if (isFinished)
      await this.create(
        api,
        'RuntimeTask',
        { name: `${name}-node-1`, labels, ownerReferences: [controllerReference(group)] },
        {
          spec: { nodeName: 'node-1', commands },
          status,
        },
      );
    return operation;
  }

  /** It lets every request pass, since nothing serves it. */
  webhook(kind: string, name: string, service, apiGroups: string[], resources = ['*']) {
    const rules = [{ apiGroups, apiVersions: ['*'], operations: ['CREATE', 'UPDATE'], resources }];
    const webhook = {
      name: 'hook.example.com',
      clientConfig: { service },
      rules,
      sideEffects: 'None',
      failurePolicy: 'Ignore',
      timeoutSeconds: 1,
    };
    const objectSelector = { matchLabels: { matches: 'nothing' } };
    return this.create(
      'admissionregistration.k8s.io/v1',
      `${kind}WebhookConfiguration`,
      { name },
      {
        webhooks: [{ ...webhook, objectSelector, admissionReviewVersions: ['v1'] }],
      },
    );
  }

  private dsServer(kind: string, name: string, spec: object) {
    const datasource = {
      drive_name: 'driver',
      url: 'jdbc:postgresql://db/ds',
      username: 'ds',
      password: PASSWORD,
    };
    const finalizers = ['github.com.apache.dolphinscheduler-operator'];
    return this.create(
      'ds.apache.dolphinscheduler.dev/v1alpha1',
      kind,
      { name, finalizers },
      {
        spec: { version: '3.2.2', zookeeper_connect: 'zk:2181', datasource, ...spec },
        status: { phase: 'Finished' },
      },
    );
  }
}

const DS_ENV = Object.entries({
  REGISTRY_ZOOKEEPER_CONNECT_STRING: 'zk:2181',
  SPRING_DATASOURCE_DRIVER_CLASS_NAME: 'driver',
  SPRING_DATASOURCE_URL: 'jdbc:postgresql://db/ds',
  SPRING_DATASOURCE_USERNAME: 'ds',
  SPRING_DATASOURCE_PASSWORD: PASSWORD,
}).map(([name, value]) => ({ name, value }));
