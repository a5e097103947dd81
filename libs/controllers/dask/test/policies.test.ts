import { type Pod, Pods } from '@tutti/kube';
import {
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
  test.concurrent('with the opt-out only empty workers go, and the others at the deadline', async () => {
    const { subject, scheduler } = await running(withScheduler({ httpApi: false }, specOf(4)));
    expect(await routesOf(subject)).toEqual([]);
    const [withData, withTask] = scheduler.workers;
    withData!.keys.push('result');
    withTask!.tasks = 1;

    await subject.scale(1);
    await subject.reaches('WorkersHoldData');
    await eventually(async () =>
      expect(namesOf(await subject.workers())).toEqual([withData!.pod, withTask!.pod].sort()),
    );

    withTask!.tasks = 0;
    expect(namesOf(await subject.settles(1))).toEqual([withData!.pod]);
    expect(scheduler.lost).toEqual([]);

    await subject.edit({ workers: { replicas: 0, forceRemovalAfterSeconds: 1 } });
    await subject.settles(0);
    await subject.hasEvent('Warning WorkersRemovedByForce');
    expect(scheduler.lost).toEqual(['result']);
  });

  test.concurrent('a tag known to be older gets no route', async () => {
    const template = templateOf('scheduler', { image: 'daskdev/dask:2021.7.2' });
    const { subject } = await running(withScheduler({ template }));
    expect(await routesOf(subject)).toEqual([]);
    expect(
      (await subject.schedulers()).map(({ status }) => status?.containerStatuses?.[0]?.restartCount),
    ).toEqual([0]);
  });

  test.concurrent(
    'a scheduler that crashes on the route loses it, and the next image gets it again',
    async () => {
      const { subject } = await running(
        withScheduler({ template: templateOf('scheduler', { image: 'mine:old' }) }),
      );
      expect(await routesOf(subject)).toEqual([]);
      await subject.hasEvent('Warning HttpApiUnavailable');

      await subject.edit({ scheduler: { template: templateOf('scheduler', { image: 'mine:new' }) } });
      await subject.settles(1);
      expect(await routesOf(subject)).toEqual(['DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES']);
    },
  );
});

test.concurrent('a scheduler that runs but has never been Ready keeps no worker from going', async () => {
  const subject = await Subject.inNewNamespace(cluster);
  cluster.nodes.keepUnready(subject.isScheduler);
  dask.schedulerOf(subject.key).intercept = () => ({ code: 500, body: '' });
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

  test.concurrent.each([true, false])('goes from zero and back to zero, with httpApi %s', async (httpApi) => {
    const { subject, scheduler } = await running(withScheduler({ httpApi }, specOf(0, { adaptive })));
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
    scheduler.intercept = () => ({ code: 500, body: '' });
    await subject.edit({ workers: { adaptive: { ...adaptive, cooldownSeconds: 0 } } });
    await subject.reaches('SchedulerError');
    expect(namesOf(await subject.liveWorkers())).toEqual(namesOf(pods));

    scheduler.intercept = undefined;
    await subject.settles(0);
  });

  test.concurrent('does not undo replicas that were fixed while the scheduler was being asked', async () => {
    const { subject, scheduler } = await running(specOf(0, { adaptive }));
    scheduler.intercept = async ({ path }, serve) => {
      if (!path.endsWith('adaptive_target')) return serve();
      await subject.edit({ workers: { adaptive: null, replicas: 1 } });
      return { code: 200, body: { workers: 3 } };
    };
    await subject.settles(1);
    expect(await subject.events()).not.toContain('Normal Adapted');
  });

  test.concurrent('grows while a busy scheduler without the API fails to list its workers', async () => {
    const { subject, scheduler } = await running(withScheduler({ httpApi: false }, specOf(0, { adaptive })));
    scheduler.intercept = ({ path }, serve) =>
      path === '/json/identity.json' ? { code: 500, body: '' } : serve();
    scheduler.target = 2;
    await subject.settles(2);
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
