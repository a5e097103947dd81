// What takes minutes in a cluster. The client only notes the writes, and shows them to the tally and the caches.
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { ApiError, formatTime, keyOf, Pods } from '@tutti/kube';
import { ModelCluster, modelNode } from '../../test/model-cluster.ts';
import { modelGang, modelMembers } from '../../test/model-gang.ts';
import { CURRENT } from '../apis.ts';
import { AnyTally, Autoscalers, hasAutoscalerMark } from './autoscalers.ts';
import { PROVISIONING_MS } from './placeholder-plan.ts';
import { PlaceholderTally } from './placeholder-tally.ts';
import { Placeholders } from './placeholders.ts';
import { ANSWER_MS } from './request-plan.ts';
import { Requests } from './requests.ts';
import { ScaleUp } from './scale-up.ts';
import { SCALE_UP } from './settings.ts';

beforeEach(() => void jest.useFakeTimers({ now: 0 }));
afterEach(() => void jest.useRealTimers());

const gangOf = (name, count = 2, more = {}) =>
  modelGang(modelMembers(count), {
    id: `podgroup:default/${name}`,
    group: { namespace: 'default', name, uid: name },
    ...more,
  });

function setUp(mode, { servesRequests = false } = {}) {
  const tally = new PlaceholderTally();
  const stored = { pods: new Map(), podtemplates: new Map(), provisioningrequests: new Map() };
  const put = (resource, key, object?) => {
    if (object) stored[resource.plural].set(key, object);
    else stored[resource.plural].delete(key);
    if (resource === Pods) tally.put(key, object);
  };
  let uids = 0;
  const client = {
    find: jest.fn(async (_, metadata) => ({
      metadata,
      template: { spec: { containers: [{ name: 'pause' }] } },
    })),
    list: jest.fn(async () => []),
    create: jest.fn(async (resource, { metadata, ...rest }) => {
      const added = { uid: String(uids++), creationTimestamp: formatTime(new Date()) };
      put(resource, keyOf(metadata), { ...rest, metadata: { ...metadata, ...added } });
    }),
    delete: jest.fn(async (resource, key) => put(resource, keyOf(key))),
  };
  const all = (plural) => [...stored[plural].values()];
  const cache = (plural) => ({
    lookup: (index, value) => all(plural).filter((each) => index(each).includes(value)),
  });
  const [kind, pools, marked, cloud] = Array.from({ length: 4 }, () => new AnyTally(() => true));
  kind.setServed(servesRequests);
  const scaleUp = new ScaleUp(
    mode,
    new Autoscalers(kind, pools, marked, cloud),
    new Requests(cache('provisioningrequests'), cache('podtemplates')),
    new Placeholders(tally, { self: { namespace: 'tutti-system' }, namespaces: [] }, 'tutti-placeholder'),
    new ModelCluster([modelNode('n', {}, { rack: 'a' }), modelNode('m', {}, { rack: 'b' })]).cache,
    { of: () => [] },
  );
  const wake = jest.fn();
  return {
    all,
    client,
    cloud,
    marked,
    wake,
    sync: (gang, lacks = true) =>
      scaleUp.sync(
        { key: gang.group, client, wake: (ms) => wake(gang.group.name, ms) },
        CURRENT,
        lacks ? gang : undefined,
      ),
    vacate: (...nodes) => scaleUp.vacate({ client }, new Set(nodes)),
    bind: (pod, nodeName) => put(Pods, keyOf(pod.metadata), { ...pod, spec: { ...pod.spec, nodeName } }),
  };
}

test.each(SCALE_UP.choices)('in mode %s, a group that lacks nothing costs no request', async (mode) => {
  const { sync, client, wake } = setUp(mode, { servesRequests: true });
  expect(await sync(gangOf('a'), false)).toEqual({});
  for (const call of [...Object.values(client), wake]) expect(call).not.toHaveBeenCalled();
});

test('a mode that does not exist is refused with those that do', () => {
  expect(() => SCALE_UP.parse('karpenter')).toThrow('auto, provisioning-request, placeholders, off');
});

test('no node is asked for pods that an autoscaler would ignore', async () => {
  const { sync, all } = setUp('placeholders');
  await sync(gangOf('a', 2, { priority: -11 }));
  expect(all('pods')).toHaveLength(0);
  await sync(gangOf('a', 2, { priority: -10 }));
  expect(all('pods')).toHaveLength(2);
});

test.each([
  ['auto', 2],
  ['provisioning-request', 0],
])('in mode %s, a request that nobody answers brings %d placeholders', async (mode, count) => {
  const { sync, all } = setUp(mode, { servesRequests: true });
  await sync(gangOf('a'));
  expect(all('pods')).toHaveLength(0);
  jest.advanceTimersByTime(ANSWER_MS);
  expect((await sync(gangOf('a'))).says).toContain('nothing answers');
  expect(all('pods')).toHaveLength(count);
  // The next gang does not wait to find that out.
  await sync(gangOf('b'));
  expect(all('pods')).toHaveLength(2 * count);

  for (const request of all('provisioningrequests')) request.status = { conditions: [{ type: 'Accepted' }] };
  for (const name of ['a', 'b']) await sync(gangOf(name));
  expect(all('pods')).toHaveLength(0);
});

test('a request waits for its turn while the autoscaler answers others', async () => {
  const { sync, all } = setUp('auto', { servesRequests: true });
  for (const name of ['a', 'b']) await sync(gangOf(name));
  jest.advanceTimersByTime(ANSWER_MS - 10_000);
  const accepted = { type: 'Accepted', lastTransitionTime: formatTime(new Date()) };
  all('provisioningrequests')[0].status = { conditions: [accepted] };
  await sync(gangOf('a'));
  jest.advanceTimersByTime(10_000);
  const { says, requeueAfterMs } = await sync(gangOf('b'));
  expect(says).not.toContain('nothing answers');
  expect(all('pods')).toHaveLength(0);

  jest.advanceTimersByTime(requeueAfterMs);
  expect((await sync(gangOf('b'))).says).toContain('nothing answers');
});

const NOT_FOUND = { type: 'Provisioned', status: 'False', reason: 'CapacityIsNotFound' };
const overZones = { topologyKey: 'zone', maxSkew: 1, whenUnsatisfiable: 'DoNotSchedule', labelSelector: {} };

test.each([
  ['of one kind', 0, modelMembers(3)],
  ['of two kinds', 3, [...modelMembers(2), ...modelMembers(1, { nodeSelector: { pool: 'cpu' } }, 'head')]],
  ['spread over zones', 3, modelMembers(3, { topologySpreadConstraints: [overZones] })],
])('members %s get %d placeholders when no one node group can take them all', async (_, count, members) => {
  const { sync, all } = setUp('auto', { servesRequests: true });
  const gang = modelGang(members, { topology: { key: 'rack', required: true } });
  await sync(gang);
  expect(all('pods')).toHaveLength(0);
  all('provisioningrequests')[0].status = { conditions: [NOT_FOUND] };
  const { requeueAfterMs } = await sync(gang);
  const pods = all('pods');
  expect(pods).toHaveLength(count);

  // Beside them, the autoscaler would add nodes for the request as well.
  await sync(gang);
  expect(all('provisioningrequests')).toHaveLength(count > 0 ? 0 : 1);
  jest.advanceTimersByTime(requeueAfterMs);
  await sync(gang);
  expect(all('provisioningrequests')).toHaveLength(count > 0 ? 0 : 1);
  expect(all('pods')).toEqual(pods);
});

test('a mixed gang keeps its request until it has placeholders, and starts with a request the next time', async () => {
  const { sync, all, client } = setUp('auto', { servesRequests: true });
  const gang = modelGang([...modelMembers(2), ...modelMembers(1, { nodeSelector: { pool: 'cpu' } }, 'head')]);
  const counts = () => [all('provisioningrequests').length, all('pods').length];
  await sync(gang);
  all('provisioningrequests')[0].status = { conditions: [NOT_FOUND] };
  client.create.mockRejectedValueOnce(new ApiError(403, { message: 'not here' }));
  await sync(gang);
  const { requeueAfterMs } = await sync(gang);
  expect(counts()).toEqual([1, 0]);

  jest.advanceTimersByTime(requeueAfterMs);
  await sync(gang);
  expect((await sync(gang)).says).toMatch(/^placeholder pods in namespace tutti-system ask for nodes/);
  expect(counts()).toEqual([0, 3]);
  await sync(gang, false);
  await sync(gang);
  expect(counts()).toEqual([1, 0]);
});

test('a request that finds no capacity says what to check', async () => {
  const { sync, all } = setUp('auto', { servesRequests: true });
  await sync(gangOf('a'));
  all('provisioningrequests')[0].status = { conditions: [NOT_FOUND] };
  expect((await sync(gangOf('a'))).says).toMatch(/maximum size.*--podgroup-scale-up=placeholders/);
});

test('a refused request is said, and is not got round with placeholders', async () => {
  const { sync, all, client } = setUp('auto', { servesRequests: true });
  client.create.mockRejectedValueOnce(new ApiError(403, { message: 'not here' }));
  expect(await sync(gangOf('a'))).toEqual({
    says: 'Cannot create a ProvisioningRequest: not here',
    requeueAfterMs: 30_000,
  });
  expect(all('pods')).toHaveLength(0);
});

test('a refused placeholder costs one request in each 30 s', async () => {
  const { sync, all, client } = setUp('placeholders');
  client.create.mockRejectedValueOnce(new ApiError(403, { message: 'not here' }));
  const refusal = await sync(gangOf('a', 50));
  expect(await sync(gangOf('a', 50))).toEqual(refusal);
  expect(client.create).toHaveBeenCalledTimes(1);
  jest.advanceTimersByTime(refusal.requeueAfterMs);
  expect((await sync(gangOf('a', 50))).says).not.toContain('not here');
  expect(all('pods')).toHaveLength(50);
});

test('placeholders that are lost again and again come back later each time', async () => {
  const { sync, all, bind, vacate } = setUp('placeholders');
  await sync(gangOf('a'));
  for (const pause of [1000, 2000, 4000]) {
    bind(all('pods')[0], 'taken');
    bind(all('pods')[1], 'other');
    await vacate('taken');
    expect((await sync(gangOf('a'))).requeueAfterMs).toBe(pause);
    expect(all('pods')).toHaveLength(1);
    jest.advanceTimersByTime(pause);
    await sync(gangOf('a'));
    expect(all('pods')).toHaveLength(2);
  }
});

test("placeholders of which only some get a node point to the autoscaler's answer", async () => {
  const { sync, all, bind } = setUp('placeholders');
  await sync(gangOf('a'));
  bind(all('pods')[0], 'n');
  expect((await sync(gangOf('a'))).says).toMatch(/ask for nodes: see their Events/);
  jest.advanceTimersByTime(PROVISIONING_MS);
  expect((await sync(gangOf('a'))).says).toMatch(/not enough have come: see their Events/);
});

test('placeholders that all have a node and still bring no start say what they leave out', async () => {
  const { sync, all, bind } = setUp('placeholders');
  const gang = modelGang(modelMembers(1, { resourceClaims: [{ name: 'gpu' }] }));
  await sync(gang);
  bind(all('pods')[0], 'n');
  expect((await sync(gang)).says).toMatch(/all have a node.*cannot claim devices/);
});

test('placeholders give up nodes that are of no use to the gang, for longer each time', async () => {
  const { sync, all, bind } = setUp('placeholders');
  const gang = modelGang(modelMembers(1, { resourceClaims: [{ name: 'gpu' }] }));
  for (const hours of [1, 2]) {
    await sync(gang);
    // A node that comes late still has the time to publish its devices.
    jest.advanceTimersByTime(PROVISIONING_MS);
    bind(all('pods')[0], 'n');
    await sync(gang);
    expect(all('pods')).toHaveLength(1);
    jest.advanceTimersByTime(PROVISIONING_MS);
    const rest = await sync(gang);
    expect(rest).toEqual({
      says: expect.stringMatching(/did not fit where.*cannot claim devices/),
      requeueAfterMs: hours * 3600_000,
    });
    expect(await sync(gang)).toEqual(rest);
    expect(all('pods')).toHaveLength(0);
    jest.advanceTimersByTime(rest.requeueAfterMs);
  }
});

test('a gang that gets no nodes lets another have its turn', async () => {
  const { sync, all } = setUp('placeholders');
  const [huge, small] = [gangOf('huge', 1200), gangOf('small')];
  await sync(huge);
  expect((await sync(small)).says).toContain('waits for its turn');
  expect(all('pods')).toHaveLength(1000);
  jest.advanceTimersByTime(PROVISIONING_MS);
  for (const gang of [huge, huge, small, huge]) await sync(gang);
  expect(all('pods')).toHaveLength(2);
  await sync(small, false);
  jest.advanceTimersByTime(60_000);
  await sync(huge);
  expect(all('pods')).toHaveLength(1000);
});

test.each([
  ['stuck in a rack', ['n']],
  ['in two racks', ['n', 'm']],
])('placeholders that are %s try a new one, and stay there', async (_, nodes) => {
  const { sync, all, bind, client } = setUp('placeholders');
  const gang = gangOf('a', 2, { topology: { key: 'rack', required: true } });
  await sync(gang);
  for (const [index, node] of nodes.entries()) bind(all('pods')[index], node);
  jest.advanceTimersByTime(PROVISIONING_MS);
  await sync(gang);
  await sync(gang);
  expect(all('pods').map(({ spec }) => JSON.stringify(spec).includes('"NotIn"'))).toEqual([true, true]);
  expect(client.create).toHaveBeenCalledTimes(4);
});

test('one gang looks for an autoscaler on behalf of all, and only a cloud gets a hint', async () => {
  const { sync, client, wake, cloud } = setUp('auto');
  for (const name of ['a', 'b', 'c']) expect(await sync(gangOf(name))).toEqual({});
  await sync(gangOf('a'), false);
  expect(client.list).toHaveBeenCalledTimes(1);
  expect(wake.mock.calls).toEqual([
    ['a', 15_000],
    ['b', 15_000],
  ]);
  cloud.put('node', {});
  expect((await sync(gangOf('c'))).says).toContain('--podgroup-scale-up=placeholders');
});

test("gangs that come while Cluster Autoscaler's status is looked for wait for the answer", async () => {
  const { sync, all, client } = setUp('auto');
  client.list.mockResolvedValue([{}]);
  await Promise.all(['a', 'b'].map((name) => sync(gangOf(name))));
  expect(all('pods')).toHaveLength(4);
  expect(client.list).toHaveBeenCalledTimes(1);
});

test('placeholders stay when the last mark of an autoscaler goes', async () => {
  const { sync, all, marked } = setUp('auto');
  marked.put('idle', {});
  await sync(gangOf('a'));
  marked.put('idle', undefined);
  await sync(gangOf('a'));
  expect(all('pods')).toHaveLength(2);
});

test.each([
  [modelNode('n', {}, { 'karpenter.sh/nodepool': 'default' }), true],
  [modelNode('n', {}, {}, { taints: [{ key: 'DeletionCandidateOfClusterAutoscaler' }] }), true],
  [modelNode('n', {}, { 'example.com/karpenter.sh': 'no' }), false],
])('node %# has the mark of an autoscaler or not', (node, isMarked) => {
  expect(hasAutoscalerMark(node)).toBe(isMarked);
});
