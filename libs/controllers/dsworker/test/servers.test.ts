import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import {
  Deployments,
  HorizontalPodAutoscalers,
  type KubeObject,
  Pods,
  RoleBindings,
  Roles,
  ServiceAccounts,
  Services,
} from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import {
  eventsOf,
  eventually,
  expectNoWritesAtRest,
  type FaultProxy,
  findCondition,
  type Manager,
  repositoryPath,
  samplesFolder,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { UPSTREAM_FINALIZER } from '../src/common/api.ts';
import { DSAlerts, DSApis } from '../src/deployment/kinds.ts';
import { DSMasters } from '../src/master/kind.ts';
import { DATASOURCE, PASSWORD, specOf, upstreamDeployment, upstreamPod } from './fixtures.ts';
import { imageOf, namesOf, Site } from './support.ts';

const samples = samplesFolder();
let cluster: TestCluster;
let proxy: FaultProxy;
let manager: Manager;
let workers: Site, masters: Site, apis: Site, alerts: Site;

function visit(site: Site): void {
  [workers, masters, apis, alerts] = [site, site.of(DSMasters), site.of(DSApis), site.of(DSAlerts)];
}

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['dsworker'],
    workloads: [new SimulatedWorkers()],
    kubernetesControllers: ['horizontal-pod-autoscaler'],
  });
  proxy = await cluster.startProxy();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
});
afterAll(() => cluster.stop());
beforeEach(async () => visit(await Site.open(cluster)));

const get = (kind, name) => cluster.client.get(kind, workers.key(name));
const uidsOf = (objects: KubeObject[]) => objects.map(({ metadata }) => metadata.uid).sort();

(samples ? test : test.skip)(
  "defect 14: upstream's samples converge unchanged, with the chart's rights",
  async () => {
    visit(new Site(cluster, await cluster.createNamespace('ds')));
    await cluster.kubectl(['apply', '--validate=strict', '-f', join(samples ?? '', 'dolphinscheduler')]);
    for (const [site, name] of [
      [workers, 'ds-worker'],
      [masters, 'ds-master'],
      [apis, 'ds-api'],
      [alerts, 'ds-alert'],
    ])
      expect((await site.reaches(name)).status).toMatchObject({ phase: 'Finished', replicas: 1 });
    expect((await get(Services, 'ds-api-service')).spec.ports).toMatchObject([
      { port: 12345, nodePort: 30002 },
    ]);
  },
);

test('the examples converge', async () => {
  for (const example of ['dsworker', 'dolphinscheduler'])
    await workers.kubectl(
      'apply',
      '--validate=strict',
      '-f',
      repositoryPath(`deploy/examples/${example}.yaml`),
    );
  await workers.kubectl(
    'wait',
    '--for=condition=Ready',
    '--timeout=120s',
    'dsworkers,dsmasters,dsapis,dsalerts',
    '--all',
  );
  expect(await workers.pods()).toHaveLength(6);
});

describe('a DSMaster', () => {
  test('defect 21: follows its pods and its spec, and raises no warning on the way out', async () => {
    const master = await masters.start('m', { replicas: 2 });
    expect((await get(Services, 'ds-operator-service')).spec).toMatchObject({
      clusterIP: 'None',
      selector: { 'service-name': 'ds-service' },
    });
    const old = await masters.pods();
    await cluster.nodes.setReady(old[0], false);
    expect((await masters.reaches('m', 'MastersNotReady')).status?.members?.unready).toEqual(
      namesOf([old[0]]),
    );
    await masters.edit('m', { zookeeper_connect: 'zk:2181' });
    await masters.reaches('m');
    expect(namesOf(await masters.pods()).filter((name) => namesOf(old).includes(name))).toEqual([]);

    await cluster.client.delete(DSMasters, master.metadata);
    await masters.gone(DSMasters, 'm');
    expect(await masters.pods()).toEqual([]);
    const events = await eventsOf(cluster.client, master);
    expect(new Set(events.map(({ type, reason }) => `${type} ${reason}`))).toEqual(
      new Set(['Normal PodsCreated', 'Normal PodsRemoved']),
    );
  });

  test('defect 20: with a long name gets pods whose host names fit', async () => {
    await masters.start('master.'.repeat(12) + 'end');
    const [{ metadata, spec }] = await masters.pods();
    expect([spec.hostname, spec.subdomain, spec.setHostnameAsFQDN]).toEqual([
      metadata.name,
      'ds-service',
      undefined,
    ]);
  });

  test('defect 15: has an autoscaler, whose minimum drives the named DSWorker', async () => {
    await expect(masters.create('m', { hpa: { min_replicas: 6 } })).rejects.toThrow('must not exceed');
    const master = await masters.start('m', {
      hpa: { mem_average_utilization: 85, cpu_average_utilization: 0 },
    });
    expect(findCondition(master, 'Autoscaling')).toMatchObject({ status: 'False', reason: 'TargetNotFound' });
    expect(await masters.event(master, 'Warning', 'TargetNotFound')).toContain('DSWorker ds-worker');
    expect((await get(HorizontalPodAutoscalers, 'ds-worker-hpa')).spec).toMatchObject({
      scaleTargetRef: { name: 'ds-worker' },
      minReplicas: 1,
      maxReplicas: 5,
      metrics: [{ resource: { name: 'memory', target: { averageUtilization: 85 } } }],
    });

    await workers.start('etl');
    await masters.edit('m', {
      hpa: { worker_name: 'etl', min_replicas: 8, max_replicas: 20, mem_average_utilization: null },
    });
    await eventually(async () => expect((await workers.reaches('etl')).status?.replicas).toBe(8));
    expect(findCondition(await masters.reaches('m'), 'Autoscaling')?.status).toBe('True');
    expect((await get(HorizontalPodAutoscalers, 'ds-worker-hpa')).spec.metrics).toMatchObject([
      { resource: { name: 'cpu' } },
    ]);

    await masters.create('second', { hpa: {} });
    expect((await masters.reaches('second', 'NameConflict')).status?.replicas).toBeLessThanOrEqual(1);
    await masters.edit('m', { hpa: null });
    await masters.reaches('second');
    await masters.edit('second', { hpa: null });
    await masters.gone(HorizontalPodAutoscalers, 'ds-worker-hpa');
  });
});

describe('a DSApi and a DSAlert', () => {
  test('defect 18: have their own images, the registry and their Services', async () => {
    await Promise.all([apis.start('a'), alerts.start('b', { zookeeper_connect: 'zk:2181' })]);
    const [alert, api] = await apis.pods();
    expect([api, alert].map(imageOf)).toEqual([
      'apache/dolphinscheduler-api:3.2.2',
      'apache/dolphinscheduler-alert-server:3.2.2',
    ]);
    expect(alert.spec.containers[0].env).toContainEqual({
      name: 'REGISTRY_ZOOKEEPER_CONNECT_STRING',
      value: 'zk:2181',
    });
    expect((await get(Services, alert.spec.hostname)).spec).toMatchObject({
      type: 'ClusterIP',
      selector: { app: 'ds-alert' },
      ports: [{ port: 50052, targetPort: 50052 }],
    });
    expect((await get(Services, 'ds-api-service')).spec).toMatchObject({
      type: 'LoadBalancer',
      selector: { app: 'ds-api' },
    });
  });

  test('defect 18: report a Service that is refused, and recover', async () => {
    await apis.create('a', { node_port: 80 });
    const refused = await apis.reaches('a', 'InvalidSpec');
    expect(findCondition(refused, 'Ready')?.message).toMatch(/ds-api-service.*valid range/);
    await apis.edit('a', { node_port: 30111 });
    await apis.reaches('a');
    expect((await get(Services, 'ds-api-service')).spec).toMatchObject({
      type: 'NodePort',
      ports: [{ nodePort: 30111 }],
    });
    await apis.edit('a', { node_port: null });
    await apis.reaches('a');
    expect((await get(Services, 'ds-api-service')).spec.type).toBe('LoadBalancer');
  });

  test("defects 5 and 6: mount the log claim, and set and remove the Deployment's labels with no restart", async () => {
    await alerts.create('b', { replicas: 0, log_pvc_name: 'logs' });
    await alerts.reaches('b');
    expect((await get(Deployments, 'ds-alert-deployment')).spec.template.spec.volumes).toEqual([
      { name: 'ds-log', persistentVolumeClaim: { claimName: 'logs' } },
    ]);

    await apis.start('a', { deployment: { labels: { team: 'a' }, annotations: { note: 'x' } } });
    const pods = uidsOf(await apis.pods());
    await apis.kubectl('label', 'deployment/ds-api-deployment', 'theirs=kept');
    expect((await get(Deployments, 'ds-api-deployment')).metadata).toMatchObject({
      labels: { team: 'a' },
      annotations: { note: 'x' },
    });
    await apis.edit('a', { deployment: null });
    await apis.reaches('a');
    const { metadata } = await get(Deployments, 'ds-api-deployment');
    expect([metadata.labels, metadata.annotations.note]).toEqual([
      { app: 'ds-api', theirs: 'kept' },
      undefined,
    ]);
    expect(uidsOf(await apis.pods())).toEqual(pods);
  });

  test('defect 7: roll on any edit, mend their children, and allow a restart', async () => {
    await apis.start('a');
    await apis.edit('a', { deployment: { envs: [{ name: 'TZ', value: 'UTC' }] }, replicas: 2 });
    expect((await apis.reaches('a')).status).toMatchObject({ replicas: 2, updatedReplicas: 2 });
    for (const pod of await apis.pods())
      expect(pod.spec.containers[0].env).toContainEqual({ name: 'TZ', value: 'UTC' });

    await apis.kubectl('rollout', 'restart', 'deployment/ds-api-deployment');
    await apis.kubectl('set', 'image', 'deployment/ds-api-deployment', 'ds-api=stray');
    await apis.kubectl('delete', 'service/ds-api-service');
    await eventually(async () => {
      await get(Services, 'ds-api-service');
      const { metadata, spec } = (await get(Deployments, 'ds-api-deployment')).spec.template;
      expect(spec.containers[0].image).toBe('apache/dolphinscheduler-api:3.2.2');
      expect(Object.keys(metadata.annotations)).toEqual(['kubectl.kubernetes.io/restartedAt']);
    });
  });

  test('defect 17: stall on a bad image with the old pod serving, and recover on a revert', async () => {
    await apis.start('a');
    await apis.kubectl('rollout', 'restart', 'deployment/ds-api-deployment');
    await apis.kubectl('rollout', 'status', 'deployment/ds-api-deployment');
    const old = uidsOf(await apis.pods());
    cluster.nodes.keepPending((pod) => apis.has(pod) && imageOf(pod)?.endsWith(':typo') === true);
    await apis.edit('a', { version: 'typo' });
    await eventually(async () => {
      const stalled = await apis.reaches('a', 'ImagePullBackOff');
      expect(stalled.status).toMatchObject({ phase: 'Running', replicas: 2, readyReplicas: 1 });
      expect(findCondition(stalled, 'Available')?.status).toBe('True');
    });
    await apis.edit('a', { version: '3.2.2' });
    expect((await apis.reaches('a')).status?.phase).toBe('Finished');
    expect(uidsOf(await apis.pods())).toEqual(old);
  });

  test('say that a quota keeps their pods out', async () => {
    await apis.kubectl('create', 'quota', 'pods', '--hard=pods=0');
    await apis.kubectl('wait', 'quota/pods', '--for=jsonpath={.status.hard.pods}=0');
    await apis.create('a');
    expect(findCondition(await apis.reaches('a', 'FailedCreate'), 'Ready')?.message).toContain(
      'exceeded quota',
    );
    await apis.edit('a', { replicas: 0 });
    await apis.reaches('a');
  });

  test('change nothing while paused', async () => {
    await apis.start('a');
    await apis.edit('a', { paused: true, version: '3.3.0' });
    expect((await apis.reaches('a', 'Paused')).status).toMatchObject({
      controlPaused: true,
      updatedReplicas: 0,
    });
    expect((await get(Deployments, 'ds-api-deployment')).metadata.generation).toBeLessThanOrEqual(2);
    expect((await apis.pods()).map(imageOf)).toEqual(['apache/dolphinscheduler-api:3.2.2']);
  });

  test('a second one names the first, and takes its place when it goes', async () => {
    const first = await apis.start('first');
    await apis.create('second');
    expect(findCondition(await apis.reaches('second', 'NameConflict'), 'Ready')?.message).toContain(
      'DSApi first',
    );
    await cluster.client.delete(DSApis, first.metadata);
    await apis.reaches('second');
  });
});

test('defect 13: each kind makes the shared objects, which stay until the last of any kind goes', async () => {
  const access = () =>
    Promise.all([
      get(ServiceAccounts, 'ds-service-account'),
      get(Roles, 'ds-role'),
      get(RoleBindings, 'ds-role'),
    ]);
  await alerts.start('x');
  const uids = uidsOf(await access());
  await Promise.all([masters, apis, workers].map((site) => site.start('x')));
  for (const site of [alerts, masters, workers]) await site.kubectl('delete', `${site.kind.plural}/x`);
  await workers.gone(Services, 'ds-operator-service');
  await workers.gone(Services, 'ds-service');
  await workers.gone(Deployments, 'ds-alert-deployment');
  await eventually(async () => {
    for (const { metadata } of await access())
      expect(metadata.ownerReferences).toMatchObject([{ kind: 'DSApi' }]);
  });
  expect(uidsOf(await access())).toEqual(uids);
  await apis.kubectl('delete', 'dsapi/x');
  await workers.gone(ServiceAccounts, 'ds-service-account');
  await workers.gone(Roles, 'ds-role');
});

test('an object that is paused from its start holds the shared objects too', async () => {
  await masters.start('x');
  await workers.create('x', { paused: true });
  await workers.reaches('x', 'Paused');
  await masters.kubectl('delete', 'dsmaster/x');
  await eventually(async () =>
    expect((await get(Services, 'ds-service')).metadata.ownerReferences).toMatchObject([
      { kind: 'DSWorker' },
    ]),
  );
});

test("upstream's installation is taken over with no restart, and its next edit rolls out", async () => {
  await manager.stop();
  const { client } = cluster;
  const held = { finalizers: [UPSTREAM_FINALIZER] };
  const deployment = {
    envs: [{ name: 'TZ', value: 'UTC' }],
    tolerations: [{ key: 'batch', operator: 'Exists' }],
  };
  const master = await masters.create('m', {}, held);
  const api = await apis.create(
    'a',
    { zookeeper_connect: 'zk:2181', log_pvc_name: 'ignored', deployment },
    held,
  );
  const alert = await alerts.create('b', {}, held);
  const childOf = (owner, name, labels = {}) => ({
    ...workers.key(name),
    labels,
    ownerReferences: [controllerReference(owner)],
  });
  await client.create(ServiceAccounts, { metadata: workers.key('ds-service-account') });
  const rules = [{ apiGroups: [''], resources: ['configmaps'], verbs: ['get', 'watch'] }];
  const role = await client.create(Roles, { metadata: childOf(master, 'ds-role'), rules });
  const { metadata, spec } = upstreamPod(
    'm',
    'aaaaa1',
    specOf({ repository: 'apache/dolphinscheduler-master' }),
  );
  await client.create(Pods, {
    metadata: childOf(master, metadata.name, { ...metadata.labels, app: 'ds-master' }),
    spec,
  });
  for (const [owner, app] of [
    [api, 'ds-api'],
    [alert, 'ds-alert'],
  ])
    await client.create(Deployments, {
      metadata: childOf(owner, `${app}-deployment`),
      spec: upstreamDeployment(app, owner.spec),
    });
  const service = await client.create(Services, {
    metadata: childOf(api, 'ds-api-service', { app: 'ds-api-service' }),
    spec: { type: 'LoadBalancer', selector: { app: 'ds-api' }, ports: [{ port: 12345, targetPort: 12345 }] },
  });
  await eventually(async () => expect(await workers.pods()).toHaveLength(3));
  const pods = uidsOf(await workers.pods());
  await manager.restart();

  const taken = [await masters.reaches('m'), await apis.reaches('a'), await alerts.reaches('b')];
  expect(taken.flatMap(({ metadata }) => metadata.finalizers ?? [])).not.toContain(UPSTREAM_FINALIZER);
  await manager.idle();
  expect(uidsOf(await workers.pods())).toEqual(pods);
  expect((await get(Services, 'ds-api-service')).spec).toEqual(service.spec);

  await masters.kubectl('delete', 'dsmaster/m');
  await workers.gone(Services, 'ds-operator-service');
  expect(await get(Roles, 'ds-role')).toMatchObject({
    metadata: { uid: role.metadata.uid },
    rules: [{ verbs: ['get', 'list', 'watch'] }],
  });

  const password_secret_ref = { name: 'database', key: 'password' };
  await apis.edit('a', {
    log_pvc_name: null,
    deployment: null,
    datasource: { password: null, password_secret_ref },
  });
  await apis.reaches('a');
  const { template } = (await get(Deployments, 'ds-api-deployment')).spec;
  expect(JSON.stringify(template)).not.toMatch(new RegExp(`${PASSWORD}|batch|"TZ"`));
  expect(template.spec.containers[0].readinessProbe).toBeDefined();
});

test("a deletion that waits on upstream's finalizer ends", async () => {
  const api = await apis.start('a');
  await manager.stop();
  await cluster.client.patch(DSApis, api.metadata, { metadata: { finalizers: [UPSTREAM_FINALIZER] } });
  await cluster.client.delete(DSApis, api.metadata);
  await manager.restart();
  await apis.gone(DSApis, 'a');
  await eventually(async () => expect(await apis.pods()).toEqual([]));
});

test('the password shows nowhere, even when a refusal echoes it', async () => {
  const body = { kind: 'Status', code: 403, message: `denied: ${JSON.stringify(DATASOURCE)}` };
  const path = new RegExp(`/${workers.namespace}/(pods|deployments)$`);
  const refusal = proxy.respond({ method: 'POST', path }, { code: 403, body });
  const visible = [];
  for (const site of [masters, apis, alerts]) {
    await site.create('x');
    const blocked = await site.reaches('x', 'Forbidden');
    expect(await site.event(blocked, 'Warning', 'Forbidden')).toContain('"password":"[redacted]"');
    visible.push(blocked.status, await eventsOf(cluster.client, blocked));
  }
  refusal.remove();
  for (const site of [masters, apis, alerts]) await site.reaches('x');
  const children = [...(await apis.pods()), ...(await cluster.client.list(Deployments, apis.key('')))];
  visible.push(
    manager.logs,
    await manager.metrics(),
    children.map(({ metadata }) => metadata),
  );
  expect(JSON.stringify(visible)).not.toContain(PASSWORD);
});

test('with all of the above in the cluster, nothing is written at rest', async () => {
  await apis.start('a');
  await expectNoWritesAtRest(cluster, manager);
});
