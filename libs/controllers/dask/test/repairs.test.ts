import { Pods } from '@tutti/kube';
import { controllerOf } from '@tutti/runtime';
import { eventually, expectNoWritesAtRest, SimulatedDask, startTestCluster } from '@tutti/testing';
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
