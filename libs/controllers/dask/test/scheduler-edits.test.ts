import { isDeleting, NetworkPolicies, type Pod, Services } from '@tutti/kube';
import { isPodReady } from '@tutti/runtime';
import {
  DASK_HANG_UP,
  eventually,
  expectNoWritesAtRest,
  type FoundCondition,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DaskJobs, OfficialClusters, WorkerGroups } from '../src/apis/official/kinds.ts';
import { DominoSubject } from './support/domino.ts';
import { hasImage, specOf, Subject, templateOf, uidsOf } from './support/fixture.ts';
import { podOf, Site, specOf as officialSpec } from './support/official.ts';

const WAITING = ['SchedulerEditWaiting', 'SchedulerUpToDate'] as const;

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const goAhead = ({ message = '' }: FoundCondition) =>
  cluster.kubectl(message.split(': kubectl ')[1]!.split(' '));

const runs = (schedulers: () => Promise<Pod[]>, image: string) =>
  eventually(async () =>
    expect((await schedulers()).map((pod) => isPodReady(pod) && hasImage(image)(pod))).toEqual([true]),
  );

async function working() {
  const subject = await Subject.inNewNamespace(cluster);
  await subject.create(specOf(1));
  await subject.settles(1);
  const scheduler = dask.schedulerOf(subject.key);
  await eventually(() => expect(scheduler.workers).toHaveLength(1));
  const setImage = (image: string) =>
    subject.edit({ scheduler: { template: templateOf('scheduler', { image }) } });
  return { subject, scheduler, setImage, keys: scheduler.scatter(), first: await subject.schedulers() };
}

test.concurrent('an edit waits for the results to go, lets labels through, and can be reverted', async () => {
  const { subject, scheduler, setImage, keys, first } = await working();
  await setImage('dask:2');
  await subject.reaches('SchedulerEditWaiting');
  await subject.reaches('Running', 'SchedulerReady');
  await subject.edit({ scheduler: { template: { metadata: { labels: { team: 'a' } } } } });
  await eventually(async () => expect((await subject.schedulers())[0]?.metadata.labels?.team).toBe('a'));
  await setImage('dask:1');
  await subject.settles(1);
  expect([uidsOf(await subject.schedulers()), scheduler.keys]).toEqual([uidsOf(first), keys]);

  await setImage('dask:3');
  await subject.reaches('SchedulerEditWaiting');
  scheduler.release();
  await runs(() => subject.schedulers(), 'dask:3');
  await subject.hasEvent('Normal ReplacingScheduler');
  expect(await subject.events()).not.toContain('Warning ReplacingScheduler');
  await subject.settles(1);
});

test.concurrent(
  'a silent scheduler waits, and the command approves only the edit that it was given for',
  async () => {
    const { subject, scheduler, setImage, first } = await working();
    scheduler.intercept = () => DASK_HANG_UP;
    await setImage('dask:2');
    const earlier = await subject.reaches(...WAITING);
    expect(earlier.message).toContain('may be busy');
    await setImage('dask:3');
    await goAhead(earlier);
    await subject.edit({ workers: { forceRemovalAfterSeconds: 1000 } });
    const present = await subject.reaches(...WAITING);
    expect(uidsOf(await subject.schedulers())).toEqual(uidsOf(first));

    await goAhead(present);
    await runs(() => subject.schedulers(), 'dask:3');
    await subject.hasEvent('Warning ReplacingScheduler');
    await subject.settles(1);
  },
);

test.concurrent('a scheduler that stops running is replaced at once', async () => {
  const { subject, setImage, first } = await working();
  await setImage('dask:2');
  await subject.reaches(...WAITING);
  cluster.nodes.keepPending((pod) => subject.isScheduler(pod) && hasImage('dask:1')(pod));
  await cluster.nodes.evict(first[0]!);
  await eventually(async () =>
    expect((await subject.schedulers()).filter(isPodReady).map(hasImage('dask:2'))).toEqual([true]),
  );
  await subject.hasEvent('Normal ReplacingScheduler');
  await subject.settles(1);
});

test.concurrent('an evicted pod of the old scheduler does not hold up the new one', async () => {
  const { subject, setImage, first } = await working();
  const isOld = (pod: Pod) => subject.isScheduler(pod) && hasImage('dask:1')(pod);
  await cluster.nodes.evict(first[0]!);
  await eventually(async () => expect((await subject.schedulers()).filter(isPodReady)).toHaveLength(1));
  const release = cluster.nodes.holdDeletion(
    (pod) => isOld(pod) && pod.metadata.uid !== first[0]?.metadata.uid,
  );
  await setImage('dask:2');
  await eventually(async () => {
    const { metadata, status } = await subject.deployment();
    expect((await subject.schedulers()).some(isDeleting)).toBe(true);
    expect([status?.observedGeneration, status?.replicas]).toEqual([metadata.generation, undefined]);
  });
  release();
  await runs(() => subject.schedulers(), 'dask:2');
  await subject.settles(1);
});

test.concurrent(
  "in a job's cluster, workers and the Service stay with the old scheduler, and scaling goes on",
  async () => {
    const site = await Site.inNewNamespace(cluster);
    await cluster.client.create(DaskJobs, {
      metadata: site.key,
      spec: { job: { spec: podOf('job') }, cluster: { spec: officialSpec(1) } },
    });
    await site.reaches(DaskJobs, 'calc', 'Running');
    const first = await site.settles(1);
    const scheduler = dask.schedulerOf(site.key);
    await eventually(() => expect(scheduler.workers).toHaveLength(1));
    const keys = scheduler.scatter();
    const image = 'dask:2';
    const spec = {
      scheduler: {
        spec: podOf('scheduler', { image, args: ['--port=9999'] }),
        service: { ports: [{ name: 'tcp-comm', port: 9999 }] },
      },
      worker: { spec: podOf('worker', { image }) },
    };
    await cluster.client.patch(DaskJobs, site.key, { spec: { cluster: { spec } } });
    await site.reaches(WorkerGroups, 'calc-default', 'WaitingForScheduler');
    const addressOf = ({ spec }: Pod) =>
      spec.containers[0]?.env?.find(({ name }) => name.endsWith('ADDRESS'))?.value;

    await site.scale(2);
    await eventually(() => expect(scheduler.workers).toHaveLength(2));
    const workers = await site.workers();
    expect(uidsOf(workers)).toContain(first[0]?.metadata.uid);
    expect(workers.map((pod) => [pod.spec.containers[0]?.image, addressOf(pod)])).toEqual(
      Array(2).fill(['dask:1', addressOf(first[0]!)]),
    );
    expect((await site.service()).spec?.ports?.[0]?.port).toBe(8786);
    await site.scale(1);
    await eventually(async () => expect(await site.workers()).toHaveLength(1));
    expect([scheduler.keys, scheduler.lost]).toEqual([keys, []]);

    await goAhead(await site.reaches(OfficialClusters, 'calc', ...WAITING));
    await runs(() => site.pods('scheduler'), image);
    await site.settles(1, 'default', (pod) => hasImage(image)(pod) && addressOf(pod)!.endsWith(':9999'));
    await site.reaches(DaskJobs, 'calc', 'Running');
  },
);

test.concurrent("Domino's workers, Services and network policies wait with its scheduler", async () => {
  const subject = await DominoSubject.running(cluster, 1);
  const scheduler = dask.schedulerOf(subject.key);
  await eventually(() => expect(scheduler.workers).toHaveLength(1));
  const keys = scheduler.scatter();
  const first = await subject.pods();
  const network = async () =>
    [
      ...(await cluster.client.list(Services, subject.key)),
      ...(await cluster.client.list(NetworkPolicies, subject.key)),
    ].map(({ spec }) => spec);
  const before = await network();
  const versions = async () =>
    (await subject.pods()).map(({ metadata, spec }) => [
      metadata.labels?.['app.kubernetes.io/version'],
      spec.containers[0]?.image,
    ]);

  await subject.edit({ image: { tag: '2' }, schedulerPort: 9999, workerPort: 4000, worker: { replicas: 2 } });
  await subject.reaches('WaitingForScheduler', 'WorkersReady');
  await eventually(() => expect(scheduler.workers).toHaveLength(2));
  expect(uidsOf(await subject.pods())).toEqual(expect.arrayContaining(uidsOf(first)));
  expect(await versions()).toEqual(Array(3).fill(['1', 'docker.io/library/dask:1']));
  expect([await network(), scheduler.keys]).toEqual([before, keys]);

  scheduler.release();
  await subject.settles(2);
  expect(await versions()).toEqual(Array(3).fill(['2', 'docker.io/library/dask:2']));
  await eventually(async () => expect(JSON.stringify(await network())).not.toMatch(/8786|3000/));
});

test.concurrent(
  "Domino's network policy keeps a worker's old port open until that worker has gone",
  async () => {
    const subject = await DominoSubject.running(cluster, 1);
    const key = { ...subject.key, name: `${subject.key.name}-dask-worker` };
    const opens = (...ports: number[]) =>
      eventually(async () =>
        expect((await cluster.client.get(NetworkPolicies, key)).spec?.ingress?.[0]?.ports).toMatchObject(
          ports.map((port) => ({ port })),
        ),
      );
    const start = cluster.nodes.keepPending(({ metadata }) => metadata.namespace === key.namespace);
    await subject.edit({ workerPort: 4000 });
    await opens(3000, 4000);
    start();
    await subject.settles(1);
    await opens(4000);
  },
);

test('nothing is written at rest', () => expectNoWritesAtRest(cluster, manager));
