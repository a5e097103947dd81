import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { type ConfigMap, ConfigMaps, ConnectionError, KubeClient, loadClusterAccess } from '@tutti/kube';
import { eventually, type FaultProxy, startTestCluster, type TestCluster } from '../src/index.ts';

let cluster: TestCluster;
let proxy: FaultProxy;
let client: KubeClient;
let namespace: string;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [] });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  namespace = await cluster.createNamespace();
  proxy = await cluster.startProxy();
  client = KubeClient.connect(loadClusterAccess(proxy.kubeconfig));
});
afterEach(() => client.close());

const create = (name: string): Promise<ConfigMap> =>
  client.create(ConfigMaps, { metadata: { namespace, name } });
const stored = async (): Promise<string[]> =>
  (await cluster.client.list(ConfigMaps, { namespace })).map(({ metadata }) => metadata.name);

interface Watched {
  names: string[];
  ended: Promise<unknown>;
}

async function watch(through = client): Promise<Watched> {
  const names: string[] = [];
  let onOpen = (): void => undefined;
  const opened = new Promise<void>((resolve) => (onOpen = resolve));
  const read = async (): Promise<void> => {
    for await (const { type, object } of through.watch(ConfigMaps, {
      namespace,
      resourceVersion: '0',
      onOpen,
    })) {
      if (type === 'ADDED') names.push(object.metadata.name);
    }
  };
  const ended = read().catch((error: unknown) => error);
  await opened;
  return { names, ended };
}

test('requests pass through on one connection, and are recorded', async () => {
  await create('a');
  await client.list(ConfigMaps, { namespace, labelSelector: 'x=y' });
  expect(proxy.requests).toMatchObject([
    { method: 'POST', path: `/api/v1/namespaces/${namespace}/configmaps`, code: 201 },
    { method: 'GET', query: { labelSelector: 'x=y' }, watch: false, code: 200 },
  ]);
  expect(proxy.connections).toBe(1);
});

test("the caller's token is what the API server sees", async () => {
  const args = ['--kubeconfig', proxy.kubeconfig, '--token', 'wrong', 'get', '--raw', '/version'];
  await expect(cluster.kubectl(args)).rejects.toThrow('Unauthorized');
});

test('an injected answer strikes only what matches, as often as asked', async () => {
  const fault = proxy.respond(
    { method: 'POST', path: /configmaps$/, times: 2 },
    { code: 429, headers: { 'retry-after': '1' } },
  );
  await client.list(ConfigMaps, { namespace });
  await create('a');
  expect(proxy.requests.map(({ code }) => code)).toEqual([200, 429, 429, 201]);
  expect(fault.hits).toBe(2);
});

test('a delayed request takes that long', async () => {
  proxy.delay({}, 300);
  const start = performance.now();
  await create('a');
  expect(performance.now() - start).toBeGreaterThan(290);
});

test('a hanging request reaches the server only if its caller waits for the release', async () => {
  const fault = proxy.hang({ method: 'POST' });
  const impatient = new AbortController();
  const abandoned = client
    .scoped({ signal: impatient.signal })
    .create(ConfigMaps, { metadata: { namespace, name: 'abandoned' } });
  const patient = create('patient');
  await eventually(() => expect(fault.hits).toBe(2));
  impatient.abort();
  await expect(abandoned).rejects.toThrow();
  await eventually(() => expect(proxy.openConnections).toBe(1));
  expect(await stored()).toEqual([]);

  fault.remove();
  await patient;
  expect(await stored()).toEqual(['patient']);
});

test('a write whose answer is dropped is applied all the same', async () => {
  proxy.dropAnswer({ method: 'POST' });
  await expect(create('a')).rejects.toThrow(ConnectionError);
  expect(await stored()).toEqual(['a']);
});

test('a cut watch fails, and its other half is closed', async () => {
  const since = await cluster.audit.mark();
  const { ended } = await watch();
  expect(proxy.cutWatches({ path: 'pods' })).toBe(0);
  expect(proxy.cutWatches({ path: 'configmaps' })).toBe(1);
  expect(await ended).toBeInstanceOf(ConnectionError);
  await eventually(async () => expect(await cluster.audit.openWatches({ user: 'admin', since })).toEqual([]));
});

test('a silenced watch stays open and hears nothing, while a later one works', async () => {
  const silenced = await watch();
  expect(proxy.silenceWatches()).toBe(1);
  const later = await watch();
  await create('a');
  await eventually(() => expect(later.names).toEqual(['a']));
  expect(silenced.names).toEqual([]);
  expect(proxy.openWatches()).toHaveLength(2);
});

test('held events arrive in order on release', async () => {
  const release = proxy.holdWatches({ where: ({ headers }) => headers['user-agent'] === 'held' });
  const heldClient = KubeClient.connect(loadClusterAccess(proxy.kubeconfig), { userAgent: 'held' });
  cluster.onStop(() => heldClient.close());
  const [held, free] = [await watch(heldClient), await watch()];
  await create('b');
  await create('a');
  await eventually(() => expect(free.names).toEqual(['b', 'a']));
  expect(held.names).toEqual([]);
  release();
  await eventually(() => expect(held.names).toEqual(['b', 'a']));
});

test('an interceptor sees the body, and decides apart on the write and on its answer', async () => {
  proxy.intercept = async ({ body, forward }) => {
    if (body.includes('"unsent"')) return 'cut';
    const code = await forward();
    return body.includes('"belied"') ? { code: code + 299 } : 'relay';
  };
  await expect(create('unsent')).rejects.toThrow(ConnectionError);
  await expect(create('belied')).rejects.toMatchObject({ code: 500 });
  await create('plain');
  expect(await stored()).toEqual(['belied', 'plain']);
});

test('connections are refused until the proxy resumes', async () => {
  const { ended } = await watch();
  const resume = await proxy.refuseConnections();
  expect(await ended).toBeInstanceOf(ConnectionError);
  await expect(create('a')).rejects.toThrow(/ECONNREFUSED|refused/);
  await resume();
  await create('b');
  expect(await stored()).toEqual(['b']);
});
