import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from '@jest/globals';
import {
  ConfigMaps,
  CustomResourceDefinitions,
  KubeClient,
  loadClusterAccess,
  resourceName,
  Services,
} from '@tutti/kube';
import { eventually, startTestCluster } from '@tutti/testing';
import { pino } from 'pino';
import { Informers } from '../src/cache/informers.ts';
import { WritesInFlight } from '../src/controller/writes-in-flight.ts';
import { crdOf, tallies } from '../src/index.ts';
import { CrdTracker } from '../src/kinds/crd-tracker.ts';
import { DEFAULT_HINTS } from '../src/manager/hints.ts';
import { ReconcilerHost } from '../src/manager/reconciler-host.ts';
import { reportInformers } from '../src/observability/informer-metrics.ts';
import { Metrics } from '../src/observability/metrics.ts';
import { Widgets } from './widgets.ts';

let cluster, proxy, client, a, b, informers, metrics, logs, log, stop;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [] });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  [a, b] = [await cluster.createNamespace(), await cluster.createNamespace()];
  proxy = await cluster.startProxy();
  client = KubeClient.connect(loadClusterAccess(proxy.kubeconfig));
  logs = [];
  log = pino({}, { write: (line) => logs.push(JSON.parse(line).msg) });
  informers = new Informers(client, { namespaces: [a, b] }, log);
  metrics = new Metrics();
  reportInformers(() => informers.running(), metrics);
  stop = new AbortController();
});
afterEach(() => {
  stop.abort();
  client.close();
});

/** A tally of the keys of the objects that are named `ours`. */
function tallyOn(resource, options) {
  const held = new Set<string>();
  const tally = {
    served: false,
    keys: () => [...held].sort(),
    put: (key, object) => (object?.metadata.name === 'ours' ? held.add(key) : held.delete(key)),
    setServed: (served) => (tally.served = served),
  };
  informers.for(resource).tally({ ...options, create: () => tally });
  return tally;
}

async function run(resource) {
  const informer = informers.for(resource);
  informer.addInterest({ keep: ({ metadata }) => metadata.name === 'ours' });
  await new CrdTracker(client, informers, metrics, log, DEFAULT_HINTS).start([], stop.signal);
  stop.signal.addEventListener('abort', informer.use());
  await informer.waitForSync();
  return informer;
}

const ours = (namespace) => ({ namespace, name: 'ours' });
const keysIn = (...namespaces) => namespaces.map((namespace) => `${namespace}/ours`).sort();
const requestsFor = ({ plural }) => proxy.requestsMatching({ path: new RegExp(`/${plural}$`) });

test('one watch feeds a tally of all namespaces, while the cache and other tallies see only the listed ones', async () => {
  const [listed, watched] = [await cluster.createNamespace(), await cluster.createNamespace()];
  const [everywhere, confined] = [tallyOn(ConfigMaps, { allNamespaces: true }), tallyOn(ConfigMaps, {})];
  for (const namespace of [a, listed]) await cluster.client.create(ConfigMaps, { metadata: ours(namespace) });
  const informer = await run(ConfigMaps);
  for (const namespace of [b, watched])
    await cluster.client.create(ConfigMaps, { metadata: ours(namespace) });
  await eventually(() => expect(everywhere.keys()).toEqual(keysIn(a, b, listed, watched)));
  expect(confined.keys()).toEqual(keysIn(a, b));
  expect(informer.cache.list().map(({ metadata }) => metadata.namespace)).toEqual([a, b]);
  expect(requestsFor(ConfigMaps).filter(({ watch }) => watch)).toHaveLength(1);

  proxy.silenceWatches();
  await cluster.client.delete(ConfigMaps, ours(listed));
  informers.catchUp({});
  await informer.waitForSync();
  expect(everywhere.keys()).toEqual(keysIn(a, b, watched));
});

test('a tally wakes keys, but none outside the listed namespaces', async () => {
  const reconciled = [];
  const tally = {
    resource: ConfigMaps,
    allNamespaces: true,
    create: () => ({ put: () => undefined, keys: () => [] }),
  };
  let connections = 0;
  const connect = (_tally, wake) => {
    for (const namespace of ['elsewhere', a]) wake(ours(namespace));
    connections++;
    return () => connections--;
  };
  informers.for(ConfigMaps).tally(tally);
  const options = { namespaces: [a, b], maxConcurrentReconciles: 1, reconcileTimeoutMs: 10_000 };
  const crds = new CrdTracker(client, informers, metrics, log, DEFAULT_HINTS);
  const host = new ReconcilerHost(
    { name: 'test', for: Services, watches: [tallies(tally, connect)] },
    { reconcile: ({ key }) => void reconciled.push(key) },
    { client, informers, crds, metrics, options, log },
  );
  host.follow(stop.signal).catch(() => undefined);
  host.lead();
  await eventually(() => expect(reconciled).not.toEqual([]));
  await host.close(0);
  expect([reconciled, connections]).toEqual([[ours(a)], 0]);
});

test('an optional kind holds nothing up while its CRD is absent, and is followed as it comes and goes', async () => {
  const tally = tallyOn(Widgets, { optional: true });
  const informer = await run(Widgets);
  expect([tally.served, informer.settled, informers.positions(), logs]).toEqual([false, true, {}, []]);
  expect(requestsFor(Widgets)).toHaveLength(2);
  expect(await metrics.scrape()).not.toContain('widgets');

  await cluster.client.create(CustomResourceDefinitions, crdOf(Widgets));
  await eventually(() => expect(tally.served).toBe(true));
  await cluster.client.create(Widgets, { metadata: ours(a), spec: {} });
  await eventually(() => expect([tally.keys(), informer.size]).toEqual([keysIn(a), 1]));

  proxy.silenceWatches();
  const writes = new WritesInFlight(informers, log);
  await client.scoped({ afterWrite: writes.record }).create(Widgets, { metadata: ours(b), spec: {} });
  const crd = { name: resourceName(Widgets) };
  await cluster.client.delete(CustomResourceDefinitions, crd);
  await eventually(async () =>
    expect(await cluster.client.find(CustomResourceDefinitions, crd)).toBeUndefined(),
  );
  proxy.cutWatches();
  await writes.settle(client, stop.signal);
  await eventually(() => expect([tally.served, tally.keys(), informer.size]).toEqual([false, [], 0]));
  await informer.waitForSync();
});

test('an optional built-in kind is picked up when the API server comes back with it', async () => {
  const tally = tallyOn(ConfigMaps, { optional: true, allNamespaces: true });
  const oldServer = proxy.respond({ path: /configmaps$/ }, { code: 404 });
  await run(ConfigMaps);
  expect(tally.served).toBe(false);
  const reconnect = await proxy.refuseConnections();
  await eventually(() => expect(logs).toContain('The watch failed; retrying'));
  oldServer.remove();
  await reconnect();
  await eventually(() => expect(tally.served).toBe(true));
});

test('a namespace that has become forbidden does not keep an optional kind from the others', async () => {
  const tally = tallyOn(ConfigMaps, { optional: true });
  const oldServer = proxy.respond({ path: /configmaps$/ }, { code: 404 });
  const informer = await run(ConfigMaps);
  oldServer.remove();
  informer.reflectorOf(ours(a)).endBackoff();
  await eventually(() => expect(informer.reflectorOf(ours(a)).watching).toBe(true));
  expect(tally.served).toBe(false);
  proxy.respond({ path: new RegExp(`/${b}/configmaps$`) }, { code: 403 });
  informers.retryUnserved();
  await eventually(() => expect(tally.served).toBe(true));
  expect(informer.reflectorOf(ours(b)).current).toBe(false);
});
