import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { buildPod, kubernetesAtLeast, startTestCluster } from '@tutti/testing';
import fc from 'fast-check';
import {
  isExpired,
  isPartial,
  KubeClient,
  loadClusterAccess,
  Namespaces,
  Pods,
  resourcePath,
  ServiceAccounts,
} from '../src/index.ts';
import { encodePod } from '../src/protobuf/encode.ts';
import { messageNamed, PROTOBUF } from '../src/protobuf/messages.ts';
import { randomPods } from './random-pods.ts';

/** A claim's older form makes the client change to JSON, and an empty address, which is invalid, had no key. */
const CHANGED_IN_1_31 = ['resourceClaims', 'hostIPs', 'podIPs', 'hostAliases'];
const timeoutSeconds = 15;
let cluster;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [], kubernetesControllers: false });
});
afterAll(() => cluster.stop());

let namespaces = 0;

/** Kubernetes' controllers are off, since they would delete the random pods. So none makes the service account. */
async function createNamespace() {
  const namespace = `team-${++namespaces}`;
  await cluster.client.create(Namespaces, { metadata: { name: namespace } });
  await cluster.client.create(ServiceAccounts, { metadata: { namespace, name: 'default' } });
  return namespace;
}

/** A client of its own, since a client remembers that it had to change to JSON. */
async function setUp() {
  const proxy = await cluster.startProxy();
  const client = KubeClient.connect(loadClusterAccess(proxy.kubeconfig));
  cluster.onStop(() => client.close());
  const namespace = await createNamespace();
  const formats = (match, header = 'accept') =>
    proxy
      .requestsMatching(match)
      .map(({ headers }) => (headers[header].startsWith(PROTOBUF) ? 'protobuf' : 'json'));
  const add = (name, spec = {}) => cluster.client.create(Pods, buildPod({ namespace, name }, spec));
  const resourceVersion = await cluster.client.currentVersion(Pods, { namespace });
  return { proxy, client, namespace, formats, add, resourceVersion };
}

async function listAsJson(namespace) {
  const { items } = await cluster.client.request({ method: 'GET', path: resourcePath(Pods, { namespace }) });
  return items.map((pod) => ({ apiVersion: 'v1', kind: 'Pod', ...pod }));
}

async function take(events, count) {
  const taken = [];
  for await (const event of events) if (event.type !== 'BOOKMARK' && taken.push(event) === count) break;
  return taken;
}

function named(pod, namespace, name) {
  return {
    ...pod,
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { ...pod.metadata, namespace, name, uid: name, resourceVersion: undefined },
  };
}

const store = ({ namespace, name }, bytes) =>
  cluster.plane.store(`/registry/pods/${namespace}/${name}`, bytes);

/** The keys' order counts too. Before 1.34, JSON has null for a template's `creationTimestamp`. */
const asText = (pod) =>
  JSON.stringify(pod, (key, value) => (key === 'creationTimestamp' ? (value ?? undefined) : value), 1);

test('a list and a watch in protobuf give the same pods as JSON, whichever fields are set', async () => {
  const { client, namespace, formats, resourceVersion } = await setUp();
  const pods = fc.sample(
    randomPods(({ name }) => !kubernetesAtLeast(31) && CHANGED_IN_1_31.includes(name)),
    { seed: 1, numRuns: 30 },
  );
  for (const [index, random] of pods.entries()) {
    const pod = named(random, namespace, `pod-${100 + index}`);
    await store(pod.metadata, Buffer.from(JSON.stringify(pod)));
  }
  const events = await take(client.watch(Pods, { namespace, resourceVersion, timeoutSeconds }), pods.length);
  const expected = (await listAsJson(namespace)).map(asText);
  expect(expected).toHaveLength(pods.length);
  expect(events.map(({ object }) => asText(object))).toEqual(expected);
  expect((await client.list(Pods, { namespace, pageSize: 20 })).map(asText)).toEqual(expected);
  expect(formats({})).toEqual(['protobuf', 'protobuf', 'protobuf']);
});

test('the API server reads the same pod from protobuf as from JSON, whichever fields are set', async () => {
  const [first, second] = [await createNamespace(), await createNamespace()];
  const pods = fc.sample(
    randomPods(({ type }) => type === 'Time' || type === 'FieldsV1'),
    { seed: 2, numRuns: 30 },
  );
  for (const [index, random] of pods.entries()) {
    const pod = named(random, first, `pod-${index}`);
    await store(pod.metadata, Buffer.from(JSON.stringify(pod)));
    const twin = named(random, second, `pod-${index}`);
    await store(twin.metadata, encodePod(twin));
  }
  const read = async (namespace) =>
    (await listAsJson(namespace)).map((pod) => named(pod, '', pod.metadata.name));
  const expected = await read(first);
  expect(expected).toHaveLength(pods.length);
  expect(await read(second)).toEqual(expected);
});

test('one more pod is sent as protobuf, and stored like the first', async () => {
  const { client, namespace, formats } = await setUp();
  const first = await client.create(Pods, buildPod({ namespace, name: 'a' }));
  const { metadata } = await client.createAnother(Pods, buildPod({ namespace, name: 'b' }));
  expect(formats({}, 'content-type')).toEqual(['json', 'protobuf']);
  const second = await client.get(Pods, metadata);
  expect(metadata).toEqual({ ...second.metadata, managedFields: undefined });
  expect(second.spec.containers[0].image).toBe(first.spec.containers[0].image);
  expect(second.metadata.managedFields[0].fieldsV1).toEqual(first.metadata.managedFields[0].fieldsV1);
});

test('a refusal in protobuf is the same error as in JSON', async () => {
  const { client, namespace, formats } = await setUp();
  const pod = buildPod({ namespace, name: 'a' }, { restartPolicy: 'Sometimes' });
  const { status } = await client.create(Pods, pod).catch((error) => error);
  const error = await client.createAnother(Pods, pod).catch((thrown) => thrown);
  expect(error.code).toBe(422);
  expect({ ...error.status, apiVersion: 'v1', kind: 'Status' }).toEqual(status);
  expect(formats({})).toEqual(['json', 'protobuf']);
});

test.each([
  [{ priority: '5' }, 'PodSpec.spec.priority of type int32'],
  [{ priority: 2 ** 31 }, 'PodSpec.spec.priority of type int32'],
  [{ nodeSelector: [] }, 'PodSpec.spec.nodeSelector of type map'],
  [{ overhead: { cpu: 'much' } }, 'quantities must match'],
])('the API server says what is wrong with %j', async (spec, message) => {
  const { client, namespace } = await setUp();
  await expect(client.createAnother(Pods, buildPod({ namespace, name: 'a' }, spec))).rejects.toThrow(message);
});

test('pods are sent as JSON to a proxy that refuses protobuf', async () => {
  const { proxy, client, namespace, formats } = await setUp();
  proxy.respond({ where: ({ headers }) => headers['content-type'] === PROTOBUF }, { code: 415 });
  for (const name of ['a', 'b']) await client.createAnother(Pods, buildPod({ namespace, name }));
  expect(formats({}, 'content-type')).toEqual(['protobuf', 'json', 'json']);
});

test('pods are read from a proxy that answers in JSON all the same', async () => {
  const { proxy, client, namespace, add, resourceVersion } = await setUp();
  proxy.intercept = ({ request }) => {
    request.headers.accept = 'application/json';
    return Promise.resolve('relay');
  };
  const pod = await add('a');
  expect(await client.list(Pods, { namespace })).toEqual([pod]);
  expect(await take(client.watch(Pods, { namespace, resourceVersion, timeoutSeconds }), 1)).toEqual([
    { type: 'ADDED', object: pod },
  ]);
  const { metadata } = await client.createAnother(Pods, buildPod({ namespace, name: 'b' }));
  expect(metadata.managedFields).toBeDefined();
});

test('a projection leaves out only what it may, and marks those pods', async () => {
  const { client, namespace, add } = await setUp();
  const [a, b] = [await add('a', { hostname: 'wanted' }), await add('b', { nodeName: 'n' })];
  const fields = { spec: { nodeName: true, containers: { name: true } } };
  const lean = ({ metadata }) => ({ ...metadata, managedFields: undefined });
  const projection = {
    fields,
    needsWhole: (pod) => pod.metadata.name === 'a' && pod.spec.hostname === 'wanted',
  };
  const pods = await client.list(Pods, { namespace, projection });
  expect(pods.map(isPartial)).toEqual([false, true]);
  expect(pods).toEqual([
    { ...a, metadata: lean(a) },
    {
      ...b,
      metadata: lean(b),
      spec: { nodeName: 'n', containers: [{ name: b.spec.containers[0].name }] },
      status: {},
    },
  ]);
});

let remember = () => undefined;
afterEach(() => remember());

/** Makes the API server newer than the schema. */
function forgetField() {
  const { byName, byNumber } = messageNamed('PodSpec');
  const field = byName.get('shareProcessNamespace');
  byName.delete(field.name);
  byNumber[field.number] = undefined;
  remember = () => {
    byName.set(field.name, field);
    byNumber[field.number] = field;
  };
}

test('a pod with a field that the schema lacks reaches the API server whole', async () => {
  const { client, namespace, formats } = await setUp();
  forgetField();
  const { metadata } = await client.createAnother(
    Pods,
    buildPod({ namespace, name: 'a' }, { shareProcessNamespace: true }),
  );
  expect(formats({}, 'content-type')).toEqual(['json']);
  expect((await client.get(Pods, metadata)).spec.shareProcessNamespace).toBe(true);
});

test.each([
  [5, ['protobuf', 'json']],
  [2, ['protobuf', 'protobuf', 'json', 'json']],
])(
  'a list in pages of %i has each pod once and whole, though one has a field that the schema lacks',
  async (pageSize, expected) => {
    const { proxy, client, namespace, formats, add } = await setUp();
    const pods = [
      await add('a'),
      await add('b'),
      await add('c'),
      await add('d', { shareProcessNamespace: true }),
      await add('e'),
    ];
    forgetField();
    // A page that is read again must still be of the same moment.
    proxy.intercept = async ({ request }) => {
      if (request.headers.accept === 'application/json') await cluster.client.delete(Pods, pods[4].metadata);
      return 'relay';
    };
    const seen = [];
    await client.list(Pods, { namespace, pageSize }, (pod) => seen.push(pod));
    expect(seen).toEqual(pods);
    expect(formats({})).toEqual(expected);
  },
);

test('a watch has each pod once and whole, though one has a field that the schema lacks', async () => {
  const { client, namespace, formats, add, resourceVersion } = await setUp();
  const pods = [await add('a'), await add('b', { shareProcessNamespace: true }), await add('c')];
  forgetField();
  const events = await take(client.watch(Pods, { namespace, resourceVersion, timeoutSeconds }), pods.length);
  expect(events.map(({ object }) => object)).toEqual(pods);
  expect(formats({})).toEqual(['protobuf', 'json']);
});

test('a watch in protobuf ends with the error of a version that is too old', async () => {
  const { client, namespace, formats, add, resourceVersion } = await setUp();
  await add('a');
  await cluster.plane.expireResourceVersions();
  const events = client.watch(Pods, { namespace, resourceVersion, timeoutSeconds });
  expect(isExpired(await take(events, 1).catch((error) => error))).toBe(true);
  expect(new Set(formats({}))).toEqual(new Set(['protobuf']));
});
