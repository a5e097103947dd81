import { Pods } from '@tutti/kube';
import { controllerOf } from '@tutti/runtime';
import {
  backdateUnreadiness,
  eventually,
  expectNoWritesAtRest,
  SimulatedDask,
  startTestCluster,
} from '@tutti/testing';
import { CharmClusters } from '../src/apis/charm/kind.ts';
import { namesOf, specOf, Subject } from './support/fixture.ts';

const dask = new SimulatedDask();
let cluster, proxy, manager, subject;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  proxy = await cluster.startProxy();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  subject = await Subject.inNewNamespace(cluster);
});

test('a worker that has exited is replaced, though a sidecar keeps its pod Running', async () => {
  await subject.create(specOf(1));
  const [pod] = await subject.settles(1);
  const scheduler = dask.schedulerOf(subject.key);
  scheduler.leave(scheduler.workers[0]);
  const [worker] = pod.status.containerStatuses;
  const containerStatuses = [{ ...worker, ready: false, state: { terminated: { exitCode: 0 } } }];
  await cluster.client.patch(Pods, pod.metadata, { status: { containerStatuses } }, 'status');
  await eventually(async () => expect(namesOf(await subject.workers())).not.toContain(pod.metadata.name));
  await subject.settles(1);
});

test('a relabelled worker is released and replaced, and a refusal of that is reported', async () => {
  await subject.create(specOf(1));
  const [{ metadata }] = await subject.settles(1);
  const fault = proxy.respond({ method: 'PATCH', path: metadata.name }, { code: 403 });
  await cluster.client.patch(Pods, metadata, { metadata: { labels: { 'dask.charmtx.com/role': 'debug' } } });
  expect((await subject.reaches('Forbidden')).message).toContain('release a worker pod');
  fault.remove();
  await subject.settles(1);
  expect(controllerOf(await cluster.client.get(Pods, metadata))).toBeUndefined();
});

test('the blanks that Go clients leave in a Service cause no writes at rest', async () => {
  const spec = specOf(0);
  const service = { clusterIP: '', ports: [{ name: 'extra', port: 80, targetPort: 0, protocol: '' }] };
  await subject.create({ ...spec, scheduler: { ...spec.scheduler, service } });
  await subject.settles(0);
  await expectNoWritesAtRest(cluster, manager);
});

test.each(['scheduler', 'worker'])('a %s that never starts is named after five minutes', async (role) => {
  const start = cluster.nodes.keepPending(
    role === 'worker' ? subject.isWorker : subject.isScheduler,
    'ContainerCreating',
  );
  await subject.create(specOf(1));
  await subject.reaches(role === 'worker' ? 'WorkersStarting' : 'SchedulerStarting');
  const stuck = await eventually(async () => {
    const [pod] = await (role === 'worker' ? subject.workers() : subject.schedulers());
    // Not yet overdue, so that only the manager's own timer can bring the news.
    await backdateUnreadiness(cluster.client, pod, 297);
    return pod;
  });
  expect((await subject.reaches('PodNotReady')).message).toContain(stuck.metadata.name);
  start();
  await subject.settles(1);
});

test('a refusal that no condition tells of is a Warning', async () => {
  await subject.create(specOf(0, { adaptive: { minimum: 0, maximum: 2 } }));
  await subject.settles(0);
  const fault = proxy.respond({ method: 'PATCH', path: '/scale' }, { code: 403 });
  dask.schedulerOf(subject.key).target = 1;
  await subject.hasEvent('Warning Forbidden');
  fault.remove();
  await subject.settles(1);
});

test.each(['Background', 'Foreground'])(
  'what the garbage collector takes in the %s is not replaced, though the cache still shows the cluster',
  async (propagationPolicy) => {
    await subject.create(specOf(2));
    await subject.settles(2);
    // Stands for a pod that is slow to end, which keeps the cluster there.
    if (propagationPolicy === 'Foreground')
      await cluster.client.patch(CharmClusters, subject.key, {
        metadata: { finalizers: ['example.com/slow'] },
      });
    const path = `/namespaces/${subject.key.namespace}/`;
    const creations = () =>
      proxy.requestsMatching({ method: 'POST', path }).filter((request) => !request.path.includes('/events'));
    const clusters = `${path}${CharmClusters.plural}/`;
    const looks = () => proxy.requestsMatching({ method: 'GET', path: clusters });
    const before = creations();

    // A status write that reached the server would have the manager wait for its cache, and try nothing.
    const refusal = proxy.respond({ method: 'PATCH', path: clusters }, { code: 403 });
    await manager.idle();
    const release = proxy.holdWatches({ path: CharmClusters.plural });
    await cluster.client.delete(CharmClusters, subject.key, { propagationPolicy });
    await eventually(async () => expect(await subject.workers()).toEqual([]));
    const { length } = looks();
    // Its retries show that it has seen the loss, and has had every chance to mend it.
    await eventually(() => expect(looks().length).toBeGreaterThan(length));
    release();
    await manager.idle();
    refusal.remove();
    expect(creations()).toEqual(before);
  },
);
