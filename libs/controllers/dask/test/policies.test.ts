import { type Pod, Pods } from '@tutti/kube';
import {
  daskError,
  eventually,
  expectNoWritesAtRest,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import type { CharmSpec } from '../src/apis/charm/kind.ts';
import { namesOf, specOf, Subject, templateOf } from './support/fixture.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

async function running(spec: CharmSpec) {
  const subject = await Subject.inNewNamespace(cluster);
  await subject.create(spec);
  const pods = await subject.settles(spec.workers!.replicas);
  return { subject, pods, scheduler: dask.schedulerOf(subject.key) };
}

const withScheduler = (scheduler: CharmSpec['scheduler'], spec = specOf(1)): CharmSpec => ({
  ...spec,
  scheduler: { ...spec.scheduler, ...scheduler },
});

const routesOf = async (subject: Subject) =>
  (await subject.deployment()).spec?.template.spec?.containers[0]?.env?.map(({ name }) => name) ?? [];

describe('the HTTP API', () => {
  test.concurrent('is not needed to move the results in a scale-down', async () => {
    const { subject, scheduler } = await running(withScheduler({ httpApi: false }, specOf(3)));
    expect(await routesOf(subject)).toEqual([]);
    const keys = scheduler.scatter();
    await subject.scale(1);
    await subject.settles(1);
    expect([scheduler.keys, scheduler.lost]).toEqual([keys, []]);
  });

  test.concurrent('a tag known to be older gets no route', async () => {
    const template = templateOf('scheduler', { image: 'daskdev/dask:2021.7.2' });
    const { subject } = await running(withScheduler({ template, httpApi: true }));
    expect(await routesOf(subject)).toEqual([]);
    expect(
      (await subject.schedulers()).map(({ status }) => status?.containerStatuses?.[0]?.restartCount),
    ).toEqual([0]);
  });
});

test.concurrent('a scheduler that runs but has never been Ready keeps no worker from going', async () => {
  const subject = await Subject.inNewNamespace(cluster);
  cluster.nodes.keepUnready(subject.isScheduler);
  dask.schedulerOf(subject.key).intercept = () => daskError('RuntimeError()');
  await subject.create(specOf(2));
  await eventually(async () => {
    expect((await subject.read()).status?.workers?.ready).toBe(2);
    const [{ metadata, status }] = (await subject.schedulers()) as [Pod];
    // A kubelet reports the pod unready before it starts the container, which a simulated node does at once.
    const lastTransitionTime = status!.containerStatuses![0]!.state!.running!.startedAt;
    const conditions = [{ type: 'Ready', status: 'False', lastTransitionTime }];
    await cluster.client.patch(Pods, metadata, { status: { conditions } }, 'status');
  });
  await subject.scale(0);
  await eventually(async () => expect(await subject.workers()).toEqual([]));
});

describe('adaptive scaling', () => {
  const adaptive = { minimum: 0, maximum: 3, cooldownSeconds: 1 };

  test.concurrent('goes from zero and back to zero', async () => {
    const { subject, scheduler } = await running(specOf(0, { adaptive }));
    scheduler.target = 50;
    await subject.settles(3);
    scheduler.target = 0;
    await subject.settles(0);
    await subject.hasEvent('Normal Adapted');
  });

  test.concurrent('retires what it removes, and counts workers that joined from elsewhere', async () => {
    const { subject, scheduler } = await running(specOf(3, { adaptive: { ...adaptive, minimum: 3 } }));
    const keys = scheduler.scatter();
    scheduler.join({ pod: '', name: 'outsider', address: 'tcp://outsider:1', keys: [] });
    scheduler.target = 2;
    await subject.edit({ workers: { adaptive } });
    await subject.settles(1);
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent('a scheduler that gives no target is reported, and removes nobody', async () => {
    const { subject, scheduler, pods } = await running(specOf(2));
    scheduler.intercept = () => daskError('RuntimeError()');
    await subject.edit({ workers: { adaptive: { ...adaptive, cooldownSeconds: 0 } } });
    await subject.reaches('SchedulerError');
    expect(namesOf(await subject.liveWorkers())).toEqual(namesOf(pods));

    scheduler.intercept = undefined;
    await subject.settles(0);
  });

  test.concurrent('does not undo replicas that were fixed while the scheduler was being asked', async () => {
    const { subject, scheduler } = await running(specOf(0, { adaptive }));
    scheduler.intercept = async ({ op }, serve) => {
      if (op !== 'adaptive_target') return serve();
      await subject.edit({ workers: { adaptive: null, replicas: 1 } });
      return 3;
    };
    await subject.settles(1);
    expect(await subject.events()).not.toContain('Normal Adapted');
  });

  test.concurrent('a minimum above the maximum is refused', async () => {
    const subject = await Subject.inNewNamespace(cluster);
    await expect(subject.create(specOf(0, { adaptive: { minimum: 2, maximum: 1 } }))).rejects.toThrow(
      'minimum must not exceed maximum',
    );
  });
});

test('none of these clusters is written to at rest', async () => {
  await expectNoWritesAtRest(cluster, manager);
});
