import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { ConfigMaps, KubeClient, loadClusterAccess } from '@tutti/kube';
import { eventually, startTestCluster } from '@tutti/testing';
import { pino } from 'pino';
import { Informer } from '../src/cache/informer.ts';
import { Informers } from '../src/cache/informers.ts';
import { WritesInFlight } from '../src/controller/writes-in-flight.ts';

const log = pino({ enabled: false });
const OURS = { selector: { matchLabels: { ours: 'yes' } } };
let cluster, proxy, client, namespace, stop;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [] });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  namespace = await cluster.createNamespace();
  proxy = await cluster.startProxy();
  client = KubeClient.connect(loadClusterAccess(proxy.kubeconfig));
  stop = new AbortController();
});
afterEach(() => {
  stop.abort();
  client.close();
});

const draft = (name, labels = { ours: 'yes' }, where = namespace) => ({
  metadata: { name, namespace: where, labels },
});
const create = (...args) => cluster.client.create(ConfigMaps, draft(...args));
const remove = (name) => cluster.client.delete(ConfigMaps, { namespace, name });
const relabel = (name, labels) =>
  cluster.client.patch(ConfigMaps, { namespace, name }, { metadata: { labels } });
const isVersionCheck = ({ watch, query }) => !watch && query.timeoutSeconds !== undefined;
const lists = () =>
  proxy
    .requestsMatching({ path: /configmaps$/, method: 'GET', watch: false })
    .filter((request) => !isVersionCheck(request));
const watches = () => proxy.requestsMatching({ watch: true });

/** Starts the informer, and returns the changes that it reports, as text. */
async function run(informer, interests = [OURS]) {
  const changes = [];
  for (const interest of interests) informer.addInterest(interest);
  informer.subscribe(({ previous, current, initial }) => {
    const what = initial ? 'initial' : !previous ? 'added' : current ? 'updated' : 'deleted';
    changes.push(`${what} ${(current ?? previous).metadata.name}`);
  });
  stop.signal.addEventListener('abort', informer.use());
  await informer.waitForSync();
  await eventually(() => expect(proxy.openWatches()).toHaveLength(informer.reflectors.size));
  return changes;
}

const informerWith = (options = {}) =>
  new Informer(client, ConfigMaps, log, { namespaces: [namespace], ...options });

test('lists in pages, then follows changes, and never caches managedFields', async () => {
  for (const name of 'abcde') await create(name);
  const informer = informerWith({ pageSize: 2 });
  const changes = await run(informer);
  await create('f');
  await relabel('a', { more: 'x' });
  await relabel('b', { ours: 'no' });
  await remove('c');
  await eventually(() =>
    expect(changes.slice(5)).toEqual(['added f', 'updated a', 'deleted b', 'deleted c']),
  );
  expect(changes.slice(0, 5)).toEqual([...'abcde'].map((name) => `initial ${name}`));
  expect(lists().map(({ query }) => query.labelSelector)).toEqual(Array(3).fill('ours=yes'));
  expect(informer.cache.list().map(({ kind, metadata }) => [kind, metadata.managedFields])).toEqual(
    Array(4).fill(['ConfigMap', undefined]),
  );
});

test('a tally hears of every object, cached or not, and of deletions that were missed while away', async () => {
  const names = new Map();
  const put = (key, object) => (object ? names.set(key, object.metadata.name) : names.delete(key));
  const informer = informerWith({ pageSize: 1 });
  informer.tally({ create: () => ({ put, keys: () => names.keys() }) });
  for (const name of ['missed', 'seen', 'stays']) await create(name, {});
  await run(informer, [{ keep: () => false }]);
  const known = () => [...names.values()].filter((name) => name !== 'kube-root-ca.crt').sort();
  await remove('seen');
  await create('watched', {});
  await eventually(() => expect(known()).toEqual(['missed', 'stays', 'watched']));

  proxy.silenceWatches();
  await remove('missed');
  for (const reflector of informer.reflectors.values()) reflector.catchUp(undefined);
  await eventually(() => expect(known()).toEqual(['stays', 'watched']));
  expect(informer.size).toBe(0);
});

test('differing interests share one watch, and what nobody wants is dropped on arrival', async () => {
  await create('listed-foreign', {});
  const informer = informerWith();
  const changes = await run(informer, [OURS, { keep: ({ metadata }) => metadata.name === 'named' }]);
  await create('foreign', {});
  await create('named', {});
  await create('labelled');
  await relabel('labelled', { ours: null });
  await eventually(() => expect(changes).toEqual(['added named', 'added labelled', 'deleted labelled']));
  expect([informer.size, watches().map(({ query }) => query.labelSelector)]).toEqual([1, [undefined]]);
});

test('an object is trimmed only if nobody wants it whole', async () => {
  for (const name of ['trimmed', 'whole'])
    await cluster.client.create(ConfigMaps, { ...draft(name), data: { large: 'value' } });
  const informer = informerWith();
  const trim = (object) => ({ ...object, data: undefined });
  await run(informer, [{ ...OURS, trim }, { keep: ({ metadata }) => metadata.name === 'whole' }]);
  expect(informer.cache.list().map(({ data }) => data)).toEqual([undefined, { large: 'value' }]);
});

test('each namespace has a watch of its own, and listing one again keeps the others', async () => {
  const [second, unwatched] = [await cluster.createNamespace(), await cluster.createNamespace()];
  for (const where of [namespace, second, unwatched]) await create('a', undefined, where);
  const informer = informerWith({ namespaces: [namespace, second] });
  const changes = await run(informer);
  informer.reflectorOf({ namespace }).catchUp(undefined);
  await informer.waitForSync();
  expect(lists()).toHaveLength(3);
  expect([informer.size, changes]).toEqual([2, ['initial a', 'initial a']]);
});

test('a handler that throws harms neither the watch nor the other handlers', async () => {
  const informer = informerWith();
  informer.subscribe(() => {
    throw new Error('a bug');
  });
  const changes = await run(informer);
  for (const name of 'ab') await create(name);
  await eventually(() => expect(changes).toEqual(['added a', 'added b']));
  expect(watches()).toHaveLength(1);
});

test('a broken watch resumes where it was, with growing waits and no new list', async () => {
  const changes = await run(informerWith());
  proxy.respond({ watch: true, times: 3 }, { code: 500 });
  proxy.cutWatches();
  await create('meanwhile');
  await eventually(() => expect(changes).toEqual(['added meanwhile']));
  const times = watches().map(({ at }) => at);
  expect([lists().length, times.length]).toEqual([1, 5]);
  expect(times[4] - times[3]).toBeGreaterThan(700);
});

test('after an outage it is not current until it has listed again, as etcd may have been restored', async () => {
  const informer = informerWith();
  await run(informer);
  proxy.respond({ watch: true, times: 1 }, { code: 503 });
  const list = proxy.hang({ watch: false, where: (request) => !isVersionCheck(request) });
  proxy.cutWatches();
  await eventually(() => expect(list.hits).toBe(1));
  expect(informer.reflectorOf({ namespace }).current).toBe(false);
  list.remove();
  await informer.waitForSync();
  expect(lists()).toHaveLength(2);
});

test('a version that the server has yet to reach is dropped, with what was cached and written under it', async () => {
  const kept = await create('kept');
  const { informers, writes, names } = await staleCache();
  const informer = informers.for(ConfigMaps);
  const future = { ...kept.metadata, resourceVersion: '999999999' };
  informer.reflectorOf({ namespace }).version = future.resourceVersion;
  informer.cache.put(`${namespace}/undone`, { metadata: { ...future, name: 'undone' } });
  informer.cache.put(`${namespace}/kept`, { ...kept, data: { same: 'version, another history' } });
  const stored = { metadata: { ...future, resourceVersion: '1000000000' } };
  writes.record({ verb: 'patch', resource: ConfigMaps, key: future, stored });
  proxy.cutWatches();
  await writes.settle(client, stop.signal);
  await create('new');
  await eventually(() => expect(names()).toEqual(['kept', 'new']));
  expect(informer.cache.get(kept.metadata).data).toBeUndefined();
});

test('a silent connection is noticed and replaced', async () => {
  const changes = await run(informerWith({ silenceMs: 3000 }));
  await eventually(() => expect(proxy.silenceWatches()).toBe(1));
  await create('unheard');
  await eventually(() => expect(changes).toEqual(['added unheard']));
  expect(lists()).toHaveLength(1);
});

test('a bookmark moves the version from which a quiet watch resumes', async () => {
  // The server sends a bookmark shortly before a watch's time is up, so shorten that time.
  const informer = informerWith({ silenceMs: 7000 });
  const changes = await run(informer);
  const unseen = await create('foreign', {});
  await eventually(() =>
    expect(Number(watches().at(-1).query.resourceVersion)).toBeGreaterThanOrEqual(
      Number(unseen.metadata.resourceVersion),
    ),
  );
  expect([changes, lists().length, informer.reflectorOf({ namespace }).lastChange]).toEqual([[], 1, '0']);
});

test('a quiet watch is ended by the server before it seems dead, which counts as news and not as a failure', async () => {
  const warnings = [];
  const watchful = pino({ level: 'warn' }, { write: (line) => warnings.push(line) });
  const informer = new Informer(client, ConfigMaps, watchful, { namespaces: [namespace], silenceMs: 12_000 });
  await run(informer);
  await eventually(() => expect(watches()).toHaveLength(3));
  expect(informer.reflectorOf({ namespace }).lastContact).toBeGreaterThan(watches()[1].at);
  expect(warnings).toEqual([]);
});

test('after a 410 it lists again, and reports what it missed: a deletion, a change and a rebirth', async () => {
  for (const name of ['changed', 'gone', 'reborn', 'same']) await create(name);
  const changes = await run(informerWith());
  const reconnect = await proxy.refuseConnections();
  await relabel('changed', { more: 'x' });
  await remove('gone');
  await remove('reborn');
  await create('reborn');
  await cluster.expireResourceVersions();
  await reconnect();
  await eventually(() =>
    expect(changes.slice(4)).toEqual(['deleted gone', 'updated changed', 'deleted reborn', 'added reborn']),
  );
});

/** An informer behind a held watch, and a client whose writes are followed. */
async function staleCache() {
  const informers = new Informers(client, { namespaces: [namespace] }, log);
  await run(informers.for(ConfigMaps));
  const writes = new WritesInFlight(informers, log);
  const names = () =>
    informers
      .for(ConfigMaps)
      .cache.list()
      .map(({ metadata }) => metadata.name);
  return { informers, writes, names, writer: client.scoped({ afterWrite: writes.record }) };
}

test.each([
  ['a creation', (writer) => writer.create(ConfigMaps, draft('new')), ['old', 'new']],
  ['a deletion', (writer, old) => writer.delete(ConfigMaps, old.metadata), []],
  [
    'a label that takes an object out of the watch',
    (writer, old) => writer.patch(ConfigMaps, old.metadata, { metadata: { labels: null } }),
    [],
  ],
  [
    'a creation whose answer was lost',
    (writer) => {
      proxy.dropAnswer({ method: 'POST' });
      return expect(writer.create(ConfigMaps, draft('new'))).rejects.toThrow('cannot reach');
    },
    ['old', 'new'],
  ],
])(
  '%s is in flight until the cache shows it, and a dead watch is replaced for it',
  async (_, write, expected) => {
    const old = await create('old');
    const { writes, writer, names } = await staleCache();
    proxy.silenceWatches();
    await write(writer, old);
    await writes.settle(client, stop.signal);
    expect([names(), watches().length]).toEqual([expected, 2]);
  },
);

test('writes that no watch will show are not waited for', async () => {
  const { writes, writer } = await staleCache();
  proxy.holdWatches();
  await writer.create(ConfigMaps, draft('unwatched', {}));
  await expect(writer.create(ConfigMaps, draft('Refused!'))).rejects.toThrow('is invalid');
  await writes.settle(client, stop.signal);
  expect(watches()).toHaveLength(1);
});

test("a new leader's cache reaches its predecessor's position, listing again only if it must", async () => {
  const { informers, names } = await staleCache();
  const catchUp = (positions) => {
    informers.catchUp(positions);
    return informers.for(ConfigMaps).waitForSync();
  };
  await catchUp(informers.positions());
  expect(lists()).toHaveLength(1);

  proxy.holdWatches();
  const [scope] = Object.keys(informers.positions());
  await catchUp({ [scope]: (await create('a')).metadata.resourceVersion });
  expect(names()).toEqual(['a']);
  await create('b');
  const caughtUp = catchUp({});
  expect(informers.positions()).toEqual({});
  await caughtUp;
  expect(names()).toEqual(['a', 'b']);
});

test('however many ask, a silent watch is replaced once', async () => {
  const informer = informerWith();
  await run(informer);
  const reflector = informer.reflectorOf({ namespace });
  expect(reflector.reconnectIfSilentFor(60_000)).toBe(false);
  await eventually(() => expect(reflector.reconnectIfSilentFor(200)).toBe(true));
  await eventually(() => expect(watches()).toHaveLength(2));
  reflector.lastContact = -Infinity;
  expect(reflector.reconnectIfSilentFor(60_000)).toBe(false);
});
