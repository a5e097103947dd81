import { Deployments, type Pod, Pods } from '@tutti/kube';
import { isPodReady } from '@tutti/runtime';
import {
  eventually,
  expectNoWritesAtRest,
  type Manager,
  SimulatedDask,
  startTestCluster,
  startWebhook,
  type TestCluster,
} from '@tutti/testing';
import { CharmClusters } from '../src/apis/charm/kind.ts';
import { APPLIED_KEY } from '../src/engine/wanted-metadata.ts';
import { dominoSpec, DominoSubject } from './support/domino.ts';
import { specOf, Subject, uidsOf } from './support/fixture.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;
let manager: Manager;
/** Pods as they were sent, in the namespaces with the webhook. */
const created: Pod[] = [];
let injectsProxy = false;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  await startWebhook(cluster, 'hooked', [Pods, Deployments], ({ operation, object }) => {
    const { kind, metadata, spec } = object;
    if (kind === 'Pod' && operation === 'CREATE') created.push(structuredClone(object) as unknown as Pod);
    if (metadata.namespace !== 'hooked-rival') return undefined;
    if (kind === 'Deployment' && injectsProxy) (spec?.template as Pod).metadata.annotations!.proxy = 'true';
    if (kind !== 'Pod') return undefined;
    if (metadata.labels?.team) metadata.labels.team = 'admitted';
    metadata.annotations = { ...metadata.annotations, time: String(process.hrtime.bigint()) };
    delete metadata.annotations[APPLIED_KEY];
    return undefined;
  });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

const edit = (subject: Subject, metadata: object) =>
  subject.edit({ scheduler: { template: { metadata } }, workers: { template: { metadata } } });
const podsIn = ({ key }: Subject | DominoSubject) => cluster.client.list(Pods, { namespace: key.namespace });

async function running(namespace?: string): Promise<Subject> {
  const subject = new Subject(cluster, { namespace: await cluster.createNamespace(namespace), name: 'calc' });
  await subject.create(specOf(1));
  await subject.settles(1);
  return subject;
}

/** Waits until each pod has these values, as labels or annotations. */
const allHave = (subject: Subject | DominoSubject, values: Record<string, string | undefined>) =>
  eventually(async () => {
    const pods = await podsIn(subject);
    for (const { labels, annotations } of pods.map(({ metadata }) => metadata))
      for (const [key, value] of Object.entries(values))
        expect(labels?.[key] ?? annotations?.[key]).toBe(value);
    return pods;
  });

/** Deletes the scheduler's pod, and expects the one that runs next to have been made with the label. */
async function expectLaterSchedulerWith(team: string, schedulers: () => Promise<Pod[]>): Promise<void> {
  const [{ metadata }] = (await schedulers()) as [Pod];
  const start = cluster.nodes.keepPending(
    (pod) => pod.metadata.namespace === metadata.namespace,
    'ContainerCreating',
  );
  const mark = created.length;
  await cluster.client.delete(Pods, metadata);
  await eventually(() =>
    expect(
      created.slice(mark).findLast((pod) => pod.metadata.namespace === metadata.namespace)?.metadata.labels
        ?.team,
    ).toBe(team),
  );
  start();
  await eventually(async () => expect((await schedulers()).map(isPodReady)).toEqual([true]));
}

test.concurrent(
  'keys are added, changed and removed in place, and a later scheduler starts with them',
  async () => {
    const subject = await running('hooked-charm');
    const before = await podsIn(subject);
    for (const pod of before)
      await cluster.client.patch(Pods, pod.metadata, { metadata: { labels: { theirs: '1' } } });
    await edit(subject, { labels: { team: 'a', gone: '1' }, annotations: { note: 'a' } });
    await allHave(subject, { team: 'a', gone: '1', note: 'a' });
    await edit(subject, { labels: { team: 'b', gone: null }, annotations: null });
    await subject.settles(1);
    const after = await allHave(subject, { team: 'b', gone: undefined, note: undefined, theirs: '1' });
    expect(uidsOf(after)).toEqual(uidsOf(before));

    await subject.reaches('Applied', 'MetadataApplied');
    await expectLaterSchedulerWith('b', () => subject.schedulers());
    await subject.settles(1);
  },
);

test.concurrent("so are Domino's, and a later worker starts with them too", async () => {
  const subject = new DominoSubject(cluster, {
    namespace: await cluster.createNamespace('hooked-domino'),
    name: 'calc',
  });
  await subject.create(dominoSpec(1, { globalLabels: { team: 'a', gone: '1' } }));
  await subject.settles(1);
  const before = await podsIn(subject);
  const own = { labels: { tier: 'b' }, annotations: { note: 'b' } };
  await subject.edit({ globalLabels: { team: 'b', gone: null }, scheduler: own, worker: own });
  await subject.settles(1);
  expect(uidsOf(await allHave(subject, { team: 'b', gone: undefined, tier: 'b', note: 'b' }))).toEqual(
    uidsOf(before),
  );

  await subject.scale(2);
  await subject.settles(2);
  expect(
    created.findLast(({ metadata }) => metadata.name === 'calc-dask-worker-1')?.metadata.labels?.team,
  ).toBe('b');
  await subject.reaches('Applied', 'MetadataApplied');
  await expectLaterSchedulerWith('b', () => subject.pods('scheduler'));
  await subject.settles(2);
});

test.concurrent(
  'what cannot change is stated and holds up nothing, and the restart annotation applies it',
  async () => {
    const subject = await running();
    const [first] = await subject.workers();
    const profile = 'container.apparmor.security.beta.kubernetes.io/worker';
    const editWorkers = (metadata: object) => subject.edit({ workers: { template: { metadata } } });
    await editWorkers({ labels: { team: 'no label value' } });
    expect((await subject.reaches('InvalidSpec', 'MetadataApplied')).message).toContain('no label value');

    await editWorkers({ labels: { team: 'a' }, annotations: { [profile]: 'runtime/default' } });
    expect((await subject.reaches('MetadataFixed', 'MetadataApplied')).message).toContain('AppArmor');
    await eventually(async () =>
      expect(await subject.workers()).toMatchObject([
        { metadata: { uid: first?.metadata.uid, labels: { team: 'a' } } },
      ]),
    );

    await editWorkers({ annotations: { 'tutti.operator/restart': '1' } });
    expect((await subject.settles(1))[0]?.metadata.annotations?.[profile]).toBe('runtime/default');
    await subject.reaches('Applied', 'MetadataApplied');
  },
);

test.concurrent('webhooks start no fight, and one that came later restarts no scheduler', async () => {
  const subject = await running('hooked-rival');
  const before = await podsIn(subject);
  injectsProxy = true;
  await edit(subject, { labels: { team: 'a' } });
  await subject.settles(1);
  await subject.reaches('Applied', 'MetadataApplied');
  expect(uidsOf(await allHave(subject, { team: 'admitted' }))).toEqual(uidsOf(before));
  expect((await subject.deployment()).spec?.template.metadata?.annotations).not.toHaveProperty('proxy');

  await manager.idle();
  const settled = await podsIn(subject);
  await subject.edit({ workers: { forceRemovalAfterSeconds: 100 } });
  await subject.settles(1);
  expect(await podsIn(subject)).toEqual(settled);
  await cluster.client.delete(CharmClusters, subject.key);
});

test('nothing is written at rest', () => expectNoWritesAtRest(cluster, manager));
