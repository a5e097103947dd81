import {
  eventually,
  expectNoWritesAtRest,
  findCondition,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { Autoscalers, OfficialClusters } from '../src/apis/official/kinds.ts';
import { uidsOf } from './support/fixture.ts';
import { Site } from './support/official.ts';
import { countOf } from './support/requests.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

describe('autoscalers and the idle timeout', () => {
  test.concurrent(
    'each group follows the target from zero and back, less the workers of fixed groups',
    async () => {
      const site = await Site.running(cluster, 0);
      const scheduler = dask.schedulerOf(site.key);
      await site.addGroup('fixed', 1);
      await site.addGroup('spill', 0);
      const fixed = await site.settles(1, 'fixed');
      await site.adapt({ minimum: null, maximum: 2, cooldownSeconds: 0 });
      await site.adapt(
        { workerGroup: 'calc-spill', minimum: null, maximum: null, cooldownSeconds: 0 },
        'spill',
      );
      scheduler.target = 4;
      await site.settles(2);
      await site.settles(1, 'spill');
      await site.hasEvent(await site.group(), 'Normal Adapted');
      const keys = scheduler.scatter();

      scheduler.target = 0;
      await site.settles(0);
      await site.settles(0, 'spill');
      expect(uidsOf(await site.workers('fixed'))).toEqual(uidsOf(fixed));
      expect(scheduler.keys).toEqual(keys);
      expect((await site.read()).metadata.generation).toBe(1);
      await site.scale(0);
      await cluster.client.delete(Autoscalers, site.at('spill'));
    },
  );

  test.concurrent('a fall waits for the cooldown, and of two autoscalers the older counts', async () => {
    const site = await Site.running(cluster, 2);
    const scheduler = dask.schedulerOf(site.key);
    await site.adapt({ maximum: 5, cooldownSeconds: 3600 });
    await site.adapt({ minimum: 1, maximum: 1, cooldownSeconds: 0 }, 'later');
    await site.adapt({ workerGroup: 'nowhere' }, 'lost');
    expect((await site.reaches(Autoscalers, 'later', 'Superseded')).message).toContain('DaskAutoscaler calc');
    await site.reaches(Autoscalers, 'lost', 'GroupNotFound');
    await expect(site.adapt({ minimum: 2, maximum: 1 }, 'bad')).rejects.toThrow(
      'minimum must not exceed maximum',
    );
    await eventually(() => expect(countOf(scheduler, 'adaptive_target')).toBeGreaterThan(2));
    expect((await site.group()).spec?.worker.replicas).toBe(2);

    await cluster.client.delete(Autoscalers, site.key);
    await site.settles(1);
    await site.reaches(Autoscalers, 'later', 'Running');
    await cluster.client.delete(Autoscalers, site.at('later'));
  });

  test.concurrent('a busy cluster stays, and one that has been idle for its timeout is deleted', async () => {
    const site = await Site.running(cluster, 1, { idleTimeout: 60 });
    const scheduler = dask.schedulerOf(site.key);
    await eventually(() => expect(countOf(scheduler, 'check_idle')).toBeGreaterThan(1));
    const stored = await site.read();
    expect(stored.spec?.idleTimeout).toBe(60);
    expect(findCondition(stored, 'Ready')?.status).toBe('True');
    scheduler.idleSince = Date.now() / 1000 - 120;
    await site.isGone(OfficialClusters, 'calc');
    await site.hasEvent(stored, 'Normal IdleTimeout');
  });
});

test('nothing is written at rest, with or without an autoscaler and an idle timeout', async () => {
  const site = await Site.running(cluster, 1, { idleTimeout: 3600 });
  await site.adapt({ minimum: 1, maximum: 3 });
  await site.reaches(Autoscalers, 'calc', 'Running');
  await expectNoWritesAtRest(cluster, manager);
});

test("a stale cache does not let a deleted autoscaler undo the client's scale()", async () => {
  const site = await Site.running(cluster, 1);
  const scheduler = dask.schedulerOf(site.key);
  const proxy = await cluster.startProxy();
  await manager.stop();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  await site.adapt({ minimum: 1, maximum: 1 });
  await site.reaches(Autoscalers, 'calc', 'Running');

  const path = `/namespaces/${site.namespace}/daskautoscalers/calc`;
  // A manager that has yet to see its own write would only wait.
  await manager.idle();
  const release = proxy.holdWatches({ path: 'daskautoscalers' });
  await site.scale(3);
  await eventually(() => expect(proxy.requestsMatching({ method: 'GET', path }).length).toBeGreaterThan(1));
  await site.settles(3);
  release();

  // And when scale() comes between that check and the write.
  await site.adapt({ minimum: 3, maximum: 9 });
  await site.reaches(Autoscalers, 'calc', 'Running');
  const write = {
    method: 'PATCH',
    path: `/namespaces/${site.namespace}/daskworkergroups/calc-default/scale`,
  };
  const held = proxy.hang(write);
  scheduler.target = 9;
  await eventually(() => expect(proxy.requestsMatching(write)).toHaveLength(1));
  await site.scale(2);
  held.remove();
  await eventually(() => expect(proxy.requestsMatching(write).map(({ code }) => code)).toEqual([409]));
  await site.settles(2);
});

test('an idle cluster whose deletion is refused says so, and its status goes on', async () => {
  const proxy = await cluster.startProxy();
  await manager.stop();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  const site = await Site.running(cluster, 1, { idleTimeout: 60 });
  const fault = proxy.respond({ method: 'DELETE', path: 'daskclusters' }, { code: 403 });
  dask.schedulerOf(site.key).idleSince = Date.now() / 1000 - 120;
  await site.hasEvent(await site.read(), 'Warning Forbidden');
  await site.scale(2);
  await site.settles(2);
  fault.remove();
  await site.isGone(OfficialClusters, 'calc');
});
