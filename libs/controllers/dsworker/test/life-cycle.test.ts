import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { type Pod, Pods } from '@tutti/kube';
import {
  buildPod,
  eventually,
  expectNoWritesAtRest,
  findCondition,
  gaugePage,
  type Manager,
  repositoryPath,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { DSWorkers } from '../src/api/kinds.ts';
import { DATASOURCE, PASSWORD } from './fixtures.ts';
import { imageOf, namesOf, Site } from './support.ts';

const actuators = new SimulatedWorkers();
let cluster: TestCluster;
let manager: Manager;
let site: Site;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dsworker'], workloads: [actuators] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  site = await Site.open(cluster);
});

describe('manifests', () => {
  test('defect 19: the example converges, with its password left in the Secret', async () => {
    await site.kubectl('apply', '--validate=strict', '-f', repositoryPath('deploy/examples/dsworker.yaml'));
    await site.kubectl('wait', '--for=condition=Ready', '--timeout=60s', 'dsworker/etl');
    const pods = await site.pods();
    expect(pods).toHaveLength(2);
    expect(pods[0].spec.containers[0].env).toContainEqual({
      name: 'SPRING_DATASOURCE_PASSWORD',
      valueFrom: { secretKeyRef: { name: 'dolphinscheduler-database', key: 'password' } },
    });
    expect((await cluster.audit.requests()).filter(({ resource }) => resource === 'secrets')).toEqual([]);
  });

  test('an owner is read before a pod is replaced, but not right after its finalizer was written', async () => {
    const since = await cluster.audit.mark();
    const reads = async () =>
      (await cluster.audit.requests({ since })).filter(
        ({ verb, resource, namespace }) =>
          verb === 'get' && resource.startsWith('dsworkers') && namespace === site.namespace,
      );
    await site.create('w', { replicas: 1 });
    const [pod] = await eventually(async () => {
      const pods = await site.pods();
      expect(pods).toHaveLength(1);
      return pods;
    });
    expect(await reads()).toEqual([]);
    await cluster.client.delete(Pods, pod.metadata);
    await eventually(async () => expect(await reads()).not.toEqual([]));
  });

  test('a spec needs exactly one password, and 0 to 10000 replicas', async () => {
    const both = { ...DATASOURCE, password_secret_ref: { name: 'a', key: 'b' } };
    const neither = { ...DATASOURCE, password: undefined };
    await expect(site.create('w', { datasource: both })).rejects.toThrow('exactly one of password');
    await expect(site.create('w', { datasource: neither })).rejects.toThrow('exactly one of password');
    await expect(site.create('w', { replicas: -1 })).rejects.toThrow('spec.replicas');
    await expect(site.create('w', { replicas: 10_001 })).rejects.toThrow('spec.replicas');
  });

  test.each([
    [{ maxSurge: 0 }, 'cannot both be 0'],
    [{ maxSurge: '0%', maxUnavailable: '0%' }, 'cannot both be 0'],
    [{ maxSurge: -1 }, 'must be a number of pods'],
    [{ maxUnavailable: '101%' }, 'must be a number of pods'],
    [{ maxUnavailable: 'one' }, 'must be a number of pods'],
  ])('the rollout %j is refused', async (rollout, cause) => {
    await expect(site.create('w', { rollout })).rejects.toThrow(cause);
  });

  test('defects 5 and 6: annotations, labels and the other settings reach the pods', async () => {
    const settings = {
      securityContext: { fsGroup: 7 },
      initContainers: [{ name: 'plugins', image: 'tools' }],
      imagePullSecrets: [{ name: 'registry' }],
      terminationGracePeriodSeconds: 5,
    };
    const pod = { annotations: { note: 'x' }, labels: { team: 'a' }, ...settings };
    await site.start('w', { pod });
    expect(await site.pods()).toMatchObject([
      {
        metadata: { annotations: pod.annotations, labels: pod.labels },
        spec: settings,
      },
    ]);
  });

  test.each(['with.dots', 'long.'.repeat(50) + 'end'])(
    'an awkward name still gets pods (%#)',
    async (name) => {
      const worker = await site.start(name);
      const selected = await cluster.client.list(Pods, {
        ...site.key(''),
        labelSelector: worker.status?.selector,
      });
      expect(selected).toHaveLength(1);
      expect(selected[0].spec.hostname).toBe(selected[0].metadata.name);
    },
  );
});

describe('scaling', () => {
  test('defects 3 and 15: kubectl scale drives it past seven and to zero, and the status follows', async () => {
    const worker = await site.start('w');
    const start = cluster.nodes.keepUnready(site.has);
    await site.kubectl('scale', 'dsworker/w', '--replicas=9');
    await eventually(async () => {
      const { status } = await site.reaches('w', 'WorkersNotReady');
      expect(status).toMatchObject({ phase: 'Running', replicas: 9, members: { ready: [] } });
    });
    start();
    expect((await site.reaches('w')).status).toMatchObject({
      phase: 'Finished',
      observedGeneration: 2,
      members: { ready: namesOf(await site.pods()), unready: [] },
    });
    expect((await cluster.client.getScale(DSWorkers, worker.metadata)).status).toEqual({
      replicas: 9,
      selector: 'app=ds-worker,tutti.operator/dsworker=w',
    });

    await site.kubectl('scale', 'dsworker/w', '--replicas=0');
    expect((await site.reaches('w')).status).toMatchObject({ phase: 'Finished', replicas: 0 });
    expect(await site.pods()).toEqual([]);
  });

  test("defect 1: two in a namespace keep apart, and leave a stranger's pod alone", async () => {
    const stranger = await cluster.client.create(
      Pods,
      buildPod({ ...site.key('a-podzzzzzz'), labels: { app: 'ds-worker' } }),
    );
    const [a, b] = await Promise.all([
      site.start('a', { replicas: 2 }),
      site.start('b', { version: '3.1.9' }),
    ]);
    expect(await site.pods(a)).toHaveLength(2);
    const others = namesOf([stranger, ...(await site.pods(b))]);
    await site.edit('a', { replicas: 0 });
    await site.reaches('a');
    expect(namesOf(await site.pods())).toEqual(others);
    expect((await cluster.client.get(Pods, stranger.metadata)).metadata.labels).toEqual({ app: 'ds-worker' });
  });

  test('defect 2: an evicted pod and a deleted one are replaced while another is unready', async () => {
    const worker = await site.start('w', { replicas: 3 });
    const [unready, evicted, deleted] = await site.pods();
    await cluster.nodes.setReady(unready, false);
    await cluster.nodes.evict(evicted);
    await cluster.client.delete(Pods, deleted.metadata);
    await site.gone(Pods, evicted.metadata.name);
    await eventually(async () => {
      const { status } = await site.reaches('w', 'WorkersNotReady');
      expect(status).toMatchObject({ readyReplicas: 2, members: { unready: [unready.metadata.name] } });
    });
    expect(await site.event(worker, 'Warning', 'PodDied')).toContain('Evicted');
  });

  test('pods that keep failing are replaced ever later, also after a restart, until an edit', async () => {
    await site.create('w');
    const evictNext = async (last?: Pod): Promise<Pod> => {
      const pod = await eventually(async () => {
        const [next] = await site.pods();
        expect(next.metadata.name).not.toBe(last?.metadata.name);
        return next;
      });
      await cluster.nodes.evict(
        await eventually(async () => isBound(await cluster.client.get(Pods, pod.metadata))),
      );
      return pod;
    };
    const isBound = (pod: Pod): Pod => {
      expect(pod.status?.phase).toBe('Running');
      return pod;
    };
    const second = await evictNext(await evictNext());
    const waiting = findCondition(await site.reaches('w', 'ReplacementBackOff'), 'Ready');
    const nextTry = /after 2 early failures.* at (\S+Z).*Evicted/.exec(waiting.message)?.[1];
    expect(Date.parse(nextTry) - Date.parse(second.metadata.creationTimestamp)).toBe(20_000);

    // Far enough into the backoff that no wait ends during the test.
    const annotations = { 'tutti.operator/early-failures': '7' };
    await cluster.client.patch(Pods, second.metadata, { metadata: { annotations } });
    const saysSo = () =>
      eventually(async () =>
        expect(findCondition(await site.reaches('w', 'ReplacementBackOff'), 'Ready').message).toContain(
          'after 8',
        ),
      );
    await saysSo();
    await manager.restart();
    await site.edit('w', { replicas: 2 });
    await saysSo();
    expect(await site.pods()).toMatchObject(Array(2).fill({ metadata: { annotations } }));
    expect(namesOf(await site.pods())).toContain(second.metadata.name);

    await site.edit('w', { version: '3.2.1' });
    await site.gone(Pods, second.metadata.name);
    const edited = await eventually(async () => {
      const pod = (await site.pods()).find((each) => imageOf(each).endsWith('3.2.1'));
      expect(pod).toBeDefined();
      return pod;
    });
    expect(edited.metadata.annotations).toBeUndefined();
    await cluster.client.delete(DSWorkers, site.key('w'));
    await site.gone(DSWorkers, 'w');
  });

  test('with no wait, scaling down takes the unready, then the idlest, and a silent worker last', async () => {
    await site.start('w', { replicas: 5, drainTimeoutSeconds: 0 });
    const [idle, silent, unready, busy, queued] = namesOf(await site.pods());
    actuators.pages
      .set(idle, gaugePage(0))
      .set(busy, 'ds_task_running 2.0')
      .set(queued, gaugePage(1, 4))
      .set(silent, null);
    await cluster.nodes.setReady(site.key(unready), false);
    await site.reaches('w', 'WorkersNotReady');
    const scaleTo = async (replicas: number): Promise<string[]> => {
      actuators.calls.length = 0;
      await site.edit('w', { replicas });
      await site.reaches('w');
      return namesOf(await site.pods());
    };

    expect(await scaleTo(4)).toEqual([idle, silent, busy, queued]);
    expect(actuators.calls).toEqual([]);
    expect(await scaleTo(2)).toEqual([silent, queued]);
    expect(await scaleTo(0)).toEqual([]);
    expect(actuators.calls).toEqual([]);
  });
});

describe('upgrades', () => {
  test('defect 8: a new pod is ready before an old one goes, and the idlest goes first', async () => {
    await site.start('w', { replicas: 2, drainTimeoutSeconds: 0 });
    const [busy, idle] = namesOf(await site.pods());
    actuators.pages.set(busy, gaugePage(3)).set(idle, gaugePage(0));
    const isNew = (pod: Pod): boolean => site.has(pod) && imageOf(pod)?.endsWith(':3.3.0') === true;
    const start = cluster.nodes.keepUnready(isNew);
    const since = await cluster.audit.mark();
    await site.edit('w', { version: '3.3.0' });
    await eventually(async () => {
      const { status } = await site.reaches('w', 'Upgrading');
      expect(status).toMatchObject({ phase: 'Running', replicas: 3, members: { ready: [busy, idle] } });
    });
    await manager.idle();
    expect(await site.pods()).toHaveLength(3);

    start();
    await site.reaches('w');
    const steps = (await cluster.audit.writes({ since }))
      .filter(({ resource, namespace }) => resource === 'pods' && namespace === site.namespace)
      .map(({ verb, name }) => (verb === 'delete' ? name : verb));
    expect(steps).toEqual(['create', idle, 'create', busy]);
    expect((await site.pods()).map(isNew)).toEqual([true, true]);
  });

  test('defect 7: an edit to the repository, ZooKeeper, the password or the pod replaces the pods', async () => {
    await site.start('w');
    const edits = [
      { repository: 'mirror/worker' },
      { zookeeper_connect: 'zk:2181' },
      { datasource: { password: `${PASSWORD}-2` } },
      { pod: { envs: [{ name: 'TZ', value: 'UTC' }] } },
    ];
    for (const edit of edits) {
      const before = namesOf(await site.pods());
      await site.edit('w', edit);
      await site.reaches('w');
      expect(namesOf(await site.pods())).toEqual([expect.not.stringContaining(before[0])]);
    }
  });

  test('an equal spec, written another way, replaces no pod', async () => {
    await site.start('w', { pod: { resources: { limits: { cpu: '1000m' } } } });
    const before = namesOf(await site.pods());
    await site.edit('w', { pod: { resources: { limits: { cpu: 1 } }, tolerations: [] } });
    await site.reaches('w');
    expect(namesOf(await site.pods())).toEqual(before);
  });

  test('maxSurge and maxUnavailable set how many go and come at once', async () => {
    await site.start('w', { replicas: 4, rollout: { maxSurge: '50%', maxUnavailable: 1 } });
    const start = cluster.nodes.keepUnready(
      (pod) => site.has(pod) && imageOf(pod)?.endsWith(':3.3.0') === true,
    );
    await site.edit('w', { version: '3.3.0' });
    await eventually(async () => {
      const worker = await site.reaches('w', 'Upgrading');
      expect(worker.status).toMatchObject({ replicas: 6, readyReplicas: 3, updatedReplicas: 3 });
      expect(findCondition(worker, 'Available')?.status).toBe('True');
    });
    await manager.idle();
    expect(await site.pods()).toHaveLength(6);
    start();
    expect((await site.reaches('w')).status).toMatchObject({ replicas: 4, updatedReplicas: 4 });
  });

  test('a bad image stalls with its cause while the old pods serve, and reverting recovers', async () => {
    const worker = await site.start('w', { replicas: 2 });
    const old = namesOf(await site.pods());
    cluster.nodes.keepPending((pod) => site.has(pod) && imageOf(pod)?.endsWith(':typo') === true);
    await site.edit('w', { version: 'typo' });
    const stalled = await site.reaches('w', 'ImagePullBackOff');
    expect(stalled.status).toMatchObject({ phase: 'Running', replicas: 3, members: { ready: old } });
    expect(findCondition(stalled, 'Available')?.status).toBe('True');
    expect(await site.event(worker, 'Warning', 'ImagePullBackOff')).toContain('worker:typo');
    await expectNoWritesAtRest(cluster, manager);

    await site.edit('w', { version: '3.2.2' });
    await site.reaches('w');
    expect(namesOf(await site.pods())).toEqual(old);
  });
});

test('defect 16: pausing works from the start, shows in its column, and ends', async () => {
  const worker = await site.create('w', { paused: true });
  expect((await site.reaches('w', 'Paused')).status).toMatchObject({ controlPaused: true, replicas: 0 });
  expect(await site.kubectl('get', 'dsworkers')).toMatch(/CONTROLPAUSED.*\n.* 3\.2\.2 +true /);
  await site.event(worker, 'Normal', 'Paused');
  expect(await site.pods()).toEqual([]);

  await site.edit('w', { paused: false });
  expect((await site.reaches('w')).status?.controlPaused).toBe(false);
  await site.event(worker, 'Normal', 'Resumed');
  const running = namesOf(await site.pods());

  await site.edit('w', { paused: true, replicas: 2, version: '3.3.0' });
  await site.reaches('w', 'Paused');
  await manager.idle();
  expect(namesOf(await site.pods())).toEqual(running);

  await cluster.client.delete(DSWorkers, worker.metadata);
  await site.gone(DSWorkers, 'w');
  expect(await site.pods()).toEqual([]);
});

test("a pod's label is put back five times, then reported, and put back again after an edit", async () => {
  const worker = await site.start('w');
  const [{ metadata }] = await site.pods();
  const key = 'tutti.operator/dsworker';
  const remove = () => cluster.client.patch(Pods, metadata, { metadata: { labels: { [key]: null } } });
  const label = async () => (await cluster.client.get(Pods, metadata)).metadata.labels?.[key];
  for (let round = 0; round < 5; round++) {
    await remove();
    await eventually(async () => expect(await label()).toBe('w'));
  }
  await remove();
  expect(await site.event(worker, 'Warning', 'FieldConflict')).toContain(`${metadata.name} (${key})`);
  expect(await label()).toBeUndefined();

  await site.edit('w', { drainTimeoutSeconds: 1 });
  expect(findCondition(await site.reaches('w'), 'FieldConflict')?.status).toBe('False');
  expect(await label()).toBe('w');
});

test('with all of the above in the cluster, nothing is written at rest', async () => {
  await site.start('w');
  await expectNoWritesAtRest(cluster, manager);
});
