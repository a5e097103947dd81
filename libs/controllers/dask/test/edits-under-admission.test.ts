import { Deployments, type KubeObject, type Labels, type Pod, Pods, type PodSpec } from '@tutti/kube';
import { controllerReference, isPodReady } from '@tutti/runtime';
import {
  eventually,
  type Manager,
  SimulatedDask,
  startTestCluster,
  startWebhook,
  type TestCluster,
  writesAtRest,
} from '@tutti/testing';
import { OfficialClusters, WorkerGroups } from '../src/apis/official/kinds.ts';
import { listsApiRoute } from '../src/engine/scheduler/api-route.ts';
import { hasImage, uidsOf } from './support/fixture.ts';
import { podOf, Site, type Spec, specOf } from './support/official.ts';

let cluster: TestCluster;
let manager: Manager;
let rewritten: Site, selected: Site, withApi: Site;
let firstWorkers: Pod[];
/** What the webhook does to Deployments, by namespace. */
const admission = new Map<string, 'refuse' | 'rewrite'>();

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [new SimulatedDask()] });
  await startWebhook(cluster, 'hooked', [Deployments], ({ object: { metadata, spec } }) => {
    const action = admission.get(metadata.namespace ?? '');
    if (action === 'rewrite') (spec?.template as Pod).metadata.annotations = { proxy: 'true' };
    return action === 'refuse' ? 'Not now' : undefined;
  });
  [rewritten, selected, withApi] = await Promise.all([
    leave('rewritten'),
    leave('selected'),
    leave('api', { httpApi: true }),
  ]);
  firstWorkers = await rewritten.workers();
  admission.set(rewritten.namespace, 'rewrite');
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const siteIn = async (name: string) =>
  new Site(cluster, await cluster.createNamespace(`hooked-${name}`), 'calc');

/** A cluster with one worker, as the upstream operator leaves it. */
async function leave(name: string, more: Partial<Spec['scheduler']> = {}): Promise<Site> {
  const site = await siteIn(name);
  const deploy = (owner: KubeObject, child: string, own: Labels, spec: PodSpec) => {
    const labels = { ...own, 'dask.org/cluster-name': 'calc' };
    return cluster.client.create(Deployments, {
      metadata: { ...site.at(child), labels, ownerReferences: [controllerReference(owner)] },
      spec: { replicas: 1, selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    });
  };
  const labels = { team: 'a' };
  const scheduler = {
    metadata: { labels },
    spec: podOf('scheduler'),
    service: { selector: labels },
    ...more,
  };
  const spec = specOf(1, { scheduler });
  const owner = await site.create(spec);
  const group = await cluster.client.create(WorkerGroups, {
    metadata: { ...site.at('calc-default'), ownerReferences: [controllerReference(owner)] },
    spec: { cluster: 'calc', worker: spec.worker },
  });
  const env = [{ name: 'DASK_SCHEDULER_ADDRESS', value: `tcp://calc-scheduler.${site.namespace}.svc:8786` }];
  const ofWorker = { 'dask.org/component': 'worker', 'dask.org/workergroup-name': 'calc-default' };
  await deploy(owner, 'calc-scheduler', { ...labels, 'dask.org/component': 'scheduler' }, scheduler.spec);
  await deploy(group, 'calc-default-worker-0123456789', ofWorker, podOf('worker', { env }));
  await eventually(async () =>
    expect((await cluster.client.list(Pods, site.key)).map(isPodReady)).toEqual([true, true]),
  );
  return site;
}

async function running(name: string): Promise<Site> {
  const site = await siteIn(name);
  await site.create(specOf(1));
  await site.reaches(OfficialClusters, 'calc', 'Running');
  return site;
}

test.concurrent(
  "a worker's Deployment that a write would roll is not written, and edits reach it",
  async () => {
    const site = rewritten;
    await site.settles(1);
    await site.edit({ worker: { metadata: { labels: { tier: 'b' } } } });
    const workers = await site.settles(1, 'default', ({ metadata }) => metadata.labels?.tier === 'b');
    expect(uidsOf(workers)).toEqual(uidsOf(firstWorkers));
    const { metadata } = await cluster.client.get(Deployments, site.at('calc-default-worker-0123456789'));
    expect(metadata.generation).toBe(1);

    await site.edit({ worker: { spec: podOf('worker', { image: 'dask:2' }) } });
    await site.settles(1, 'default', hasImage('dask:2'));
  },
);

test.concurrent('the Service goes on selecting a label that the scheduler cannot change', async () => {
  await selected.reaches(OfficialClusters, 'calc', 'Running');
  const labels = { team: 'b', tier: 'b' };
  await selected.edit({ scheduler: { metadata: { labels }, service: { selector: labels } } });
  await selected.reaches(OfficialClusters, 'calc', 'MetadataFixed', 'MetadataApplied');
  await eventually(async () =>
    expect((await selected.service()).spec?.selector).toMatchObject({ team: 'a', tier: 'b' }),
  );
});

test.concurrent('httpApi from before a takeover is applied', () =>
  eventually(async () =>
    expect((await withApi.pods('scheduler')).map(({ spec }) => listsApiRoute(spec.containers[0]))).toEqual([
      true,
    ]),
  ),
);

test.concurrent('a refused dry run does not make the next write count as safe', async () => {
  const site = await running('down');
  const before = await site.deployment();
  admission.set(site.namespace, 'refuse');
  await site.edit({ scheduler: { metadata: { labels: { team: 'a' } } } });
  const { message } = await site.reaches(OfficialClusters, 'calc', 'Forbidden', 'MetadataApplied');
  expect(message).toContain('Not now');

  admission.set(site.namespace, 'rewrite');
  await site.reaches(OfficialClusters, 'calc', 'Applied', 'MetadataApplied');
  expect((await site.deployment()).spec).toEqual(before.spec);
  expect((await site.pods('scheduler'))[0]?.metadata.labels?.team).toBe('a');
});

test.concurrent("workers and the Service wait while the scheduler's edit is refused", async () => {
  const site = await running('refused');
  const first = await site.settles(1);
  const image = 'dask:2';
  admission.set(site.namespace, 'refuse');
  await site.edit({
    scheduler: {
      spec: podOf('scheduler', { image, args: ['--port=9999'] }),
      service: { ports: [{ name: 'tcp-comm', port: 9999 }] },
    },
    worker: { spec: podOf('worker', { image }) },
  });
  await site.reaches(OfficialClusters, 'calc', 'Forbidden', 'SchedulerUpToDate');
  await site.reaches(WorkerGroups, 'calc-default', 'WaitingForScheduler');
  expect(uidsOf(await site.workers())).toEqual(uidsOf(first));
  expect((await site.service()).spec?.ports?.[0]?.port).toBe(8786);

  admission.delete(site.namespace);
  await site.settles(1, 'default', hasImage(image));
  expect((await site.service()).spec?.ports?.[0]?.port).toBe(9999);
});

test('nothing is written at rest, though a new manager tries a dry run again', async () => {
  const writes = await writesAtRest(cluster, manager);
  expect(writes.filter(({ uri }) => !uri.includes('dryRun=All'))).toEqual([]);
});
