import { PersistentVolumeClaims, type Pod, Pods, ServiceAccounts, Services, StatefulSets } from '@tutti/kube';
import { isPodFinished } from '@tutti/runtime';
import {
  collectorCatchesUp,
  type DaskWorkerBehaviour,
  eventually,
  expectNoWritesAtRest,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DominoClusters } from '../src/apis/domino/kind.ts';
import { CLAIM, layOutUpstream, SKIP } from './support/domino-upstream.ts';
import { dominoSpec, DominoSubject } from './support/domino.ts';
import { gate, namesOf, uidsOf } from './support/fixture.ts';
import { addressesIn, isRemoval, isRetirement, never, on } from './support/requests.ts';
import { placePodsWithClaims } from './support/volumes.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  placePodsWithClaims(cluster);
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

/** A Ready cluster in which every worker holds a result of its own. */
async function holdingData(
  replicas: number,
  more: Parameters<typeof dominoSpec>[1] = {},
  behaviour: DaskWorkerBehaviour = {},
) {
  const subject = await DominoSubject.inNewNamespace(cluster);
  dask.setBehaviour(subject.key, behaviour);
  await subject.create(dominoSpec(replicas, more));
  const pods = await subject.settles(replicas);
  const scheduler = dask.schedulerOf(subject.key);
  const keys = scheduler.scatter();
  expect(keys).toHaveLength(replicas);
  const expectNothingLost = (): void => expect([scheduler.lost, scheduler.keys]).toEqual([[], keys]);
  return { subject, scheduler, pods, expectNothingLost };
}

const rolled = (edition: string) => ({ worker: { annotations: { 'tutti.operator/restart': edition } } });
const editionsOf = (pods: Pod[]) =>
  pods.map(({ metadata }) => metadata.annotations?.['tutti.operator/restart']);

describe('with one manager', () => {
  test.concurrent('results outlive a scale-down from 3 to 1 and a rollout', async () => {
    const { subject, pods, expectNothingLost } = await holdingData(3);
    const schedulers = uidsOf(await subject.pods('scheduler'));
    await subject.scale(1);
    expect(uidsOf(await subject.settles(1))).toEqual([pods[0]!.metadata.uid]);
    expectNothingLost();

    await subject.edit(rolled('2'));
    expect(editionsOf(await subject.settles(1))).toEqual(['2']);
    expectNothingLost();
    expect(uidsOf(await subject.pods('scheduler'))).toEqual(schedulers);
    // A stalled machine makes any scheduler miss its deadline.
    const warnings = (await subject.events()).filter((event) =>
      /^Warning (?!SchedulerUnreachable)/.test(event),
    );
    expect(warnings).toEqual([]);
  });

  test.concurrent('a rollout keeps as many workers on the scheduler as were asked for', async () => {
    const { subject, scheduler, expectNothingLost } = await holdingData(3);
    const left: number[] = [];
    scheduler.intercept = (request, serve) => {
      const answer = serve();
      if (isRemoval(request)) left.push(scheduler.workers.length);
      return answer;
    };
    await subject.edit(rolled('2'));
    expect(editionsOf(await subject.settles(3))).toEqual(['2', '2', '2']);
    expect(new Set(left)).toEqual(new Set([3]));
    expectNothingLost();
  });

  test.concurrent('a retired worker that has rejoined is retired again before the set shrinks', async () => {
    const { subject, scheduler, pods } = await holdingData(2);
    const last = pods[1]!.metadata.name;
    const rejoin = async (): Promise<void> => {
      await eventually(() => expect(scheduler.workers.map(({ pod }) => pod)).toContain(last));
      scheduler.workers.find(({ pod }) => pod === last)!.keys.push('after the restart');
    };
    let retirements = 0;
    let rejoined: Promise<void> | undefined;
    // The manager hears nothing more until the worker is back.
    scheduler.intercept = async (request, serve) => {
      await rejoined;
      const answer = serve();
      if (isRemoval(request) && ++retirements === 1) rejoined = rejoin();
      return answer;
    };
    await subject.scale(1);
    await subject.settles(1);
    expect(retirements).toBeGreaterThan(1);
    expect(scheduler.keys).toContain('after the restart');
    expect(scheduler.lost).toEqual([]);
  });

  test.concurrent('scaling to 0 leaves the results on the first worker until they are released', async () => {
    const { subject, scheduler, pods, expectNothingLost } = await holdingData(3);
    const [first] = scheduler.workers.filter(({ pod }) => pod === pods[0]!.metadata.name);
    // A retired worker restarts, so any pod that is left could inherit the results and take them along.
    const seen = new Set<string>();
    scheduler.intercept = async (request, serve) => {
      if (isRetirement(request) && addressesIn(request).includes(first!.address))
        for (const pod of await subject.pods('worker')) if (!isPodFinished(pod)) seen.add(pod.metadata.name);
      return serve();
    };
    await subject.scale(0);
    await subject.reaches('RetirementRefused');
    await eventually(async () =>
      expect(uidsOf(await subject.pods('worker'))).toEqual([pods[0]!.metadata.uid]),
    );
    expect([...seen]).toEqual([first!.pod]);
    expectNothingLost();
    scheduler.release();
    await subject.settles(0);
  });

  test.concurrent('a template whose workers never start costs no old worker, and can be mended', async () => {
    const { subject, pods, expectNothingLost } = await holdingData(2);
    await subject.edit({ worker: { nodeSelector: { disk: 'none' } } });
    await subject.reaches('Unschedulable');
    expect(uidsOf(await subject.pods('worker'))).toEqual(expect.arrayContaining(uidsOf(pods)));
    await subject.edit({ worker: { nodeSelector: null } });
    expect(uidsOf(await subject.settles(2))).toEqual(uidsOf(pods));
    expectNothingLost();
  });

  test.concurrent('an edit replaces the scheduler, even one that never started, and no worker', async () => {
    const { subject, scheduler, pods } = await holdingData(1);
    scheduler.release();
    await subject.edit({ scheduler: { nodeSelector: { disk: 'none' } } });
    await subject.reaches('Unschedulable');
    await subject.hasEvent('Normal ReplacingScheduler');
    const { status } = await subject.read();
    expect([status?.clusterStatus, status?.startTime]).toEqual(['Starting', undefined]);
    await subject.edit({ scheduler: { nodeSelector: null } });
    expect(uidsOf(await subject.settles(1))).toEqual(uidsOf(pods));
  });

  test.concurrent('a dead worker is replaced', async () => {
    const { subject, pods } = await holdingData(1);
    await cluster.nodes.evict(pods[0]!);
    await eventually(async () => expect(uidsOf(await subject.settles(1))).not.toEqual(uidsOf(pods)));
  });

  test.concurrent('an adaptive cluster is scaled to its minimum', async () => {
    const subject = await DominoSubject.inNewNamespace(cluster);
    await subject.create(dominoSpec(0, { worker: { adaptive: { minimum: 2, maximum: 4 } } }));
    await subject.settles(2);
    expect((await subject.read()).spec?.worker.replicas).toBe(2);
  });

  test.concurrent(
    'claims stay on scale-down, cannot be edited in place, and go with the cluster',
    async () => {
      const { subject, expectNothingLost } = await holdingData(3, {
        worker: { volumeClaimTemplates: [CLAIM] },
      });
      const claims = [0, 1, 2].map((ordinal) => `scratch-calc-dask-worker-${ordinal}`);
      await subject.edit({ worker: { replicas: 2, volumeClaimTemplates: [{ ...CLAIM, name: 'other' }] } });
      await subject.reaches('ImmutableClaimTemplates');
      await eventually(async () => expect(await subject.pods('worker')).toHaveLength(2));
      await subject.edit({ worker: { volumeClaimTemplates: [CLAIM] } });
      await subject.settles(2);
      expect(await subject.names(PersistentVolumeClaims)).toEqual(claims);
      expectNothingLost();

      await cluster.client.delete(DominoClusters, subject.key);
      await expectClaimsDeleted(subject);
    },
  );

  test.concurrent('a set that is made again takes in all its pods, and retires the surplus', async () => {
    const { subject, expectNothingLost } = await holdingData(3);
    await subject.annotate({ [SKIP]: 'true' });
    await subject.hasEvent('Normal Paused');
    await collectorCatchesUp(cluster, subject.key.namespace);
    await cluster.client.delete(StatefulSets, subject.childKey('worker'), { propagationPolicy: 'Orphan' });
    await eventually(async () => expect(await subject.names(StatefulSets)).toEqual(['calc-dask-scheduler']));
    await subject.scale(1);
    await subject.annotate({ [SKIP]: null });
    await subject.settles(1);
    expectNothingLost();
  });

  test.concurrent(
    'takeover restarts no pod, keeps the results in a scale-down, and rolls on an edit',
    async () => {
      const subject = await DominoSubject.inNewNamespace(cluster);
      await layOutUpstream(cluster, subject, 3);
      const scheduler = dask.schedulerOf(subject.key);
      const [pods, before] = [await subject.pods(), await subject.set('worker')];
      const services = await cluster.client.list(Services, subject.key);
      scheduler.workers.find(({ pod }) => pod === 'calc-dask-worker-1')!.keys.push('result');

      await subject.annotate({ [SKIP]: null });
      await eventually(async () =>
        expect((await subject.set('worker')).spec?.template.spec?.containers[0]?.lifecycle).toHaveProperty(
          'preStop',
        ),
      );
      await subject.settles(3);
      const [{ metadata, status }, { spec }] = [await subject.read(), await subject.set('worker')];
      expect(metadata.finalizers).toBeUndefined();
      expect(status).toMatchObject({ clusterStatus: 'Running', startTime: '2021-08-01T00:00:00Z' });
      expect(spec?.selector).toEqual(before.spec?.selector);
      expect(spec?.updateStrategy).toEqual({ type: 'OnDelete' });
      expect(uidsOf(await subject.pods())).toEqual(uidsOf(pods));
      expect(uidsOf(await cluster.client.list(Services, subject.key))).toEqual(uidsOf(services));

      await subject.scale(1);
      expect(namesOf(await subject.settles(1))).toEqual(['calc-dask-worker-0']);
      expect([scheduler.keys, scheduler.lost]).toEqual([['result'], []]);

      await subject.edit(rolled('2'));
      expect(editionsOf(await subject.settles(1))).toEqual(['2']);
      expect(uidsOf(await subject.pods('scheduler'))).toEqual([pods[0]!.metadata.uid]);
      expect([scheduler.keys, scheduler.lost]).toEqual([['result'], []]);

      await cluster.client.delete(DominoClusters, subject.key);
      await expectClaimsDeleted(subject);
    },
    180_000,
  );

  test.concurrent(
    'a deletion that the upstream operator never finished completes, claims included',
    async () => {
      const subject = await DominoSubject.inNewNamespace(cluster);
      await layOutUpstream(cluster, subject, 2);
      expect(await subject.names(PersistentVolumeClaims)).toHaveLength(2);
      await cluster.client.delete(DominoClusters, subject.key);
      await subject.annotate({ [SKIP]: null });
      await expectClaimsDeleted(subject);
      expect(await cluster.client.find(DominoClusters, subject.key)).toBeUndefined();
      for (const kind of [Pods, StatefulSets, Services, ServiceAccounts])
        await eventually(async () => expect(await subject.names(kind)).toEqual([]));
    },
  );
});

test.each(['before', 'after'])(
  'a manager killed %s the scheduler has removed the worker resumes, in a scale-down and in a rollout',
  async (moment) => {
    const { subject, scheduler, expectNothingLost } = await holdingData(3);
    for (const change of [{ worker: { replicas: 1 } }, rolled('2')]) {
      const asked = gate();
      scheduler.intercept = on(isRemoval, (_, serve) => {
        if (moment === 'after') serve();
        asked.open();
        return never;
      });
      await subject.edit(change);
      await asked.opened;
      await manager.kill();
      scheduler.intercept = undefined;
      manager = await cluster.startManager();
      await subject.settles(1);
      expectNothingLost();
    }
    expect(editionsOf(await subject.pods('worker'))).toEqual(['2']);
  },
);

test('nothing is written at rest, to adopted clusters either', async () => {
  const subject = await DominoSubject.inNewNamespace(cluster);
  await layOutUpstream(cluster, subject, 1);
  await subject.annotate({ [SKIP]: null });
  await subject.settles(1);
  await expectNoWritesAtRest(cluster, manager);
});

/** The test cluster runs no controller that would lift a claim's protection once it is deleted. */
async function expectClaimsDeleted({ key }: DominoSubject): Promise<void> {
  await eventually(async () => {
    const claims = await cluster.client.list(PersistentVolumeClaims, { namespace: key.namespace });
    expect(claims.filter(({ metadata }) => !metadata.deletionTimestamp)).toEqual([]);
  });
}
