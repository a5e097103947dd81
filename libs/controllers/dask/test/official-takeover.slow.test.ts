import {
  type Deployment,
  Deployments,
  isDeleting,
  type KubeObject,
  type Labels,
  type Pod,
  Pods,
  type PodSpec,
  Services,
} from '@tutti/kube';
import { controllerReference, isPodReady } from '@tutti/runtime';
import {
  backUp,
  buildPod,
  daskError,
  eventually,
  expectNoWritesAtRest,
  type Manager,
  restore,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { Autoscalers, DaskJobs, OfficialClusters, WorkerGroups } from '../src/apis/official/kinds.ts';
import { hasImage, namesOf, uidsOf } from './support/fixture.ts';
import { KOPF, podOf, Site, specOf } from './support/official.ts';
import { isRemoval } from './support/requests.ts';

const ROUTES = {
  name: 'DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES',
  value: "['distributed.http.scheduler.api']",
};

const PART_OF = 'applyset.kubernetes.io/part-of';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;

interface Left {
  site: Site;
  scheduler: Pod;
  workers: Pod[];
}
let resting: Left,
  shrinking: Left,
  withApi: Left,
  rolled: Left,
  closing: Left,
  working: Left,
  finished: Left,
  stale: Left,
  backedUp: Left;

// All of it is there before the manager's first start.
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  [resting, shrinking, withApi, rolled, closing, working, finished, stale, backedUp] = await Promise.all([
    leave(),
    leave(),
    leave({ api: true }),
    leave({ api: true }),
    leave(),
    leave({ job: 'Running' }),
    leave({ job: 'Failed' }),
    leave({ api: true }),
    leave(),
  ]);
  const { site } = closing;
  const autoscaler = await site.adapt({ minimum: 3, maximum: 3 });
  await cluster.client.patch(Autoscalers, autoscaler.metadata, { metadata: { finalizers: [KOPF] } });
  await cluster.client.patch(WorkerGroups, site.at('calc-default'), { metadata: { finalizers: [KOPF] } });
  await cluster.client.delete(Autoscalers, site.key);
  await cluster.client.delete(OfficialClusters, site.key);
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

/** A cluster that asks for 1 worker and whose group was scaled to 3, laid out as the upstream operator does it. */
async function leave({
  api = false,
  job,
}: { api?: boolean; job?: 'Running' | 'Failed' } = {}): Promise<Left> {
  const { client } = cluster;
  const site = await Site.inNewNamespace(cluster);
  const labelsOf = (component: string): Labels => ({
    team: 'a',
    'dask.org/cluster-name': 'calc',
    'dask.org/component': component,
  });
  const childOf = (owner: KubeObject, name: string, labels: Labels) => ({
    ...site.at(name),
    labels,
    ownerReferences: [controllerReference(owner)],
  });
  const deploy = (owner: KubeObject, name: string, own: Labels, spec: PodSpec) => {
    const labels = { ...own, 'sidecar.istio.io/inject': 'false' };
    return client.create(Deployments, {
      metadata: childOf(owner, name, { ...labels, [PART_OF]: 'set' }),
      spec: { replicas: 1, selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    });
  };
  const service = {
    selector: { 'dask.org/cluster-name': 'calc', 'dask.org/component': 'scheduler' },
    ports: [{ name: 'tcp-comm', port: 8786 }],
  };
  const spec = specOf(1, { scheduler: { spec: podOf('scheduler', { env: api ? [ROUTES] : [] }), service } });

  const parent =
    job &&
    (await client.create(DaskJobs, {
      metadata: site.key,
      spec: { job: { spec: podOf('job') }, cluster: { spec } },
    }));
  if (parent) {
    const status = {
      jobStatus: job,
      clusterName: 'calc',
      jobRunnerPodName: 'calc-runner',
      startTime: '2025-01-01T00:00:00Z',
      endTime: null,
    };
    await client.patch(DaskJobs, site.key, [{ op: 'add', path: '/status', value: status }], 'status');
    const metadata = childOf(parent, 'calc-runner', labelsOf('job-runner'));
    const runner = await client.create(Pods, { ...buildPod(site.at('calc-runner')), metadata });
    await eventually(async () => expect((await site.pods('job-runner')).map(isPodReady)).toEqual([true]));
    if (job === 'Failed') await cluster.nodes.fail(runner);
  }
  const owner = await site.create(spec, {
    labels: { team: 'a' },
    annotations: { 'kopf.zalando.org/last-handled-configuration': '{}' },
    finalizers: [KOPF],
    ownerReferences: parent && [controllerReference(parent)],
  });
  await client.create(Services, {
    metadata: childOf(owner, 'calc-scheduler', labelsOf('scheduler')),
    spec: service,
  });
  await deploy(owner, 'calc-scheduler', labelsOf('scheduler'), spec.scheduler.spec);
  const group = await client.create(WorkerGroups, {
    metadata: childOf(owner, 'calc-default', labelsOf('workergroup')),
    spec: { cluster: 'calc', worker: { ...spec.worker, replicas: 3 } },
  });
  dask.setBehaviour(site.key, {
    workers: ({ metadata, spec }, ip) => [
      { name: spec.containers[0]?.env?.[0]?.value ?? metadata.name, address: `tcp://${ip}:4000` },
    ],
  });
  const address = {
    name: 'DASK_SCHEDULER_ADDRESS',
    value: `tcp://calc-scheduler.${site.namespace}.svc.cluster.local:8786`,
  };
  for (const id of ['0a', '1b', '2c']) {
    const name = `calc-default-worker-${id.repeat(5)}`;
    const labels = { ...labelsOf('worker'), 'dask.org/workergroup-name': 'calc-default' };
    await deploy(
      group,
      name,
      labels,
      podOf('worker', { env: [{ name: 'DASK_WORKER_NAME', value: name }, address] }),
    );
  }
  return eventually(async () => {
    const [schedulers, workers] = [await site.pods('scheduler'), await site.workers()];
    expect([...schedulers, ...workers].map(isPodReady)).toEqual([true, true, true, true]);
    return { site, scheduler: schedulers[0]!, workers };
  });
}

async function workerDeployments({ namespace }: Site): Promise<Deployment[]> {
  return cluster.client.list(Deployments, { namespace, labelSelector: 'dask.org/component=worker' });
}

/** All but the annotations, which Tutti adds to in place. */
const runsOf = (pods: Pod[]) =>
  pods.map(({ metadata: { uid, labels }, spec, status }) => ({ uid, labels, spec, status }));

async function expectSameScheduler({ site, scheduler }: Left): Promise<void> {
  expect(runsOf(await site.pods('scheduler'))).toEqual(runsOf([scheduler]));
}

test.concurrent('nothing restarts, the group keeps its replicas, and the old finalizer goes', async () => {
  const { site, workers } = resting;
  await site.reaches(OfficialClusters, 'calc', 'Running');
  expect(runsOf(await site.settles(3))).toEqual(runsOf(workers));
  await expectSameScheduler(resting);
  expect((await site.read()).metadata.finalizers).toBeUndefined();
  expect((await site.deployment()).spec?.strategy).toEqual({ type: 'Recreate' });
  const pruned = () =>
    cluster.client.list(Deployments, { namespace: site.namespace, labelSelector: PART_OF });
  await eventually(async () => expect(await pruned()).toEqual([]));

  await site.edit({ worker: { replicas: 4 } });
  await cluster.client.patch(OfficialClusters, site.key, { metadata: { labels: { tier: 'a' } } });
  const labelled = await site.settles(4, 'default', ({ metadata }) => metadata.labels?.tier === 'a');
  expect(uidsOf(labelled)).toEqual(expect.arrayContaining(uidsOf(workers)));
  expect(await workerDeployments(site)).toHaveLength(3);
});

test.concurrent('the idle workers go with their Deployments, and hand their results over', async () => {
  const { site } = shrinking;
  const scheduler = dask.schedulerOf(site.key);
  await site.settles(3);
  const keys = scheduler.scatter();
  const busy = scheduler.workers[1]!;
  busy.tasks = 1;
  await site.scale(1);
  expect(namesOf(await site.settles(1))).toEqual([busy.pod]);
  await eventually(async () => expect(await workerDeployments(site)).toHaveLength(1));
  expect([scheduler.keys, scheduler.restarted]).toEqual([keys, []]);
  expect(scheduler.lost).toEqual([]);
  await expectSameScheduler(shrinking);
});

test.concurrent(
  'a retired worker that its Deployment restarts is retired again, with what it has been given',
  async () => {
    const { site } = withApi;
    const scheduler = dask.schedulerOf(site.key);
    await site.settles(3);
    let keys = scheduler.scatter();
    let retirements = 0;
    let rejoined: Promise<void> | undefined;
    // The manager learns nothing more until the worker is back and holds a result.
    scheduler.intercept = async (request, serve) => {
      if (!isRemoval(request)) return Promise.resolve(rejoined).then(serve);
      retirements++;
      const answer = serve();
      await (rejoined ??= eventually(() => {
        expect(scheduler.workers).toHaveLength(3);
        keys = scheduler.scatter();
        // Or a slow manager would rightly retire it a third time.
        dask.setBehaviour(site.key, { joinsWhen: () => new Promise(() => undefined) });
      }));
      return answer;
    };
    await site.scale(2);
    await site.settles(2);
    expect(retirements).toBe(2);
    expect(keys).toHaveLength(6);
    expect(scheduler.keys).toEqual(keys);
    expect(scheduler.lost).toEqual([]);
    await eventually(async () => expect(await workerDeployments(site)).toHaveLength(2));
  },
);

test.concurrent(
  'an edit rolls inherited workers into plain pods, and one to the scheduler keeps its selector',
  async () => {
    const { site } = rolled;
    const scheduler = dask.schedulerOf(site.key);
    await site.settles(3);
    const keys = scheduler.scatter();
    await site.edit({ worker: { spec: podOf('worker', { image: 'dask:2' }) } });
    await site.settles(3, 'default', hasImage('dask:2'));
    expect(scheduler.keys).toEqual(keys);
    await eventually(async () => expect(await workerDeployments(site)).toEqual([]));
    await expectSameScheduler(rolled);

    await cluster.client.patch(OfficialClusters, site.key, { metadata: { labels: { team: 'b' } } });
    expect(
      (await site.reaches(OfficialClusters, 'calc', 'MetadataFixed', 'MetadataApplied')).message,
    ).toContain('Label team');
    await site.edit({ scheduler: { spec: podOf('scheduler', { image: 'dask:2' }) } });
    await site.reaches(OfficialClusters, 'calc', 'SchedulerEditWaiting');
    expect(uidsOf(await site.pods('scheduler'))).toEqual([rolled.scheduler.metadata.uid]);
    scheduler.release();
    await eventually(async () =>
      expect((await site.pods('scheduler')).map(hasImage('dask:2'))).toEqual([true]),
    );
    await site.reaches(OfficialClusters, 'calc', 'Running');
  },
);

test.concurrent('deletions that wait on the old finalizer complete', async () => {
  const left = () =>
    closing.site.kubectl('get', 'dsk,daskworkers,daskautoscalers,deploy,svc,pods', '-o', 'name');
  await eventually(async () => expect(await left()).toBe(''));
});

test.concurrent('a running job carries on with its runner and its cluster, and ends', async () => {
  const { site, workers } = working;
  await site.reaches(DaskJobs, 'calc', 'Running');
  expect(runsOf(await site.settles(3))).toEqual(runsOf(workers));
  await expectSameScheduler(working);
  await cluster.nodes.succeed((await site.pods('job-runner'))[0]!);
  await site.reaches(DaskJobs, 'calc', 'Succeeded', 'Complete');
  expect((await cluster.client.get(DaskJobs, site.key)).status?.startTime).toBe('2025-01-01T00:00:00Z');
  await site.isGone(OfficialClusters, 'calc');
});

test.concurrent('a job that had ended gets its conditions and is not run again', async () => {
  const { site } = finished;
  await site.reaches(DaskJobs, 'calc', 'RunnerFailed', 'Failed');
  await site.isGone(OfficialClusters, 'calc');
  expect((await site.pods('job-runner')).map(({ status }) => status?.phase)).toEqual(['Failed']);
});

test.concurrent(
  'restored elsewhere, the group keeps its size, and no Deployment the old address',
  async () => {
    const from = backedUp.site.namespace;
    const backup = await backUp(cluster.client, { namespaces: [from] });
    const site = await Site.inNewNamespace(cluster);
    const options = { namespaceMapping: { [from]: site.namespace } };
    // The manager makes the default group before the restore gets to it.
    const groups = backup.findIndex(({ object }) => object.kind === WorkerGroups.kind);
    await restore(cluster.client, backup.slice(0, groups), options);
    await eventually(() => site.group());
    await restore(cluster.client, backup.slice(groups), options);

    await site.settles(3, 'default', ({ spec }) => !JSON.stringify(spec).includes(from));
    await eventually(async () => expect(await workerDeployments(site)).toEqual([]));
  },
);

test('a Deployment stays when its worker has started since the cache saw it', async () => {
  const { site } = stale;
  const scheduler = dask.schedulerOf(site.key);
  const [old] = await site.settles(3);
  const start = cluster.nodes.keepPending(
    (pod) => site.hasRole('worker')(pod) && !namesOf(stale.workers).includes(pod.metadata.name),
  );
  // A running manager would fill the gap with a plain pod before the Deployment does.
  await manager.stop();
  await cluster.client.delete(Pods, old!.metadata);
  await site.isGone(Pods, old!.metadata.name);
  await eventually(async () => expect(await site.workers()).toHaveLength(3));
  const proxy = await cluster.startProxy();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  await site.reaches(WorkerGroups, 'calc-default', 'ImagePullBackOff');
  await manager.idle();

  const release = proxy.holdWatches({ path: '/pods' });
  start();
  await eventually(async () => expect((await site.workers()).map(isPodReady)).toEqual([true, true, true]));
  const keys = scheduler.scatter();
  scheduler.intercept = () => daskError('RuntimeError()');
  await site.scale(2);
  await site.reaches(WorkerGroups, 'calc-default', 'Retiring');
  expect((await workerDeployments(site)).map(isDeleting)).toEqual([false, false, false]);

  scheduler.intercept = undefined;
  release();
  await site.settles(2);
  expect(scheduler.keys).toEqual(keys);
});

test('what was taken over is not written to at rest', async () => {
  await resting.site.reaches(OfficialClusters, 'calc', 'Running');
  await expectNoWritesAtRest(cluster, manager);
});
