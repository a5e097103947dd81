// Removing workers that have tasks, a shuffle or an actor, or whose scheduler is old or broken.
import {
  DASK_HANG_UP,
  DaskRawAnswer,
  eventually,
  type Manager,
  SimulatedDask,
  type SimulatedDaskScheduler,
  type SimulatedDaskWorker,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DominoSubject } from './support/domino.ts';
import { namesOf, specOf, Subject, templateOf, uidsOf } from './support/fixture.ts';
import { addressesIn, countOf, isRemoval, isRetirement, never } from './support/requests.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

async function plainPods(replicas: number, tag: string) {
  const subject = await Subject.inNewNamespace(cluster);
  const template = templateOf('scheduler', { image: `dask:${tag}` });
  await subject.create({ ...specOf(replicas), scheduler: { template } });
  const editWorkers = (workers: object) => subject.edit({ workers });
  const roll = () => editWorkers({ template: templateOf('worker', { image: 'dask:2' }) });
  return { subject, editWorkers, roll };
}

async function statefulSet(replicas: number, tag: string) {
  const subject = await DominoSubject.running(cluster, replicas, { image: { repository: 'dask', tag } });
  const editWorkers = (worker: object) => subject.edit({ worker });
  const roll = () => editWorkers({ resources: { requests: { cpu: '20m' } } });
  return { subject, editWorkers, roll };
}

/** Waits until the manager has had several more passes in which to act. */
async function looksAgain(scheduler: SimulatedDaskScheduler): Promise<void> {
  const looks = countOf(scheduler, 'identity');
  await eventually(() => expect(countOf(scheduler, 'identity')).toBeGreaterThan(looks + 3));
}

/** The first of these to be closing. */
const closingOf = (workers: SimulatedDaskWorker[]): Promise<SimulatedDaskWorker> =>
  eventually(() => {
    expect(workers.filter(({ closing }) => closing)).toHaveLength(1);
    return workers.find(({ closing }) => closing)!;
  });

const APIS = [
  ['plain pods', plainPods],
  ['a StatefulSet', statefulSet],
] as const;

/** A Ready cluster in which every worker holds a result and is in this state. */
async function working(
  create: (typeof APIS)[number][1],
  replicas: number,
  state: Partial<SimulatedDaskWorker>,
  tag = '1',
) {
  const made = await create(replicas, tag);
  const pods = await made.subject.settles(replicas);
  const scheduler = dask.schedulerOf(made.subject.key);
  const keys = scheduler.scatter();
  expect(keys).toHaveLength(replicas);
  const workers = scheduler.workers.sort((a, b) => a.pod.localeCompare(b.pod));
  const setAll = (change: Partial<SimulatedDaskWorker>): void =>
    workers.forEach((worker) => Object.assign(worker, change));
  setAll(state);
  const removed = () => scheduler.requests.filter(isRemoval).flatMap(addressesIn);
  const expectNoHarm = (): void =>
    expect([scheduler.keys, scheduler.lost, scheduler.restarted]).toEqual([keys, [], []]);
  /** Waits until Ready has this reason, and says this. */
  const says = (reason: string, text: string): Promise<void> =>
    eventually(async () => expect((await made.subject.reaches(reason)).message).toContain(text));
  return { ...made, pods, scheduler, workers, keys, setAll, removed, expectNoHarm, says };
}

// Most of their time is spent waiting on the controller's pauses, so they share it.
describe('with one manager', () => {
  test.concurrent('of three plain pods the idle one goes, and the busy ones stay', async () => {
    const { subject, workers, expectNoHarm } = await working(plainPods, 3, { tasks: 1 });
    // Neither the first nor the last by name.
    const idle = Object.assign(workers[1]!, { tasks: 0 });
    await subject.scale(2);
    const busy = workers.filter((worker) => worker !== idle);
    expect(namesOf(await subject.settles(2))).toEqual(busy.map(({ pod }) => pod).sort());
    expect(busy.filter(({ closing }) => closing)).toEqual([]);
    expectNoHarm();
  });

  test.concurrent('the rollout of a StatefulSet begins with the idle worker', async () => {
    const { roll, workers, removed, says, expectNoHarm } = await working(statefulSet, 3, { tasks: 1 });
    workers[1]!.tasks = 0;
    await roll();
    await says('RollingOut', 'is finishing its tasks');
    expect(new Set(removed())).toEqual(new Set([workers[1]!.address]));
    expectNoHarm();
  });

  test.concurrent.each(APIS)(
    'in %s, a scale-down waits for running tasks, not for queued ones',
    async (_, api) => {
      const { subject, scheduler, workers, removed, says } = await working(api, 2, { tasks: 1, queued: 2 });
      await subject.scale(1);
      const leaving = await closingOf(workers);
      await says('Retiring', `pod ${leaving.pod} is finishing its tasks`);
      await looksAgain(scheduler);
      expect([removed(), leaving.keys]).toEqual([[], []]);

      Object.assign(leaving, { tasks: 0, keys: ['of its last task'] });
      expect(namesOf(await subject.settles(1))).not.toContain(leaving.pod);
      expect(scheduler.keys).toHaveLength(3);
      expect([scheduler.lost, scheduler.restarted]).toEqual([[], []]);
    },
  );

  test.concurrent.each(APIS)('in %s, a rollout waits for each worker in turn', async (_, api) => {
    const { subject, roll, scheduler, pods, workers, removed, says, expectNoHarm } = await working(api, 2, {
      tasks: 1,
    });
    await roll();
    for (let left = workers; left.length > 0;) {
      const leaving = await closingOf(left);
      await says('RollingOut', `pod ${leaving.pod} is finishing its tasks`);
      await looksAgain(scheduler);
      expect(removed()).not.toContain(leaving.address);
      leaving.tasks = 0;
      left = left.filter((worker) => worker !== leaving);
    }
    expect(uidsOf(await subject.settles(2)).filter((uid) => uidsOf(pods).includes(uid))).toEqual([]);
    expectNoHarm();
  });

  test.concurrent.each(APIS)('in %s, a shuffle is left alone until it ends', async (_, api) => {
    const { subject, scheduler, setAll, says, expectNoHarm } = await working(api, 2, { inShuffle: true });
    await subject.scale(1);
    await says('Retiring', 'is needed for a shuffle');
    await looksAgain(scheduler);
    expect(scheduler.requests.filter(isRetirement)).toEqual([]);

    setAll({ inShuffle: false });
    await subject.settles(1);
    expectNoHarm();
  });

  test.concurrent.each(APIS)(
    'in %s, a shuffle that begins on a closing worker puts it back to work',
    async (_, api) => {
      const { subject, scheduler, workers, setAll, removed, says, expectNoHarm } = await working(api, 2, {
        tasks: 1,
      });
      await subject.scale(1);
      const leaving = await closingOf(workers);
      setAll({ inShuffle: true });
      await eventually(() => expect(leaving.closing).toBe(false));
      setAll({ tasks: 0 });
      await says('Retiring', 'is needed for a shuffle');
      await looksAgain(scheduler);
      expect([removed(), workers.filter(({ closing }) => closing)]).toEqual([[], []]);

      setAll({ inShuffle: false });
      await subject.settles(1);
      expectNoHarm();
    },
  );

  test.concurrent.each(
    APIS.flatMap(([name, api]) => ['1', '2021.7.2'].map((tag) => [name, tag, api] as const)),
  )('in %s of Dask %s, a worker stays for its actor, and says so', async (_, tag, api) => {
    const { subject, scheduler, setAll, says, expectNoHarm } = await working(api, 2, { hasActor: true }, tag);
    await subject.scale(1);
    await says('WorkerHoldsActor', 'Release the actor');
    expect(scheduler.workers).toHaveLength(2);

    setAll({ hasActor: false });
    await subject.settles(1);
    expectNoHarm();
  });

  test.concurrent.each(APIS)(
    'in %s, the deadline cuts a task short, and saves the results',
    async (_, api) => {
      const { subject, editWorkers, scheduler, workers, keys } = await working(api, 2, { tasks: 1 });
      await subject.scale(1);
      const leaving = await closingOf(workers);
      await editWorkers({ forceRemovalAfterSeconds: 1 });
      await subject.settles(1);
      await subject.hasEvent('Warning WorkersRemovedByForce');
      expect(scheduler.restarted).toEqual([`task 0 of ${leaving.address}`]);
      expect([scheduler.keys, scheduler.lost]).toEqual([keys, []]);
    },
  );

  test.concurrent.each(APIS)('in %s, the deadline ends an actor', async (_, api) => {
    const { subject, editWorkers, scheduler } = await working(api, 1, { hasActor: true, keys: [] });
    await editWorkers({ replicas: 0, forceRemovalAfterSeconds: 1 });
    await subject.settles(0);
    await subject.hasEvent('Warning WorkersRemovedByForce');
    expect(scheduler.lost).toEqual([expect.stringContaining('actor')]);
  });

  test.concurrent.each(APIS)(
    'in %s, scaling back up replaces a closing worker, which still finishes',
    async (_, api) => {
      const { subject, scheduler, workers, removed, expectNoHarm } = await working(api, 2, { tasks: 1 });
      const open = () => scheduler.workers.filter(({ closing }) => !closing);
      await subject.scale(1);
      const leaving = await closingOf(workers);
      await subject.scale(2);
      await eventually(() => expect(open()).toHaveLength(2));
      expect(removed()).toEqual([]);

      leaving.tasks = 0;
      await eventually(() => expect(scheduler.workers).not.toContain(leaving));
      await subject.settles(2);
      expect(open()).toHaveLength(2);
      expectNoHarm();
    },
  );

  test.concurrent.each(APIS)(
    'in %s of Dask 2021.7.2, a worker goes once it is idle, with its results saved',
    async (_, api) => {
      const { subject, scheduler, setAll, removed, says, expectNoHarm } = await working(
        api,
        2,
        { tasks: 1 },
        '2021.7.2',
      );
      await subject.scale(1);
      await says('Retiring', 'this version of Dask cannot stop giving it more');
      await looksAgain(scheduler);
      expect(removed()).toEqual([]);

      setAll({ tasks: 0 });
      await subject.settles(1);
      expectNoHarm();
    },
  );
});

test('a manager killed between closing and removing leaves the next one to wait and finish', async () => {
  const all = await Promise.all(APIS.map(([, api]) => working(api, 2, { tasks: 1 })));
  await Promise.all(all.map(({ subject }) => subject.scale(1)));
  const leaving = await Promise.all(all.map(({ workers }) => closingOf(workers)));
  await manager.kill();
  // The other worker is now the better choice, but the closed one cannot be kept.
  for (const { workers } of all) workers.find(({ closing }) => !closing)!.tasks = 0;
  manager = await cluster.startManager({ args: ['--max-concurrent-reconciles=1'] });

  await Promise.all(
    all.map(async ({ subject, scheduler, removed, expectNoHarm }, index) => {
      await looksAgain(scheduler);
      expect(removed()).toEqual([]);
      leaving[index]!.tasks = 0;
      expect(namesOf(await subject.settles(1))).not.toContain(leaving[index]!.pod);
      expectNoHarm();
    }),
  );
});

test('a scheduler that answers rubbish, a huge length or nothing harms only its cluster', async () => {
  const huge = Buffer.from(new BigUint64Array([2n ** 60n + 16n, 1n, 2n ** 60n]).buffer);
  const cases = [
    [
      plainPods,
      new DaskRawAnswer(Buffer.from('HTTP/1.1 400 Bad Request\r\n\r\n')),
      'SchedulerError',
      "not Dask's protocol",
    ],
    [statefulSet, new DaskRawAnswer(huge), 'SchedulerError', 'more than 16 MiB'],
    [plainPods, { workers: 'none' }, 'SchedulerError', 'Dask would not'],
    [plainPods, DASK_HANG_UP, 'SchedulerUnreachable', ':8786'],
    [statefulSet, never, 'SchedulerUnreachable', 'no answer within'],
  ] as const;
  const [sound, broken] = await Promise.all([
    Promise.all(APIS.map(([, api]) => working(api, 2, {}))),
    Promise.all(
      cases.map(async ([api, answer, reason, text]) => {
        const made = await working(api, 2, {});
        made.scheduler.intercept = () => answer;
        await made.subject.scale(1);
        await made.says(reason, text);
        return made;
      }),
    ),
  ]);
  const shrinks = async ({ subject, expectNoHarm }: (typeof sound)[number]): Promise<void> => {
    await subject.scale(1);
    await subject.settles(1);
    expectNoHarm();
  };
  await Promise.all(sound.map(shrinks));

  for (const { scheduler, workers } of broken) {
    expect(new Set(scheduler.workers)).toEqual(new Set(workers));
    scheduler.intercept = undefined;
  }
  await Promise.all(broken.map(shrinks));
});
