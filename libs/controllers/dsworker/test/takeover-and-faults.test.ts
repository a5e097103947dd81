import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { type KubeObject, type Pod, Pods, ServiceAccounts } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import {
  collectorCatchesUp,
  eventsOf,
  eventually,
  expectNoWritesAtRest,
  type FaultProxy,
  findCondition,
  type Manager,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DSWorkers, FINALIZER, UPSTREAM_FINALIZER } from '../src/api/kinds.ts';
import type { WorkerSpec } from '../src/api/schemas.ts';
import { DATASOURCE, PASSWORD, specOf, upstreamPod } from './fixtures.ts';
import { imageOf, namesOf, Site } from './support.ts';

let cluster: TestCluster;
let proxy: FaultProxy;
let manager: Manager;
let site: Site;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dsworker'], workloads: [new SimulatedWorkers()] });
  proxy = await cluster.startProxy();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  site = await Site.open(cluster);
});

const podCreations = (): { method: string; path: string } => ({
  method: 'POST',
  path: `/namespaces/${site.namespace}/pods`,
});

async function podWrites(since: number): Promise<string[]> {
  return (await cluster.audit.writes({ since }))
    .filter(({ resource, namespace }) => resource === 'pods' && namespace === site.namespace)
    .map(({ verb }) => verb);
}

describe('takeover', () => {
  async function createUpstreamPod(
    name: string,
    suffix: string,
    spec: WorkerSpec,
    owner?: KubeObject,
  ): Promise<Pod> {
    const { metadata, ...pod } = upstreamPod(name, suffix, spec);
    await cluster.client.apply(ServiceAccounts, { metadata: site.key('ds-service-account') });
    const created = await cluster.client.create(Pods, {
      ...pod,
      metadata: {
        ...metadata,
        namespace: site.namespace,
        ownerReferences: owner && [controllerReference(owner)],
      },
    });
    await eventually(async () =>
      expect(findCondition(await cluster.client.get(Pods, created.metadata), 'Ready')?.status).toBe('True'),
    );
    return created;
  }

  test("defect 4: upstream's pods are kept if they match and go with their owner, and its finalizer is released", async () => {
    await manager.stop();
    const spec = specOf({
      replicas: 2,
      zookeeper_connect: 'zk:2181',
      pod: {
        labels: { team: 'a' },
        envs: [{ name: 'NODE', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
        tolerations: [{ key: 'batch', operator: 'Exists' }],
        resources: { limits: { cpu: '0.1' } },
        securityContext: { fsGroup: 7 },
      },
    });
    const upstream = { finalizers: [UPSTREAM_FINALIZER] };
    const kept = await site.create('kept', spec, upstream);
    const status = { phase: 'Finished', selector: 'app=ds-worker' };
    await cluster.client.patch(DSWorkers, kept.metadata, { status }, 'status');
    const pods = [
      await createUpstreamPod('kept', 'aaaaa1', spec, kept),
      await createUpstreamPod('kept', 'aaaaa2', spec, kept),
    ];
    const edited = await site.create('edited', { repository: 'mirror/worker' }, upstream);
    await createUpstreamPod('edited', 'bbbbb1', specOf(), edited);
    const deleted = await site.create('deleted', {}, upstream);
    await createUpstreamPod('deleted', 'ccccc1', specOf(), deleted);
    await cluster.client.delete(DSWorkers, deleted.metadata);
    await manager.restart();

    const taken = await site.reaches('kept');
    expect(taken.metadata.finalizers).toEqual([FINALIZER]);
    const selected = await cluster.client.list(Pods, {
      ...site.key(''),
      labelSelector: taken.status?.selector,
    });
    expect(selected.map(({ metadata }) => metadata.uid)).toEqual(pods.map(({ metadata }) => metadata.uid));
    await site.reaches('edited');
    expect((await site.pods(edited)).map(imageOf)).toEqual(['mirror/worker:3.2.2']);
    await site.gone(DSWorkers, 'deleted');
    await site.gone(Pods, 'deleted-podccccc1');
    await site.gone(Pods, 'edited-podbbbbb1');
    await expectNoWritesAtRest(cluster, manager);

    await site.edit('kept', { pod: { tolerations: null } });
    await site.reaches('kept');
    for (const pod of pods) await site.gone(Pods, pod.metadata.name);
  });

  test('pods that upstream orphaned are adopted by a DSWorker of the same name', async () => {
    const orphan = await createUpstreamPod('w', 'aaaaa1', specOf());
    const other = await createUpstreamPod('other', 'aaaaa1', specOf());
    const worker = await site.start('w');
    expect(namesOf(await site.pods(worker))).toEqual(namesOf([orphan]));
    expect((await cluster.client.get(Pods, other.metadata)).metadata.ownerReferences).toBeUndefined();
  });

  test('deleting with orphaning keeps everything, and a new DSWorker adopts it', async () => {
    await site.start('w', { replicas: 2 });
    const pods = namesOf(await site.pods());
    await collectorCatchesUp(cluster, site.namespace);
    const since = await cluster.audit.mark();
    await site.kubectl('delete', 'dsworker/w', '--cascade=orphan');
    expect(namesOf(await site.pods())).toEqual(pods);

    const again = await site.start('w', { replicas: 2 });
    expect(namesOf(await site.pods(again))).toEqual(pods);
    for (const { metadata } of await site.shared())
      expect(metadata.ownerReferences).toMatchObject([{ uid: again.metadata.uid }]);
    expect(new Set(await podWrites(since))).toEqual(new Set(['patch']));
    await site.event(again, 'Normal', 'PodsAdopted');
  });
});

describe('a stale cache', () => {
  test('defect 9: causes no extra pod, even when an answer is lost', async () => {
    await site.start('w');
    await manager.idle();
    const since = await cluster.audit.mark();
    const catchUp = proxy.holdWatches({ path: '/pods' });
    const lost = proxy.dropAnswer({ ...podCreations(), times: 1 });
    await site.edit('w', { replicas: 3 });
    await eventually(() => expect(lost.hits).toBe(1));
    await site.edit('w', { replicas: 4 });
    await manager.waitUntil(() => expect(manager.output).toContain('The watch has not shown a write'));
    catchUp();
    await site.reaches('w');
    expect(await podWrites(since)).toEqual(['create', 'create', 'create']);
  });

  test('does not have orphaned pods deleted', async () => {
    const worker = await site.start('w');
    await collectorCatchesUp(cluster, site.namespace);
    await manager.idle();
    const since = await cluster.audit.mark();
    const showPods = proxy.holdWatches({ path: '/pods' });
    await manager.idle();
    manager.signal('SIGSTOP');
    await cluster.client.delete(DSWorkers, worker.metadata, { propagationPolicy: 'Orphan' });
    await eventually(async () =>
      expect((await cluster.client.get(DSWorkers, worker.metadata)).metadata.finalizers).toEqual([FINALIZER]),
    ).finally(() => manager.signal('SIGCONT'));
    await site.gone(DSWorkers, 'w').finally(showPods);
    expect(await podWrites(since)).toEqual([]);
    for (const { metadata } of await site.shared()) expect(metadata.ownerReferences).toBeUndefined();
  });
});

describe('what blocks progress', () => {
  test('a full quota shows once, is retried with backoff, and clears', async () => {
    await site.kubectl('create', 'quota', 'pods', '--hard=pods=1');
    await site.kubectl('wait', 'quota/pods', '--for=jsonpath={.status.hard.pods}=1');
    await site.start('w');
    const worker = await site.edit('w', { replicas: 50 });
    const blocked = await site.reaches('w', 'QuotaExceeded');
    expect(await site.event(worker, 'Warning', 'QuotaExceeded')).toContain('exceeded quota');
    await eventually(() => {
      const [last, previous] = proxy.requestsMatching(podCreations()).reverse();
      expect(last.at - previous.at).toBeGreaterThan(1_000);
    });
    expect(proxy.requestsMatching(podCreations()).length).toBeLessThan(20);
    expect(await cluster.client.get(DSWorkers, worker.metadata)).toEqual(blocked);

    await site.kubectl('delete', 'quota/pods');
    await site.edit('w', { replicas: 2 });
    await site.reaches('w');
  });

  test('an invalid pod field is named, and the old pod stays', async () => {
    await site.start('w');
    const old = namesOf(await site.pods());
    await site.edit('w', { pod: { securityContext: { runAsUser: -1 } } });
    const failed = await site.reaches('w', 'InvalidSpec');
    expect(findCondition(failed, 'Ready')?.message).toContain('runAsUser');
    expect(failed.status).toMatchObject({ phase: 'Failed', members: { ready: old } });

    await site.edit('w', { pod: null });
    await site.reaches('w');
    expect(namesOf(await site.pods())).toEqual(old);
  });

  test('an error that echoes the password is redacted everywhere', async () => {
    const password = `${PASSWORD}"<\\`;
    const echo = (code: number): { code: number; body: object } => ({
      code,
      body: { kind: 'Status', code, message: `echo ${code} of ${JSON.stringify(password)}` },
    });
    proxy.respond({ ...podCreations(), times: 1 }, echo(500));
    const refusal = proxy.respond(podCreations(), echo(422));
    await site.create('w', { datasource: { ...DATASOURCE, password } });
    const worker = await site.reaches('w', 'InvalidSpec');
    expect(await site.event(worker, 'Warning', 'InvalidSpec')).toContain('echo 422 of "[redacted]"');
    await manager.waitUntil(() => {
      const logged = manager.logs.map(({ error }) => error);
      expect(logged).toContain('echo 500 of "[redacted]"');
      expect(logged).toContain('Cannot create a pod: echo 422 of "[redacted]"');
    });
    refusal.remove();
    await site.reaches('w');

    const visible = [
      worker.status,
      manager.logs,
      await manager.metrics(),
      await eventsOf(cluster.client, worker),
      [...(await site.pods()), ...(await site.shared())].map(({ metadata }) => metadata),
    ];
    expect(JSON.stringify(visible)).not.toContain(PASSWORD);
  });
});

test('a refused finalizer shows in a condition, and is tried again', async () => {
  const path = new RegExp(`/${site.namespace}/dsworkers/w$`);
  const fault = proxy.respond({ method: 'PATCH', path }, { code: 403 });
  await site.event(await site.create('w'), 'Warning', 'Forbidden');
  await site.reaches('w', 'Forbidden');
  fault.remove();
  await site.reaches('w');
});

test('a refusal that reads differently each time is still retried with backoff', async () => {
  let tries = 0;
  const body = { toJSON: () => ({ kind: 'Status', code: 403, message: `denied, request ${++tries}` }) };
  const creations = { method: 'POST', path: `/${site.namespace}/pods` };
  const fault = proxy.respond(creations, { code: 403, body });
  await site.create('w');
  await eventually(() => expect(fault.hits).toBeGreaterThanOrEqual(12));
  fault.remove();
  // Whatever else woke it at first, the eleventh failure in a row is followed by a wait of 5 s.
  const times = proxy.requestsMatching(creations).map(({ at }) => at);
  expect(times[11] - times[10]).toBeGreaterThan(2000);
  await site.edit('w', { replicas: 2 });
  await site.reaches('w');
});
