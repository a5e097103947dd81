import { type Pod, Pods } from '@tutti/kube';
import {
  buildPod,
  daskError,
  type DaskWorkerBehaviour,
  eventually,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { CharmClusters, type CharmSpec } from '../src/apis/charm/kind.ts';
import { gate, hasImage, namesOf, specOf, Subject, templateOf } from './support/fixture.ts';
import { addressesIn, countOf, isRemoval, isRetirement, never, on } from './support/requests.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

/** A Ready cluster in which every worker holds a result of its own. */
async function holdingData(spec: CharmSpec, behaviour: DaskWorkerBehaviour = {}) {
  const subject = await Subject.inNewNamespace(cluster);
  dask.setBehaviour(subject.key, behaviour);
  await subject.create(spec);
  const pods = await subject.settles(spec.workers!.replicas);
  const scheduler = dask.schedulerOf(subject.key);
  const keys = scheduler.scatter();
  expect(keys.length).toBeGreaterThanOrEqual(pods.length);
  const retirements = () => scheduler.requests.filter(isRetirement);
  const removals = () => scheduler.requests.filter(isRemoval);
  return { subject, scheduler, pods, keys, retirements, removals };
}

// Most of their time is spent waiting on the controller's pauses, so they share it.
describe('with one manager', () => {
  test.concurrent(
    'scale-down records its intent, then retires by address on the port of the pod',
    async () => {
      const template = templateOf('scheduler', { ports: [{ name: 'tcp-comm', containerPort: 18786 }] });
      const { subject, scheduler, pods, keys, retirements, removals } = await holdingData({
        ...specOf(3),
        scheduler: { template },
      });
      let recorded: string[] | undefined;
      scheduler.intercept = on(isRetirement, async (_, serve) => {
        recorded ??= await subject.retiring();
        return serve();
      });
      await subject.scale(1);
      const [survivor] = await subject.settles(1);

      const gone = pods.filter(({ metadata }) => metadata.uid !== survivor!.metadata.uid);
      expect(recorded).toEqual(namesOf(gone));
      const addresses = gone.map(({ status }) => `tcp://${status?.podIP}:9000`);
      expect(retirements()[0]).toMatchObject({ workers: expect.arrayContaining(addresses), remove: false });
      expect(removals().flatMap(addressesIn).sort()).toEqual(addresses.sort());
      expect(scheduler.keys).toEqual(keys);
      await subject.hasEvent('Normal RetiringWorkers');
    },
  );

  test.concurrent.each<[string, DaskWorkerBehaviour['workers']]>([
    [
      'several, with numbers for names',
      (_, ip) => [0, 1].map((name) => ({ name, address: `tcp://${ip}:900${name}` })),
    ],
    [
      'known by name alone',
      ({ metadata }, ip) => [
        { name: `${metadata.name}-0`, address: `tcp://host-${ip.replaceAll('.', '-')}:9000` },
      ],
    ],
  ])("a pod's workers are all retired when they are %s", async (_, workers) => {
    const { subject, scheduler, keys } = await holdingData(specOf(2), { workers });
    await subject.scale(1);
    await subject.settles(1);
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent('pods stay when their workers cannot be told from others', async () => {
    const workers = (_: Pod, ip: string) => [
      { name: 'x', address: `tcp://host-${ip.replaceAll('.', '-')}:1` },
    ];
    const { subject, scheduler, keys, pods } = await holdingData(specOf(2), { workers });
    await subject.scale(1);
    await subject.reaches('WorkerNotIdentified');
    expect(namesOf(await subject.liveWorkers())).toEqual(namesOf(pods));
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent('pods that never joined go first, whether pending or running', async () => {
    const { subject, pods, retirements } = await holdingData(specOf(2));
    dask.setBehaviour(subject.key, { joinsWhen: () => never });
    await subject.scale(3);
    await subject.settles(3);
    cluster.nodes.keepPending(subject.isWorker);
    await subject.scale(4);
    await subject.reaches('ImagePullBackOff');

    await subject.scale(2);
    expect(namesOf(await subject.settles(2))).toEqual(namesOf(pods));
    expect(retirements()).toEqual([]);
  });

  test.concurrent('a pod that joins just after it was seen absent is retired, not killed', async () => {
    const { subject, scheduler } = await holdingData(specOf(1));
    const joining = gate();
    dask.setBehaviour(subject.key, { joinsWhen: () => joining.opened });
    await subject.scale(2);
    await subject.settles(2);

    let keys: string[] = [];
    scheduler.intercept = async ({ op }, serve) => {
      const answer = serve();
      if (op !== 'identity') return answer;
      scheduler.intercept = undefined;
      joining.open();
      await eventually(() => expect(scheduler.workers).toHaveLength(2));
      keys = scheduler.scatter();
      return answer;
    };
    await subject.scale(1);
    await subject.settles(1);
    expect(keys).toHaveLength(3);
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent('an unready pod that has joined is the first to go, and hands over its data', async () => {
    const { subject, scheduler, pods, keys } = await holdingData(specOf(2));
    await cluster.nodes.setReady(pods[1]!, false);
    await subject.reaches('WorkersStarting');
    await subject.scale(1);
    expect(namesOf(await subject.settles(1))).toEqual(namesOf([pods[0]!]));
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent('a rollout waits for a new worker to join before it retires an old one', async () => {
    const { subject, scheduler, keys, retirements } = await holdingData(specOf(2));
    const joining = gate();
    dask.setBehaviour(subject.key, { joinsWhen: () => joining.opened });
    await subject.edit({ workers: { template: templateOf('worker', { image: 'dask:2' }) } });
    await eventually(async () => expect((await subject.read()).status?.workers).toMatchObject({ ready: 3 }));
    await subject.reaches('RollingOut');
    const looks = countOf(scheduler, 'identity');
    await eventually(() => expect(countOf(scheduler, 'identity')).toBeGreaterThan(looks + 1));
    expect(retirements()).toEqual([]);

    const joinedAtRetirement: number[] = [];
    scheduler.intercept = on(isRemoval, (_, serve) => {
      joinedAtRetirement.push(scheduler.workers.length);
      return serve();
    });
    joining.open();
    expect((await subject.settles(2)).map(hasImage('dask:2'))).toEqual([true, true]);
    expect(joinedAtRetirement).toEqual([3, 3]);
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent(
    'a refused worker stays, is asked for again at a slow pace, and goes once it may',
    async () => {
      const { subject, scheduler, pods } = await holdingData(specOf(1));
      const times: number[] = [];
      scheduler.intercept = on(isRetirement, (_, serve) => {
        times.push(Date.now());
        return serve();
      });
      await subject.scale(0);
      await subject.reaches('RetirementRefused');
      await subject.hasEvent('Warning RetirementRefused');
      const { resourceVersion } = (await subject.read()).metadata;
      await eventually(() => expect(times.length).toBeGreaterThan(1));
      expect(times[1]! - times[0]!).toBeGreaterThan(2000);
      // On a stalled machine a look may time out, which does change the status.
      const isStill = (await subject.read()).metadata.resourceVersion === resourceVersion;
      if (!isStill) await subject.hasEvent('Warning SchedulerUnreachable');
      expect(await subject.retiring()).toEqual(namesOf(pods));

      scheduler.release();
      await subject.settles(0);
      expect(scheduler.lost).toEqual([]);
    },
  );

  test.concurrent('scaling back up cancels a retirement that has not happened', async () => {
    const { subject, scheduler, pods, keys } = await holdingData(specOf(2));
    await subject.scale(0);
    await subject.reaches('RetirementRefused');
    await subject.scale(2);
    expect(namesOf(await subject.settles(2))).toEqual(namesOf(pods));
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent('a retirement that goes through after it was cancelled gets a replacement', async () => {
    const { subject, scheduler, pods, keys, retirements } = await holdingData(specOf(2), { lingers: true });
    const copying = gate();
    scheduler.intercept = on(isRetirement, (_, serve) => copying.opened.then(serve));
    await subject.scale(1);
    await eventually(() => expect(retirements()).toHaveLength(1));
    await subject.scale(2);
    await subject.reaches('Running');
    copying.open();
    await eventually(async () => expect(namesOf(await subject.settles(2))).not.toEqual(namesOf(pods)));
    expect(scheduler.workers).toHaveLength(2);
    expect(scheduler.keys).toEqual(keys);
  });

  test.concurrent("a worker with data is removed by force only after the user's deadline", async () => {
    const { subject, scheduler, keys } = await holdingData(specOf(1, { forceRemovalAfterSeconds: 4 }));
    const start = Date.now();
    await subject.scale(0);
    await eventually(() => expect(scheduler.lost).toEqual(keys));
    expect(Date.now() - start).toBeGreaterThanOrEqual(4000);
    await subject.settles(0);
    await subject.hasEvent('Warning WorkersRemovedByForce');
  });

  test.concurrent(
    'a retirement that worked but answered with an error is seen through, and its lingering pod deleted',
    async () => {
      const { subject, scheduler, keys, removals } = await holdingData(specOf(2), { lingers: true });
      scheduler.intercept = on(isRemoval, (_, serve) => {
        serve();
        return daskError('TimeoutError()');
      });
      await subject.scale(1);
      await subject.settles(1);
      expect(removals()).toHaveLength(1);
      expect(scheduler.keys).toEqual(keys);
      expect(await subject.events()).not.toContain('Warning SchedulerError');
    },
  );

  test.concurrent('a hung scheduler keeps its workers, says so, and delays no other cluster', async () => {
    const [hung, other] = await Promise.all([holdingData(specOf(2)), holdingData(specOf(2))]);
    const waking = gate();
    hung.scheduler.intercept = (_, serve) => waking.opened.then(serve);
    await hung.subject.scale(1);
    await eventually(() => expect(hung.scheduler.requests).toHaveLength(1));
    await other.subject.scale(1);
    await other.subject.settles(1);

    const [pod] = await hung.subject.schedulers();
    expect((await hung.subject.reaches('SchedulerUnreachable')).message).toContain(
      `${pod?.status?.podIP}:8786`,
    );
    await hung.subject.hasEvent('Warning SchedulerUnreachable');
    expect(namesOf(await hung.subject.liveWorkers())).toEqual(namesOf(hung.pods));

    waking.open();
    await hung.subject.settles(1);
    expect(hung.scheduler.keys).toEqual(hung.keys);
  });

  test.concurrent(
    'with no scheduler alive, workers can be scaled down and fixed, and the cluster deleted',
    async () => {
      const subject = await Subject.inNewNamespace(cluster);
      cluster.nodes.keepPending(subject.isScheduler);
      await subject.create(specOf(3));
      await subject.reaches('ImagePullBackOff');
      await subject.reaches('Running', 'WorkersReady');
      await subject.edit({ workers: { replicas: 1, template: templateOf('worker', { image: 'dask:2' }) } });
      await eventually(async () => expect((await subject.workers()).map(hasImage('dask:2'))).toEqual([true]));
      await cluster.client.delete(CharmClusters, subject.key);
      await eventually(async () => expect(await subject.workers()).toEqual([]));
    },
  );

  test.concurrent("a pod that only has the scheduler's labels is never called", async () => {
    const subject = await Subject.inNewNamespace(cluster);
    cluster.nodes.keepPending((pod) => subject.isScheduler(pod) && pod.metadata.name !== 'lookalike');
    await subject.create(specOf(2));
    await subject.reaches('Running', 'WorkersReady');
    const { labels, containers } = await eventually(async () => {
      const { metadata, spec } = (await subject.deployment()).spec!.template;
      return { labels: metadata?.labels, containers: spec?.containers };
    });
    const { namespace } = subject.key;
    await cluster.client.create(Pods, buildPod({ namespace, name: 'lookalike', labels }, { containers }));
    await cluster.kubectl(['-n', namespace, 'wait', '--for=condition=Ready', 'pod/lookalike']);

    await subject.scale(1);
    await subject.reaches('SchedulerNotOwned', 'WorkersReady');
    expect(await subject.liveWorkers()).toHaveLength(2);
    expect(dask.schedulerOf(subject.key).requests).toEqual([]);
  });
});

describe('when the manager stops during a retirement', () => {
  test.each([
    ['SIGKILL', 'before'],
    ['SIGTERM', 'after'],
  ] as const)(
    'by %s, %s the scheduler acts, the next one finishes the same retirement',
    async (signal, when) => {
      const { subject, scheduler, pods, keys, removals } = await holdingData(specOf(3), { lingers: true });
      scheduler.intercept = on(isRemoval, (_, serve) => {
        if (when === 'after') serve();
        return never;
      });
      await subject.scale(2);
      await eventually(() => expect(removals()).toHaveLength(1));
      const [chosen] = await subject.retiring();
      manager.signal(signal);
      expect((await manager.exited).code).toBe(signal === 'SIGTERM' ? 0 : null);

      scheduler.intercept = undefined;
      await manager.restart();
      expect(namesOf(await subject.settles(2))).toEqual(namesOf(pods).filter((name) => name !== chosen));
      expect(scheduler.keys).toEqual(keys);
    },
  );
});

test('a retirement that never ends takes up no reconcile, even if there is only one', async () => {
  await manager.stop();
  manager = await cluster.startManager({ args: ['--max-concurrent-reconciles=1'] });
  const [hung, other] = await Promise.all([holdingData(specOf(2)), holdingData(specOf(2))]);
  hung.scheduler.intercept = on(isRetirement, () => never);
  await hung.subject.scale(1);
  await eventually(() => expect(hung.retirements()).toHaveLength(1));

  await other.subject.scale(1);
  await other.subject.settles(1);
  await hung.subject.reaches('Retiring');
  expect(hung.retirements()).toHaveLength(1);
});
