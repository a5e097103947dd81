import { join } from 'node:path';
import { Deployments, Pods, type ServiceSpec, Services } from '@tutti/kube';
import { controllerOf, controllerReference } from '@tutti/runtime';
import {
  buildPod,
  collectorCatchesUp,
  eventually,
  expectNoWritesAtRest,
  type Manager,
  repositoryPath,
  samplesFolder,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { CharmClusters } from '../src/apis/charm/kind.ts';
import { hasImage, namesOf, specOf, Subject, templateOf } from './support/fixture.ts';
import { isRetirement } from './support/requests.ts';

const dask = new SimulatedDask();
const samples = samplesFolder();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const labelsOf = (role: string) => ({ 'dask.charmtx.com/cluster': 'calc', 'dask.charmtx.com/role': role });

async function running(replicas: number): Promise<Subject> {
  const subject = await Subject.inNewNamespace(cluster);
  await subject.create(specOf(replicas));
  await subject.settles(replicas);
  return subject;
}

async function remove({ key }: Subject): Promise<void> {
  await cluster.client.delete(CharmClusters, key);
}

test('the example converges, scales with kubectl, rests, and is deleted with all its children', async () => {
  const subject = await Subject.inNewNamespace(cluster, 'example');
  const { namespace } = subject.key;
  const kubectl = (...args: string[]) => cluster.kubectl(['-n', namespace, ...args]);
  await kubectl('apply', '--validate=strict', '-f', repositoryPath('deploy/examples/dask.yaml'));
  await kubectl('wait', '--for=condition=Ready', '--timeout=90s', 'clusters.dask.charmtx.com/example');
  expect((await subject.read()).status?.scheduler).toEqual({ address: `example-scheduler.${namespace}.svc` });
  expect((await cluster.client.getScale(CharmClusters, subject.key)).status).toEqual({
    replicas: 3,
    selector: 'dask.charmtx.com/cluster=example,dask.charmtx.com/role=worker',
  });
  const scheduler = dask.schedulerOf(subject.key);
  expect(scheduler.requests).toEqual([]);

  for (const replicas of [5, 2]) {
    await kubectl('scale', 'clusters.dask.charmtx.com/example', `--replicas=${replicas}`);
    await subject.settles(replicas);
  }
  // The manager that has just retired workers looks at them once more.
  await manager.stop();
  const calls = scheduler.requests.length;
  await manager.restart();
  await expectNoWritesAtRest(cluster, manager);
  expect(scheduler.requests).toHaveLength(calls);

  await kubectl('delete', '--cascade=foreground', 'clusters.dask.charmtx.com/example');
  expect(await kubectl('get', 'pods,services,deployments', '-o', 'name')).toBe('');
});

(samples ? test : test.skip)('the upstream sample applies unchanged, and says what it lacks', async () => {
  const subject = await Subject.inNewNamespace(cluster, 'dask');
  const kubectl = (...args: string[]) => cluster.kubectl(['-n', subject.key.namespace, ...args]);
  for (const file of ['cluster.yaml', 'autoscaler.yaml'])
    await kubectl('apply', '--validate=strict', '-f', join(samples!, 'dask/charm', file));
  expect((await subject.reaches('FailedCreate', 'SchedulerReady')).message).toContain('PriorityClass');
  await subject.reaches('Forbidden', 'WorkersReady');

  await kubectl('create', 'serviceaccount', 'research');
  for (const name of ['scheduler', 'low-priority-job']) await kubectl('create', 'priorityclass', name);
  await subject.settles(1);
  await remove(subject);
});

test('dead workers and deleted children are replaced, and pods of others neither count nor go', async () => {
  const subject = await running(2);
  const { namespace } = subject.key;
  const [evicted, terminating] = await subject.workers();
  const foreign = await cluster.client.create(
    Pods,
    buildPod({ namespace, name: 'x', labels: labelsOf('worker') }),
  );
  const release = cluster.nodes.holdDeletion((pod) => pod.metadata.uid === terminating!.metadata.uid);
  await cluster.nodes.evict(evicted!);
  await cluster.client.delete(Pods, terminating!.metadata);
  await cluster.client.delete(Services, subject.childKey);
  await cluster.client.delete(Deployments, subject.childKey);

  await eventually(async () => {
    expect(namesOf(await subject.workers())).not.toContain(evicted!.metadata.name);
    expect((await subject.liveWorkers()).filter(controllerOf)).toHaveLength(2);
    expect((await subject.read()).status?.workers?.count).toBe(2);
    await Promise.all([subject.service(), subject.deployment()]);
  });
  release();
  expect(controllerOf(await cluster.client.get(Pods, foreign.metadata))).toBeUndefined();
  await cluster.client.delete(Pods, foreign.metadata);
  await subject.settles(2);
});

test('an edit of an idle scheduler replaces it, never with two at once', async () => {
  const subject = await running(1);
  const workers = namesOf(await subject.workers());
  const release = cluster.nodes.holdDeletion(subject.isScheduler);
  await subject.edit({ scheduler: { template: templateOf('scheduler', { image: 'dask:2' }) } });
  await subject.hasEvent('Normal ReplacingScheduler');
  await eventually(async () =>
    expect((await subject.schedulers())[0]?.metadata.deletionTimestamp).toBeDefined(),
  );
  await subject.reaches('SchedulerStarting');
  expect((await subject.schedulers()).map(hasImage('dask:1'))).toEqual([true]);

  release();
  expect(namesOf(await subject.settles(1))).toEqual(workers);
  expect((await subject.schedulers()).map(hasImage('dask:2'))).toEqual([true]);
});

test('taking over from the upstream operator restarts nothing, and later edits reach its objects', async () => {
  const subject = await Subject.inNewNamespace(cluster);
  const { namespace } = subject.key;
  const service: ServiceSpec = { type: 'NodePort', ports: [{ name: 'extra', port: 1234 }] };
  const env = [{ name: 'OLD', value: '1' }];
  const tolerations = [{ key: 'old', operator: 'Exists' }];
  const { containers } = templateOf('scheduler', { env }).spec!;
  await manager.stop();
  const owner = await subject.create({
    ...specOf(2),
    scheduler: { service, template: { spec: { containers, tolerations } } },
  });

  const ownerReferences = [controllerReference(owner)];
  const labels = labelsOf('scheduler');
  const metadata = { ...subject.childKey, labels, ownerReferences };
  const ports = Object.entries({ 'tcp-comm': 8786, 'http-dashboard': 8787 });
  const routes = {
    name: 'DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES',
    value: '["distributed.http.scheduler.api"]',
  };
  const container = {
    ...containers[0],
    env: [...env, routes],
    ports: ports.map(([name, containerPort]) => ({ name, containerPort })),
  };
  const template = { metadata: { labels }, spec: { containers: [container], tolerations } };
  const servicePorts = [
    ...service.ports!,
    ...ports.map(([name, port]) => ({ name, port, targetPort: name })),
  ];
  const workers = ['calc-worker-aaaaa', 'calc-worker-bbbbb'];
  const items = [
    {
      apiVersion: 'v1',
      kind: 'Service',
      metadata,
      spec: { ...service, selector: labels, ports: servicePorts },
    },
    {
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata,
      spec: { selector: { matchLabels: labels }, template },
    },
    ...[...workers, 'calc-worker-stuck'].map((name) => ({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { namespace, name, labels: labelsOf('worker'), ownerReferences },
      spec: { ...templateOf('worker').spec, restartPolicy: 'OnFailure' },
    })),
  ];
  // Upstream retired this one's worker long ago, and its process never ended.
  const never = new Promise(() => undefined);
  dask.setBehaviour(subject.key, {
    joinsWhen: (pod) => (pod.metadata.name.endsWith('stuck') ? never : undefined),
  });
  const retiring = [{ id: 'calc-worker-stuck', time: '2024-01-01T00:00:00Z' }];
  await cluster.client.patch(
    CharmClusters,
    subject.key,
    { status: { workers: { count: 3, retiring } } },
    'status',
  );
  const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  await cluster.kubectl(['create', '--field-manager=dask-operator', '-f', '-'], list);
  await cluster.kubectl(['-n', namespace, 'rollout', 'status', 'deployment/calc-scheduler']);
  const scheduler = dask.schedulerOf(subject.key);
  await eventually(() => expect(scheduler.workers).toHaveLength(2));
  const keys = scheduler.scatter();
  const [schedulerPods, deployment, oldService] = [
    await subject.schedulers(),
    await subject.deployment(),
    await subject.service(),
  ];

  await manager.restart();
  expect(namesOf(await subject.settles(2))).toEqual(workers);
  expect(namesOf(await subject.schedulers())).toEqual(namesOf(schedulerPods));
  expect((await subject.deployment()).spec).toEqual({ ...deployment.spec, strategy: { type: 'Recreate' } });
  expect((await subject.service()).spec).toEqual(oldService.spec);
  await expectNoWritesAtRest(cluster, manager);

  await subject.edit({ workers: { template: templateOf('worker', { image: 'dask:2' }) } });
  expect((await subject.settles(2)).map(hasImage('dask:2'))).toEqual([true, true]);
  expect(scheduler.keys).toEqual(keys);
  expect(namesOf(await subject.schedulers())).toEqual(namesOf(schedulerPods));

  const plain = { spec: { ...templateOf('scheduler').spec, tolerations: null } };
  await subject.edit({ scheduler: { service: null, template: plain } });
  await subject.reaches('SchedulerEditWaiting');
  scheduler.release();
  await subject.settles(2);
  const pod = (await subject.deployment()).spec?.template.spec;
  expect(pod?.tolerations).toBeUndefined();
  expect(pod?.containers[0]?.env?.map(({ name }) => name)).toBeUndefined();
  const { spec } = await subject.service();
  expect(spec).toMatchObject({ type: 'ClusterIP', clusterIP: oldService.spec?.clusterIP });
  expect(spec?.ports?.map(({ name }) => name)).toEqual(['tcp-comm', 'http-dashboard']);
});

test('a Cluster deleted with --cascade=orphan and created again adopts what still runs', async () => {
  const subject = await running(2);
  const [workers, schedulers] = [await subject.workers(), await subject.schedulers()];
  await collectorCatchesUp(cluster, subject.key.namespace);
  await cluster.kubectl([
    '-n',
    subject.key.namespace,
    'delete',
    '--cascade=orphan',
    'clusters.dask.charmtx.com/calc',
  ]);
  await subject.create(specOf(2));
  expect(namesOf(await subject.settles(2))).toEqual(namesOf(workers));
  expect(namesOf(await subject.schedulers())).toEqual(namesOf(schedulers));
});

test("a Service of somebody else's is left alone, and no worker is sent to it", async () => {
  const subject = await Subject.inNewNamespace(cluster);
  const foreign = await cluster.client.create(Services, {
    metadata: subject.childKey,
    spec: { ports: [{ name: 'tcp-comm', port: 8786 }] },
  });
  await subject.create(specOf(1));
  await subject.reaches('NameConflict');
  await subject.hasEvent('Warning NameConflict');
  expect(await subject.service()).toEqual(foreign);
  expect(await subject.workers()).toEqual([]);
  expect((await subject.read()).status?.scheduler).toBeUndefined();

  await cluster.client.delete(Services, foreign.metadata);
  await subject.settles(1);
});

test('a refused pod shows in a condition and an Event, is sent once per try, and rewrites no status', async () => {
  const subject = await running(1);
  const { namespace } = subject.key;
  await cluster.kubectl(['-n', namespace, 'create', 'quota', 'few', '--hard=pods=2']);
  await cluster.kubectl(['-n', namespace, 'wait', '--for=jsonpath={.status.used.pods}=2', 'quota/few']);
  const since = await cluster.audit.mark();
  await subject.scale(200);
  await subject.reaches('QuotaExceeded');
  await subject.hasEvent('Warning QuotaExceeded');

  const writesTo = async (path: string) =>
    (await cluster.audit.writes({ since })).filter(({ uri }) => uri.includes(`${namespace}/${path}`));
  await eventually(async () => expect((await writesTo('pods')).length).toBeGreaterThan(4));
  expect((await writesTo('pods')).length).toBeLessThan(20);
  expect(await writesTo('clusters')).toHaveLength(1);
  await remove(subject);
});

test.each([
  ['scheduler', templateOf('main'), 'no container named scheduler'],
  ['workers', templateOf('main'), 'no container named worker'],
  ['scheduler', templateOf('scheduler', { imagePullPolicy: 'x' }), 'imagePullPolicy'],
  ['workers', templateOf('worker', { imagePullPolicy: 'x' }), 'imagePullPolicy'],
])('a broken %s template is reported and leaves what runs alone (%#)', async (part, template, hint) => {
  const subject = await running(1);
  const pods = async () => namesOf([...(await subject.liveWorkers()), ...(await subject.schedulers())]);
  const before = await pods();
  await subject.edit({ [part]: { template } });
  expect((await subject.reaches('InvalidSpec')).message).toContain(hint);
  await subject.hasEvent('Warning InvalidSpec');
  expect(await pods()).toEqual(before);
  await subject.edit(specOf(1));
  await subject.settles(1);
  expect(await pods()).toEqual(before);
});

test("a template's labels and annotations reach the pods, and ours win", async () => {
  const subject = await Subject.inNewNamespace(cluster);
  const metadata = { labels: { team: 'a', 'dask.charmtx.com/role': 'x' }, annotations: { note: 'b' } };
  await subject.create(specOf(1, { template: { ...templateOf('worker'), metadata } }));
  const [pod] = await subject.settles(1);
  expect(pod?.metadata).toMatchObject({
    labels: { team: 'a', ...labelsOf('worker') },
    annotations: { note: 'b' },
  });
});

test('a stale cache and a lost answer create no pod twice and retire none too many', async () => {
  const subject = await running(1);
  await manager.stop();
  const proxy = await cluster.startProxy();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  await manager.idle();
  const pods = `/namespaces/${subject.key.namespace}/pods`;
  const scheduler = dask.schedulerOf(subject.key);

  let release = proxy.holdWatches({ path: '/pods' });
  proxy.dropAnswer({ method: 'POST', path: pods, times: 1 });
  await subject.scale(4);
  await eventually(async () => expect(await subject.workers()).toHaveLength(2));
  await subject.edit({ workers: { forceRemovalAfterSeconds: 3600 } });
  await eventually(async () => expect(await manager.metric('tutti_writes_in_flight')).toBeGreaterThan(0));
  release();
  await subject.settles(4);
  expect(proxy.requestsMatching({ method: 'POST', path: pods })).toHaveLength(3);

  const keys = scheduler.scatter();
  await manager.idle();
  release = proxy.holdWatches({ path: '/pods' });
  await subject.scale(3);
  await eventually(() => expect(proxy.requestsMatching({ method: 'DELETE', path: pods })).not.toEqual([]));
  release();
  await subject.settles(3);
  expect(scheduler.requests.filter(isRetirement).map(({ remove }) => remove)).toEqual([false, true]);
  expect(proxy.requestsMatching({ method: 'POST', path: pods })).toHaveLength(3);
  expect(scheduler.keys).toEqual(keys);
});
