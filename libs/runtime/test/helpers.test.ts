import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { ConfigMaps, Events, isConflict, KubeClient, loadClusterAccess, Pods } from '@tutti/kube';
import { buildPod, eventsOf, eventually, startTestCluster } from '@tutti/testing';
import { pino } from 'pino';
import * as runtime from '../src/index.ts';
import { EventSink } from '../src/objects/event-sink.ts';
import { Widgets } from './widgets.ts';

const { attempt, blockedBy, controllerReference, Problem } = runtime;

let cluster, namespace, context, written, sink, widget;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [], crds: [runtime.crdOf(Widgets)] });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  namespace = await cluster.createNamespace();
  written = [];
  context = { client: cluster.client.scoped({ afterWrite: ({ key }) => written.push(key.name) }) };
  sink = new EventSink(cluster.client, pino({ enabled: false }));
  widget = await createWidget('widget');
});

const createWidget = (name, spec = {}) =>
  cluster.client.create(Widgets, { metadata: { name, namespace }, spec });
const createChild = (name, metadata = {}) =>
  cluster.client.create(ConfigMaps, { metadata: { name, namespace, ...metadata } });
const reread = (kind, { metadata }) => cluster.client.get(kind, metadata);
const conflicts = (promise) => promise.then(() => false, isConflict);
async function events() {
  await sink.flush(60_000);
  return (await eventsOf(cluster.client, widget))
    .map(({ type, reason, message, count }) => `${type} ${reason} ${message} x${count}`)
    .sort();
}

describe('a generated CRD', () => {
  test('defaults, and keeps a whole pod template', async () => {
    const template = {
      metadata: { labels: { a: 'b' } },
      spec: { hostUsers: false, containers: [{ name: 'c', image: 'i' }] },
    };
    expect((await createWidget('full', { memory: 5, template })).spec).toEqual({
      size: 1,
      memory: 5,
      template,
    });
  });

  test.each([
    [{ size: -1 }, 'greater than or equal to 0'],
    [{ size: 13 }, 'not 13'],
    [{ memory: '1 GB' }, 'spec.memory'],
    [{ sise: 1 }, 'unknown field "spec.sise"'],
    [{ template: { spec: { containers: [{}] } } }, 'containers[0].name: Required value'],
  ])('refuses %j', async (spec, message) => {
    await expect(createWidget('bad', spec)).rejects.toThrow(message);
  });
});

describe('finalizers', () => {
  const finalizers = new runtime.Finalizers();

  test("never undo another writer's change", async () => {
    const ours = await finalizers.add(context, Widgets, widget, 'example.com/ours');
    const both = await finalizers.add(context, Widgets, ours, 'example.com/theirs');
    expect(await conflicts(finalizers.remove(context, Widgets, ours, 'example.com/ours'))).toBe(true);
    expect(await conflicts(finalizers.add(context, Widgets, widget, 'example.com/ours'))).toBe(true);
    expect((await finalizers.remove(context, Widgets, both, 'example.com/ours')).metadata.finalizers).toEqual(
      ['example.com/theirs'],
    );
  });

  test('hold a deletion until removed, and are not written needlessly', async () => {
    await finalizers.add(
      context,
      Widgets,
      await finalizers.add(context, Widgets, widget, 'example.com/a'),
      'example.com/a',
    );
    await cluster.client.delete(Widgets, widget.metadata);
    const deleting = await finalizers.add(
      context,
      Widgets,
      await reread(Widgets, widget),
      'example.com/late',
    );
    await finalizers.remove(context, Widgets, deleting, 'example.com/absent');
    expect(written).toHaveLength(1);
    await finalizers.remove(context, Widgets, deleting, 'example.com/a');
    expect(await cluster.client.find(Widgets, widget.metadata)).toBeUndefined();
    expect(await finalizers.remove(context, Widgets, deleting, 'example.com/a')).toBeUndefined();
  });
});

describe('claims', () => {
  const claim = (parent, candidates) =>
    new runtime.Ownership().claim(context, {
      ...{ parentKind: Widgets, parent, childKind: ConfigMaps, candidates, finalizers: ['example.com/ours'] },
      matches: ({ metadata }) => metadata.name.startsWith('match'),
    });

  test('adopt and release, and leave other references and finalizers as they are', async () => {
    const other = await createWidget('other');
    const shared = { ...controllerReference(other), controller: false };
    const candidates = [
      await createChild('match-orphan', { ownerReferences: [shared] }),
      await createChild('match-foreign', { ownerReferences: [controllerReference(other)] }),
      await createChild('stray', {
        ownerReferences: [shared, controllerReference(widget)],
        finalizers: ['example.com/ours', 'example.com/theirs'],
      }),
    ];
    const { children, released } = await claim(widget, candidates);
    expect(children).toMatchObject([
      {
        metadata: {
          ownerReferences: [shared, controllerReference(widget)],
          finalizers: ['example.com/ours'],
        },
      },
    ]);
    expect(released).toMatchObject([
      { metadata: { ownerReferences: [shared], finalizers: ['example.com/theirs'] } },
    ]);
    expect(written).toEqual(['match-orphan', 'stray']);
  });

  test('a stale orphan is not taken from the parent that got it first, and the others are still adopted', async () => {
    const [contested, free] = [await createChild('match-contested'), await createChild('match-free')];
    const rival = await createWidget('rival');
    await claim(rival, [contested]);
    expect(await conflicts(claim(widget, [contested, free]))).toBe(true);
    const owners = [await reread(ConfigMaps, contested), await reread(ConfigMaps, free)].map(
      runtime.controllerOf,
    );
    expect(owners.map(({ name }) => name)).toEqual(['rival', 'widget']);
  });

  test('a parent that was deleted and made again adopts nothing under its old uid', async () => {
    await cluster.client.delete(Widgets, widget.metadata);
    await createWidget('widget');
    expect([await conflicts(claim(widget, [await createChild('match')])), written]).toEqual([true, []]);
  });
});

describe('status and Events', () => {
  const recorder = () => new runtime.EventRecorder(sink, 'test');
  const write = (object, ...conditions) =>
    new runtime.StatusWriter(recorder()).write(context, Widgets, object, { phase: 'Stuck' }, conditions);
  const problem = new Problem('QuotaExceeded', 'full');

  test("an object's repeats are counted until it is forgotten, and another's stay", async () => {
    const other = await createWidget('other');
    const tell = () => [widget, other].forEach((object) => recorder().normal(object, 'Seen', 'again'));
    tell();
    recorder().forget(widget);
    tell();
    expect(await events()).toEqual(['Normal Seen again x1', 'Normal Seen again x1']);
    expect(await eventsOf(cluster.client, other)).toMatchObject([{ count: 2 }]);
  });

  test('a status is written, and its problem announced, once', async () => {
    const stored = await write(widget, blockedBy(problem), blockedBy(problem, 'Scaling'));
    await write(stored, blockedBy(problem), blockedBy(problem, 'Scaling'));
    expect(stored.status).toMatchObject({
      phase: 'Stuck',
      observedGeneration: 1,
      conditions: [{ type: 'Ready', status: 'False' }, {}],
    });
    expect([written, await events()]).toEqual([['widget'], ['Warning QuotaExceeded full x1']]);
  });

  test('a status decided from a stale object is refused, and announces nothing', async () => {
    await cluster.client.patch(Widgets, widget.metadata, { spec: { size: 2 } });
    expect([await conflicts(write(widget, blockedBy(problem))), await events()]).toEqual([true, []]);
  });

  test('a repeated Event raises a count, also after the server has dropped it', async () => {
    recorder().normal(widget, 'Ping', 'again');
    await events();
    recorder().normal(widget, 'Ping', 'again');
    expect(await events()).toEqual(['Normal Ping again x2']);
    await cluster.client.delete(Events, (await eventsOf(cluster.client, widget))[0].metadata);
    recorder().normal(widget, 'Ping', 'again');
    expect(await events()).toEqual(['Normal Ping again x3']);
  });

  test('an Event that the server fails on is tried again, and holds up no other', async () => {
    const proxy = await cluster.startProxy();
    const client = KubeClient.connect(loadClusterAccess(proxy.kubeconfig));
    cluster.onStop(() => client.close());
    sink = new EventSink(client, pino({ enabled: false }));
    proxy.respond({ method: 'POST', times: 1 }, { code: 500 });
    for (const reason of ['First', 'Second']) recorder().normal(widget, reason, 'news');
    await eventually(async () => expect(await events()).toHaveLength(2));
    const stored = await eventsOf(cluster.client, widget);
    stored.sort((a, b) => Number(a.metadata.resourceVersion) - Number(b.metadata.resourceVersion));
    expect(stored.map(({ reason }) => reason)).toEqual(['Second', 'First']);
  });

  test('a flood is throttled and hides no other reason', async () => {
    for (let index = 0; index < 100; index++) recorder().normal(widget, 'Flood', `number ${index}`);
    recorder().warning(widget, 'Rare', 'news');
    const recorded = await events();
    expect([recorded.length, recorded.at(-1)]).toEqual([26, 'Warning Rare news x1']);
  });
});

describe('pod sets', () => {
  const create = (count, container?) =>
    new runtime.PodSet().create(context, widget, count, () =>
      buildPod({ name: `pod-${runtime.randomSuffix(8)}` }, { schedulerName: 'none' }, container),
    );

  test('pods are made for their owner and deleted in bulk', async () => {
    await create(10);
    const pods = await cluster.client.list(Pods, { namespace });
    expect(pods.map((pod) => runtime.isControlledBy(pod, widget))).toEqual(Array(10).fill(true));
    await new runtime.PodSet().delete(context, pods.slice(1));
    expect(await cluster.client.list(Pods, { namespace })).toHaveLength(1);
  });

  test('a pod that was chosen for its state is spared once that has changed', async () => {
    await create(2);
    const pods = await cluster.client.list(Pods, { namespace });
    const changed = await cluster.client.patch(Pods, pods[0].metadata, { metadata: { labels: { a: 'b' } } });
    await new runtime.PodSet().deleteUnchanged(context, pods);
    expect((await cluster.client.list(Pods, { namespace })).map(({ metadata }) => metadata.uid)).toEqual([
      changed.metadata.uid,
    ]);
  });

  test('a pod that is refused is sent once, and the problem reads the same each time', async () => {
    const tryOnce = () => attempt('scale', () => create(100, { name: 'Bad_Name' }));
    const [first, second] = [await tryOnce(), await tryOnce()];
    expect([written.length, first.reason, first.message]).toEqual([2, 'InvalidSpec', second.message]);
  });
});
