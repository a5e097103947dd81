import { afterAll, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { HorizontalPodAutoscalers, Services } from '@tutti/kube';
import {
  eventsOf,
  eventually,
  expectNoWritesAtRest,
  findCondition,
  type Manager,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DSMasters } from '../src/api/kinds.ts';
import { namesOf, Site } from './support.ts';

let cluster: TestCluster;
let manager: Manager;
let workers: Site, masters: Site;

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['dsworker'],
    workloads: [new SimulatedWorkers()],
    kubernetesControllers: ['horizontal-pod-autoscaler'],
  });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  workers = await Site.open(cluster);
  masters = workers.of(DSMasters);
});

const get = (kind, name) => cluster.client.get(kind, masters.key(name));

test('defect 21: follows its pods and its spec, and raises no warning on the way out', async () => {
  const master = await masters.start('m', { replicas: 2 });
  expect((await get(Services, 'ds-operator-service')).spec).toMatchObject({
    clusterIP: 'None',
    selector: { 'service-name': 'ds-service' },
  });
  const old = await masters.pods();
  await cluster.nodes.setReady(old[0], false);
  expect((await masters.reaches('m', 'MastersNotReady')).status?.members?.unready).toEqual(namesOf([old[0]]));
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

test('with all of the above in the cluster, nothing is written at rest', () =>
  expectNoWritesAtRest(cluster, manager));
