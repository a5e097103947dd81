import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { buildPod, startTestCluster } from '@tutti/testing';
import fc from 'fast-check';
import {
  compileSelector,
  ConfigMaps,
  Deployments,
  isAlreadyExists,
  isConflict,
  isInvalid,
  isNotFound,
  KubeClient,
  loadClusterAccess,
  Pods,
} from '../src/index.ts';

let cluster;
let namespace;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [] });
  namespace = await cluster.createNamespace();
});
afterAll(() => cluster.stop());

function connect(access, options?) {
  const client = KubeClient.connect(access, options);
  cluster.onStop(() => client.close());
  return client;
}

async function proxied(options?) {
  const proxy = await cluster.startProxy();
  return { proxy, client: connect(loadClusterAccess(proxy.kubeconfig), options) };
}

const configMap = (name, data = {}, labels = {}) => ({ metadata: { name, namespace, labels }, data });
const failure = (promise) =>
  promise.then(
    () => Promise.reject(new Error('it did not fail')),
    (error) => error,
  );

test('each refusal has its own test, and keeps the words of the server', async () => {
  const { client } = cluster;
  const stored = await client.create(ConfigMaps, configMap('typed'));
  await client.update(ConfigMaps, { ...stored, data: { a: '1' } });
  const errors = [
    await failure(client.get(ConfigMaps, { namespace, name: 'absent' })),
    await failure(client.create(ConfigMaps, configMap('typed'))),
    await failure(client.update(ConfigMaps, stored)),
    await failure(client.create(ConfigMaps, configMap('Not_A_Name'))),
  ];
  const tests = [isNotFound, isAlreadyExists, isConflict, isInvalid];
  expect(errors.map((error) => tests.filter((holds) => holds(error)))).toEqual(tests.map((holds) => [holds]));
  expect(errors[0].message).toBe('configmaps "absent" not found');
});

test('metadata can be read alone, and what does not or cannot exist is undefined', async () => {
  const { client } = cluster;
  const stored = await client.create(ConfigMaps, configMap('found', { a: '1' }));
  expect(await client.find(ConfigMaps, stored.metadata)).toEqual(stored);
  expect(await client.findMetadata(ConfigMaps, stored.metadata)).toEqual(stored.metadata);
  for (const name of ['absent', '..', 'found/status']) {
    expect(await client.find(ConfigMaps, { namespace, name })).toBeUndefined();
    expect(await client.findMetadata(ConfigMaps, { namespace, name })).toBeUndefined();
  }
});

test('a misspelt field is refused and not dropped', async () => {
  const pod = buildPod({ namespace, name: 'typo' }, {}, { imagePulPolicy: 'Never' });
  await expect(cluster.client.create(Pods, pod)).rejects.toThrow(
    'unknown field "spec.containers[0].imagePulPolicy"',
  );
});

test("apply removes the fields that it no longer sends, and leaves other writers' alone", async () => {
  await cluster.client.apply(ConfigMaps, configMap('applied', { a: '1', b: '2' }));
  await cluster.kubectl([
    'patch',
    '-n',
    namespace,
    'configmap/applied',
    '-p',
    '{"data":{"a":"taken","c":"3"}}',
  ]);
  const applied = await cluster.client.apply(ConfigMaps, configMap('applied', { a: '1' }));
  expect(applied.data).toEqual({ a: '1', c: '3' });
});

test('the status and scale subresources are written on their own', async () => {
  const { client } = cluster;
  const pod = await client.create(Pods, buildPod({ namespace, name: 'status' }, { schedulerName: 'none' }));
  const patch = { metadata: {}, spec: { activeDeadlineSeconds: 5 }, status: { message: 'hello' } };
  const patched = await client.patch(Pods, pod.metadata, patch, 'status');
  expect([patched.status.message, patched.spec.activeDeadlineSeconds]).toEqual(['hello', undefined]);

  const key = { namespace, name: 'scaled' };
  const template = buildPod({ labels: { app: 'scaled' } });
  await client.create(Deployments, {
    metadata: key,
    spec: { replicas: 0, selector: { matchLabels: { app: 'scaled' } }, template },
  });
  await client.setScale(Deployments, key, 2);
  expect(await client.getScale(Deployments, key)).toMatchObject({
    spec: { replicas: 2 },
    status: { selector: 'app=scaled' },
  });
});

test('a deletion spares a later object of the same name', async () => {
  const { client } = cluster;
  const first = await client.create(ConfigMaps, configMap('reborn'));
  expect(await client.delete(ConfigMaps, first.metadata)).toBe(true);
  const second = await client.create(ConfigMaps, configMap('reborn'));
  expect(await client.delete(ConfigMaps, first.metadata)).toBe(false);
  expect((await client.get(ConfigMaps, first.metadata)).metadata.uid).toBe(second.metadata.uid);
});

test('a deletion that meets a conflict fails, unless its own precondition was the cause', async () => {
  const { proxy, client } = await proxied();
  const pod = await client.create(Pods, buildPod({ namespace, name: 'contested' }));
  proxy.respond({ method: 'DELETE', times: 1 }, { code: 409 });
  await expect(client.delete(Pods, pod.metadata)).rejects.toMatchObject({ code: 409 });
  expect(await client.delete(Pods, { ...pod.metadata, uid: 'another' })).toBe(false);
  expect(await client.delete(Pods, pod.metadata, { resourceVersion: '1' })).toBe(false);
  expect(await client.delete(Pods, pod.metadata)).toBe(true);
});

test('a selector picks the same objects here and on the server', async () => {
  const values = [undefined, '', 'x', 'y'];
  const all = [];
  for (const [index, [a, b]] of values.flatMap((a) => values.map((b) => [a, b])).entries()) {
    all.push(await cluster.client.create(ConfigMaps, configMap(`selected-${index + 10}`, {}, { a, b })));
  }
  const key = fc.constantFrom('a', 'b');
  const value = fc.constantFrom('', 'x', 'y');
  const expression = fc.oneof(
    fc.record({
      key,
      operator: fc.constantFrom('In', 'NotIn'),
      values: fc.array(value, { minLength: 1, maxLength: 3 }),
    }),
    fc.record({ key, operator: fc.constantFrom('Exists', 'DoesNotExist') }),
  );
  const selectors = fc.record({
    matchLabels: fc.dictionary(key, value, { maxKeys: 1 }),
    matchExpressions: fc.array(expression, { maxLength: 2 }),
  });
  const names = (objects) =>
    objects.map(({ metadata }) => metadata.name).filter((name) => name.startsWith('selected-'));
  const property = fc.asyncProperty(selectors, async (source) => {
    const selector = compileSelector(source);
    const listed = await cluster.client.list(ConfigMaps, {
      namespace,
      labelSelector: selector.text,
      pageSize: 7,
    });
    expect(names(listed)).toEqual(names(all.filter(({ metadata }) => selector.matches(metadata.labels))));
  });
  await fc.assert(property, { seed: 2 });
});
