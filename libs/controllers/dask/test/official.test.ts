import { Deployments, type Pod, Pods, Services } from '@tutti/kube';
import { controllerOf, controllerReference, isPodLive } from '@tutti/runtime';
import {
  collectorCatchesUp,
  eventually,
  expectNoWritesAtRest,
  type Manager,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
  type Workload,
} from '@tutti/testing';
import { Autoscalers, OfficialClusters, WorkerGroups } from '../src/apis/official/kinds.ts';
import { hasImage, namesOf, uidsOf } from './support/fixture.ts';
import { podOf, Site, type Spec, specOf } from './support/official.ts';

const dask = new SimulatedDask();
/** An image whose entry point does not find the command. */
const withoutScripts: Workload = {
  matches: hasImage('dask:without-scripts'),
  start: (_pod, handle) => {
    handle.setReady(false);
    handle.exit(127);
    return () => undefined;
  },
};
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [withoutScripts, dask] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const envOf = (pod: Pod | undefined) => pod?.spec.containers[0]?.env ?? [];

describe('clusters and groups', () => {
  test.concurrent(
    'a cluster as the Python client makes it is Running before any pod is, and closes at once',
    async () => {
      const site = await Site.inNewNamespace(cluster);
      const start = cluster.nodes.keepPending(site.hasRole('scheduler'), 'ContainerCreating');
      const blanks = { env: null, resources: null } as object;
      await site.create({
        idleTimeout: null,
        scheduler: { spec: podOf('scheduler', blanks), service: { type: 'ClusterIP' } },
        worker: { replicas: null, spec: podOf('worker', blanks) },
      } as unknown as Spec);
      await eventually(async () => expect((await site.read()).status?.phase).toBe('Running'));
      expect((await site.group()).spec?.worker.replicas).toBe(1);
      await site.reaches(OfficialClusters, 'calc', 'SchedulerStarting');
      start();
      await site.reaches(OfficialClusters, 'calc', 'Running');

      const stored = await site.read();
      expect(stored.metadata.generation).toBe(1);
      expect(stored.spec?.worker.spec).toEqual(podOf('worker'));
      expect((await site.deployment()).spec?.strategy).toEqual({ type: 'Recreate' });
      expect((await site.service()).spec).toMatchObject({
        selector: { 'dask.org/cluster-name': 'calc', 'dask.org/component': 'scheduler' },
        ports: [
          { name: 'tcp-comm', port: 8786, targetPort: 8786 },
          { name: 'http-dashboard', port: 8787, targetPort: 8787 },
        ],
      });
      expect(namesOf(await site.pods('scheduler'))).toEqual([expect.stringContaining('scheduler')]);
      expect(namesOf(await site.settles(1))).toEqual([expect.stringMatching(/^calc-default-worker-/)]);

      await site.addGroup('extra', 1);
      await site.settles(1, 'extra');
      expect(controllerOf(await site.group('extra'))?.uid).toBe(stored.metadata.uid);
      dask.schedulerOf(site.key).scatter();
      await cluster.client.delete(OfficialClusters, site.key);
      expect(await cluster.client.find(OfficialClusters, site.key)).toBeUndefined();
      await eventually(async () =>
        expect(await site.kubectl('get', 'pods,svc,deploy,daskworkers', '-o', 'name')).toBe(''),
      );
    },
  );

  test.concurrent(
    'results on three workers outlive scaling to one and a rollout, and no other group is touched',
    async () => {
      const site = await Site.running(cluster, 3);
      await site.addGroup('extra', 2);
      const extra = await site.settles(2, 'extra');
      const schedulerPods = await site.pods('scheduler');
      const scheduler = dask.schedulerOf(site.key);
      const keys = scheduler.scatter();
      expect(keys).toHaveLength(5);

      await site.scale(1);
      await site.settles(1);
      await site.edit({ worker: { spec: podOf('worker', { image: 'dask:2' }) } });
      await site.settles(1, 'default', hasImage('dask:2'));
      expect(scheduler.keys).toEqual(keys);
      expect(scheduler.lost).toEqual([]);
      expect(uidsOf(await site.workers('extra'))).toEqual(uidsOf(extra));
      expect(uidsOf(await site.pods('scheduler'))).toEqual(uidsOf(schedulerPods));
    },
  );

  test.concurrent(
    "the cluster's replicas reach the default group only when they change, and both kinds scale",
    async () => {
      const site = await Site.running(cluster, 1);
      await site.kubectl('scale', 'daskworkers/calc-default', '--replicas=3');
      await site.settles(3);
      await site.edit({ worker: { forceRemovalAfterSeconds: 600 } });
      await eventually(async () =>
        expect((await site.group()).spec?.worker).toMatchObject({
          forceRemovalAfterSeconds: 600,
          replicas: 3,
        }),
      );
      expect((await site.read()).spec?.worker.replicas).toBe(1);

      await site.kubectl('scale', 'dsk/calc', '--replicas=2');
      const pods = await site.settles(2);
      for (const [kind, name] of [
        [OfficialClusters, 'calc'],
        [WorkerGroups, 'calc-default'],
      ] as const) {
        await eventually(async () => {
          const { status } = await cluster.client.getScale(kind, site.at(name));
          expect(status?.replicas).toBe(2);
          const selected = await cluster.client.list(Pods, {
            namespace: site.namespace,
            labelSelector: status?.selector,
          });
          expect(namesOf(selected)).toEqual(namesOf(pods));
        });
      }
    },
  );

  test.concurrent(
    'a pod that never joined goes first, and a worker is traced whatever its name',
    async () => {
      const site = await Site.inNewNamespace(cluster);
      dask.setBehaviour(site.key, {
        workers: (_pod, ip) => [{ name: `tcp://${ip}:4000`, address: `tcp://${ip}:4000` }],
      });
      await site.create(specOf(2));
      const working = await site.settles(2);
      const scheduler = dask.schedulerOf(site.key);
      const keys = scheduler.scatter();
      cluster.nodes.keepPending(
        (pod) => site.hasRole('worker')(pod) && !namesOf(working).includes(pod.metadata.name),
      );
      await site.scale(3);
      await site.reaches(WorkerGroups, 'calc-default', 'ImagePullBackOff');
      await site.scale(2);
      expect(uidsOf(await site.settles(2))).toEqual(uidsOf(working));
      await site.scale(1);
      await site.settles(1);
      expect(scheduler.keys).toEqual(keys);
    },
  );

  test.concurrent("the parent's labels and a role's own reach running pods, and replace none", async () => {
    const site = await Site.inNewNamespace(cluster);
    const annotations = { note: 'a', 'kopf.zalando.org/last-handled-configuration': '{}' };
    const worker = {
      replicas: 1,
      metadata: { labels: { tier: 'old', team: 'own' } },
      spec: podOf('worker'),
    };
    await site.create(specOf(1, { worker }), { labels: { team: 'a', gone: 'soon' }, annotations });
    const [first] = await site.settles(1);
    await site.reaches(OfficialClusters, 'calc', 'Running');
    const schedulerPods = await site.pods('scheduler');
    expect(first?.metadata.labels).toMatchObject({
      team: 'own',
      gone: 'soon',
      'sidecar.istio.io/inject': 'false',
    });
    expect(first?.metadata.annotations).toEqual({
      note: 'a',
      'cluster-autoscaler.kubernetes.io/safe-to-evict': 'true',
      'tutti.operator/applied-metadata': expect.any(String),
    });
    expect(Object.keys((await site.deployment()).spec?.selector.matchLabels ?? {})).toHaveLength(2);

    const metadata = { labels: { team: 'b', gone: null }, annotations: { note: 'b' } };
    await cluster.client.patch(OfficialClusters, site.key, { metadata });
    await eventually(async () => {
      for (const child of [await site.deployment(), await site.service(), await site.group()])
        expect(child.metadata.annotations?.note).toBe('b');
    });
    await site.scale(2);
    const workers = await site.settles(2);
    expect(uidsOf(workers)).toContain(first?.metadata.uid);
    expect(uidsOf(await site.pods('scheduler'))).toEqual(uidsOf(schedulerPods));

    const meshed = { labels: { tier: null, 'sidecar.istio.io/inject': 'true' } };
    await site.edit({ worker: { metadata: meshed }, scheduler: { metadata: meshed } });
    const isMeshed = ({ metadata }: Pod) => metadata.labels?.['sidecar.istio.io/inject'] === 'true';
    const patched = await site.settles(2, 'default', isMeshed);
    expect(patched.flatMap(({ metadata: { labels } }) => labels?.tier ?? labels?.gone ?? [])).toEqual([]);
    await eventually(async () => expect((await site.pods('scheduler')).map(isMeshed)).toEqual([true]));
    expect(uidsOf([...patched, ...(await site.pods('scheduler'))])).toEqual(
      uidsOf([...workers, ...schedulerPods]),
    );
  });

  test.concurrent('a dropped label or annotation leaves the children, and those of others stay', async () => {
    const site = await Site.inNewNamespace(cluster);
    await site.create(specOf(1), { labels: { gone: 'soon' }, annotations: { gone: 'soon' } });
    await site.reaches(OfficialClusters, 'calc', 'Running');
    const schedulerPods = await site.pods('scheduler');
    const foreign = { metadata: { labels: { foreign: 'yes' }, annotations: { foreign: 'yes' } } };
    await cluster.client.patch(Services, site.at('calc-scheduler'), foreign);
    await cluster.client.patch(Deployments, site.at('calc-scheduler'), foreign);
    const marks = async () =>
      [await site.service(), await site.deployment()]
        .flatMap(({ metadata }) => [metadata.labels, metadata.annotations])
        .map((entries) => ['foreign', 'gone'].filter((key) => entries?.[key]));
    expect(await marks()).toEqual(Array(4).fill(['foreign', 'gone']));

    const metadata = { labels: { gone: null }, annotations: { gone: null } };
    await cluster.client.patch(OfficialClusters, site.key, { metadata });
    await eventually(async () => expect(await marks()).toEqual(Array(4).fill(['foreign'])));
    await site.reaches(OfficialClusters, 'calc', 'Running');
    expect(uidsOf(await site.pods('scheduler'))).toEqual(uidsOf(schedulerPods));
  });

  test.concurrent(
    'workers get an address with no cluster domain and the real port, and current pod fields are kept',
    async () => {
      const spec = {
        ...podOf('worker', { resources: { requests: { cpu: 0 as unknown as string } } }),
        os: { name: 'linux' },
      };
      const site = await Site.running(cluster, 1, {
        scheduler: {
          spec: podOf('scheduler'),
          service: { ports: [{ name: 'tcp-comm', port: 9999, targetPort: 9999 }] },
        },
        worker: { replicas: 1, spec },
      });
      const [pod] = await site.workers();
      expect(pod?.spec.os).toEqual({ name: 'linux' });
      expect(envOf(pod)).toContainEqual({
        name: 'DASK_SCHEDULER_ADDRESS',
        value: `tcp://calc-scheduler.${site.namespace}.svc:9999`,
      });
    },
  );

  test.concurrent('deleted children are restored', async () => {
    const site = await Site.running(cluster, 1);
    const before = [await site.service(), await site.deployment(), await site.group()];
    await cluster.client.delete(WorkerGroups, site.at('calc-default'));
    await cluster.client.delete(Services, site.at('calc-scheduler'));
    await cluster.client.delete(Deployments, site.at('calc-scheduler'));
    await eventually(async () => {
      const after = [await site.service(), await site.deployment(), await site.group()];
      expect(after.filter((child, index) => child.metadata.uid === before[index]?.metadata.uid)).toEqual([]);
    });
    await site.settles(1);
    await site.reaches(OfficialClusters, 'calc', 'Running');
  });

  test.concurrent('a deleted group retires its workers first, and says why when it cannot', async () => {
    const site = await Site.running(cluster, 0);
    await site.addGroup('extra', 2);
    await site.settles(2, 'extra');
    const scheduler = dask.schedulerOf(site.key);
    const keys = scheduler.scatter();
    await cluster.client.delete(WorkerGroups, site.at('calc-extra'));
    await site.reaches(WorkerGroups, 'calc-extra', 'RetirementRefused');
    await site.hasEvent(await site.group('extra'), 'Warning RetirementRefused');

    await site.scale(1);
    await site.isGone(WorkerGroups, 'calc-extra');
    await eventually(async () => expect(await site.workers('extra')).toEqual([]));
    expect(scheduler.keys).toEqual(keys);
    expect(scheduler.lost).toEqual([]);
  });

  test.concurrent(
    "orphan deletion leaves a group's pods, and foreground deletion of a cluster waits for no retirement",
    async () => {
      const site = await Site.running(cluster, 1);
      await site.addGroup('extra', 1);
      const pods = await site.settles(1, 'extra');
      dask.schedulerOf(site.key).scatter();
      await collectorCatchesUp(cluster, site.namespace);
      await site.kubectl('delete', '--cascade=orphan', 'daskworkers/calc-extra');
      expect(uidsOf((await site.workers('extra')).filter(isPodLive))).toEqual(uidsOf(pods));
      await site.addGroup('extra', 1);
      expect(uidsOf(await site.settles(1, 'extra'))).toEqual(uidsOf(pods));

      await site.kubectl('delete', '--cascade=foreground', 'dsk/calc');
      expect(await site.kubectl('get', 'pods,daskworkers', '-o', 'name')).toBe('');
    },
  );

  test.concurrent(
    'a group and an autoscaler say that their cluster is missing, and join it when it comes',
    async () => {
      const site = await Site.inNewNamespace(cluster);
      const group = await site.addGroup('early', 1);
      await site.adapt({ minimum: 2, maximum: 2 });
      expect((await site.reaches(WorkerGroups, 'calc-early', 'ClusterNotFound')).message).toContain(
        'DaskCluster calc',
      );
      await site.reaches(Autoscalers, 'calc', 'ClusterNotFound');
      await site.hasEvent(group, 'Warning ClusterNotFound');
      for (const [kind, name] of [
        [WorkerGroups, 'calc-early'],
        [Autoscalers, 'calc'],
      ] as const) {
        const moved = cluster.client.patch<never>(kind as never, site.at(name), {
          spec: { cluster: 'other' },
        });
        await expect(moved).rejects.toThrow('cluster cannot be changed');
      }

      await site.create(specOf(0));
      await site.settles(1, 'early');
      await site.settles(2);
      await site.reaches(Autoscalers, 'calc', 'Running');
      await cluster.client.delete(OfficialClusters, site.key);
      await site.isGone(Autoscalers, 'calc');
      await site.isGone(WorkerGroups, 'calc-early');
    },
  );

  test.concurrent(
    'a bad group names its fault and stops neither the other groups nor the cluster',
    async () => {
      const site = await Site.running(cluster, 1);
      await site.addGroup('typo', 1, { spec: podOf('worker', { imagePullPolicy: 'Alwys' }) });
      expect((await site.reaches(WorkerGroups, 'calc-typo', 'InvalidSpec')).message).toContain(
        'imagePullPolicy',
      );
      await site.scale(2);
      await site.settles(2);
      await site.reaches(OfficialClusters, 'calc', 'Running');
      await site.kubectl('delete', 'daskworkers', 'calc-typo');
    },
  );

  test.concurrent("another's children are left alone", async () => {
    const other = await Site.inNewNamespace(cluster, 'calc');
    const taken = await cluster.client.create(WorkerGroups, {
      metadata: other.at('calc-default'),
      spec: { cluster: 'elsewhere', worker: { spec: podOf('worker') } },
    });
    await other.create(specOf(1));
    await other.reaches(OfficialClusters, 'calc', 'NameConflict');
    expect((await other.read()).status?.phase).toBe('Pending');
    expect((await other.group()).spec).toEqual(taken.spec);
    await cluster.client.delete(WorkerGroups, taken.metadata);
    await other.settles(1);
  });

  test.concurrent('a group that another controller owns is served and keeps its owner', async () => {
    const site = await Site.running(cluster, 0);
    const owner = await site.service();
    await cluster.client.create(WorkerGroups, {
      metadata: { ...site.at('calc-kept'), ownerReferences: [controllerReference(owner)] },
      spec: { cluster: 'calc', worker: { spec: podOf('worker') } },
    });
    await site.settles(1, 'kept');
    expect(controllerOf(await site.group('kept'))?.uid).toBe(owner.metadata.uid);
  });

  test.concurrent(
    'an image without dask-scheduler or dask-worker gets the cause and the remedy',
    async () => {
      const site = await Site.inNewNamespace(cluster, 'dropped');
      const spec = (role: string) => podOf(role, { image: 'dask:without-scripts', args: [`dask-${role}`] });
      await site.create({
        scheduler: { spec: spec('scheduler'), service: {} },
        worker: { spec: spec('worker') },
      });
      const scheduler = await site.reaches(OfficialClusters, 'dropped', 'CommandNotFound', 'SchedulerReady');
      expect(scheduler.message).toContain('"dask" and "scheduler"');
      const worker = await site.reaches(WorkerGroups, 'dropped-default', 'CommandNotFound');
      expect(worker.message).toContain('"dask" and "worker"');
      const mended = (role: string) => ({ spec: podOf(role, { args: ['dask', role] }) });
      await site.edit({ scheduler: mended('scheduler'), worker: mended('worker') });
      await site.reaches(OfficialClusters, 'dropped', 'Running');
    },
  );
});

test('nothing is written at rest', () => expectNoWritesAtRest(cluster, manager));
