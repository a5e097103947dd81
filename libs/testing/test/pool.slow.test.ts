import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { connect } from 'node:net';
import { afterAll, afterEach, beforeAll, expect, test } from '@jest/globals';
import { ConfigMaps, KubeClient, loadClusterAccess, Pods } from '@tutti/kube';
import { ApiServerPool } from '../src/control-plane/pool.ts';
import {
  buildPod,
  eventually,
  follow,
  getText,
  processesMentioning,
  startTestCluster,
  type TestCluster,
  type TestClusterOptions,
} from '../src/index.ts';

// This file has a pool of its own, so that it knows which server it gets next.
const socketOfRun = globalThis.apiServerPoolSocket;
const reports: string[] = [];
const pool = new ApiServerPool((line) => reports.push(line));
let cluster: TestCluster;

beforeAll(async () => {
  await pool.listen();
  globalThis.apiServerPoolSocket = pool.socket;
});
afterEach(() => cluster?.stop());
afterAll(() => pool.close());

const start = async (options: TestClusterOptions = {}) =>
  (cluster = await startTestCluster({ chart: false, nodes: [], kubernetesControllers: false, ...options }));
const isGone = (folder: string) =>
  eventually(() => expect([existsSync(folder), processesMentioning(folder)]).toEqual([false, []]));

async function stopAndAwaitReset(): Promise<void> {
  await cluster.stop();
  await eventually(() => expect([pool.idleUrls, reports]).toEqual([[cluster.plane.server], []]));
}

/** Every kind, and every object of it. The server renews its own lease whenever it likes. */
async function contents(): Promise<object> {
  const kinds = (await cluster.kubectl(['api-resources', '--verbs=list', '-o=name'])).trim().split('\n');
  const listed = kinds.filter((kind) => kind !== 'componentstatuses').join(',');
  const { items } = JSON.parse(await cluster.kubectl(['get', listed, '--all-namespaces', '-o=json']));
  // On 1.30, an empty list of admission policies comes back as an item with no name.
  const objects = items
    .filter(({ metadata }) => !metadata.name?.startsWith('apiserver-'))
    .map((object) => ({ ...object, metadata: { ...object.metadata, resourceVersion: undefined } }));
  return { kinds: kinds.sort(), objects };
}

const NODE_PORT = `
apiVersion: v1
kind: Service
metadata: { name: fixed }
spec: { type: NodePort, clusterIP: 10.96.0.77, ports: [{ port: 80, nodePort: 30077 }] }
`;

const OBSTACLES = `
apiVersion: v1
kind: ConfigMap
metadata: { name: stuck, namespace: kube-system, finalizers: [example.test/never] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: guest }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin }
subjects: [{ kind: User, name: guest }]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: { name: broken }
webhooks:
  - name: broken.example.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: { service: { namespace: default, name: absent } }
    rules: [{ apiGroups: [''], apiVersions: [v1], resources: [secrets], operations: [CREATE] }]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: none }
spec:
  matchConstraints:
    resourceRules: [{ apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE] }]
  validations: [{ expression: 'false' }]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: none }
spec: { policyName: none, validationActions: [Deny] }
`;

/** Whether the server allows what OBSTACLES grants or refuses. */
async function allowed(): Promise<Record<string, boolean>> {
  const passes = (line: string) =>
    cluster.kubectl(line.split(' ')).then(
      () => true,
      () => false,
    );
  const [guest, secret, configMap] = await Promise.all([
    passes('get --raw=/api/v1/nodes --as=guest'),
    passes('create secret generic probe --dry-run=server'),
    passes('create configmap probe --dry-run=server'),
  ]);
  return { guest, secret, configMap };
}

test("Jest's setup gives each file the run's pool", () => {
  expect(existsSync(socketOfRun ?? '')).toBe(true);
});

test('the next cluster gets the same API server, with nothing left of the one before', async () => {
  const { server } = (await start()).plane;
  const pristine = await contents();
  await stopAndAwaitReset();

  await start({ chart: undefined, agent: {}, nodes: ['node-1'], kubernetesControllers: [] });
  await cluster.startManager();
  const namespace = await cluster.createNamespace();
  await cluster.client.create(Pods, buildPod({ namespace, name: 'pod' }));
  // More than one of etcd's transactions can delete.
  for (let index = 0; index < 150; index++) {
    await cluster.client.create(ConfigMaps, { metadata: { namespace, name: `map-${index}` } });
  }
  await cluster.kubectl(['label', 'namespace/default', 'changed=true']);
  await cluster.kubectl(['delete', 'clusterrole/system:heapster']);
  await cluster.kubectl(['apply', '-f', '-'], `${NODE_PORT}---${OBSTACLES}`);
  await eventually(async () =>
    expect(await allowed()).toEqual({ guest: true, secret: false, configMap: false }),
  );
  expect(await cluster.audit.requests()).not.toEqual([]);
  for (const path of ['/openapi/v2', '/openapi/v3']) {
    expect((await getText(cluster.plane.access(), path)).includes('operator.kubeadm')).toBe(true);
  }
  const managersToken = await cluster.serviceAccountKubeconfig();
  const formerManager = KubeClient.connect(loadClusterAccess(managersToken));
  await stopAndAwaitReset();

  expect((await start()).plane.server).toBe(server);
  cluster.onStop(() => formerManager.close());
  expect(await allowed()).toEqual({ guest: false, secret: true, configMap: true });
  expect(await cluster.audit.requests()).toEqual([]);
  expect(await cluster.audit.writes({ user: 'admin' })).toHaveLength(2);
  expect(await contents()).toEqual(pristine);
  for (const path of ['/openapi/v2', '/openapi/v3']) {
    expect((await getText(cluster.plane.access(), path)).includes('operator.kubeadm')).toBe(false);
  }
  await expect(formerManager.list(Pods)).rejects.toThrow(/Unauthorized/);
  // The server also keeps the allocated addresses and ports in its memory.
  await cluster.kubectl(['apply', '-f', '-'], NODE_PORT);
  await stopAndAwaitReset();
});

test('a reset deletes each object in a revision of its own, so that a watch can resume after any', async () => {
  await start();
  const names = ['a', 'b', 'c'];
  for (const name of names)
    await cluster.client.create(ConfigMaps, { metadata: { namespace: 'default', name } });
  const path = '/api/v1/namespaces/default/configmaps';
  const { metadata } = JSON.parse(await getText(cluster.plane.access(), path));
  await stopAndAwaitReset();

  const watch = `${path}?watch=true&timeoutSeconds=1&resourceVersion=${metadata.resourceVersion}`;
  const lines = (await getText(cluster.plane.access('harness'), watch)).trim().split('\n');
  const events = lines.map((line) => JSON.parse(line));
  expect(events.map(({ type, object }) => `${type} ${object.metadata.name}`)).toEqual(
    names.map((name) => `DELETED ${name}`),
  );
  expect(new Set(events.map(({ object }) => object.metadata.resourceVersion)).size).toBe(names.length);
});

test('a cluster with flags of its own leaves the pool alone', async () => {
  const idle = pool.idleUrls;
  await start({ apiServerFlags: ['--event-ttl=2h'] });
  expect(pool.idleUrls).toEqual(idle);
  expect(idle).not.toContain(cluster.plane.server);
  await cluster.stop();
  await isGone(cluster.plane.state.folder);
});

test('two clusters at once have a server each, and one that was restarted is not reused', async () => {
  const first = await start();
  try {
    expect((await start()).plane.server).not.toBe(first.plane.server);
    await first.restartApiServer(() => expect(getText(first.plane.access(), '/readyz')).rejects.toThrow());
    expect(await getText(first.plane.access(), '/readyz')).toBe('ok');
  } finally {
    await first.stop();
  }
  await isGone(first.plane.state.folder);
  await stopAndAwaitReset();
});

test('a server that a leaked client still watches is not reused', async () => {
  await start();
  const leaked = KubeClient.connect(loadClusterAccess(cluster.kubeconfig));
  const stopFollowing = follow(leaked, ConfigMaps, { changed: () => undefined });
  try {
    await eventually(async () => expect(await cluster.audit.openWatches({ user: 'admin' })).toHaveLength(1));
    await cluster.stop();
    await isGone(cluster.plane.state.folder);
    expect(reports.splice(0)).toEqual([
      expect.stringMatching(/admin still has a request open: .*configmaps/),
    ]);
  } finally {
    await stopFollowing();
    leaked.close();
  }
});

test('a server whose borrower died is not reused', async () => {
  const borrower = connect(pool.socket).setEncoding('utf8');
  borrower.write('borrow\n');
  const [reply] = await once(borrower, 'data');
  const { folder } = JSON.parse(reply).result.state;
  expect(processesMentioning(folder)).not.toEqual([]);
  borrower.destroy();
  await isGone(folder);
  expect(pool.idleUrls).toEqual([]);
});

/** Names owners of these kinds in a dry run, as a user whom admission checks, which administrators are not. */
async function blockDeletionOf(owners: { apiVersion: string; kind: string }[]): Promise<string> {
  const create = (object: object, ...flags: string[]) =>
    cluster.kubectl(['create', '-f', '-', ...flags], JSON.stringify(object));
  const apiGroups = ['', ...owners.map(({ apiVersion }) => apiVersion.split('/')[0])];
  await create({
    apiVersion: 'rbac.authorization.k8s.io/v1',
    kind: 'ClusterRole',
    metadata: { name: 'guest' },
    rules: [{ apiGroups, resources: ['*'], verbs: ['*'] }],
  });
  await cluster.kubectl(['create', 'clusterrolebinding', 'guest', '--clusterrole=guest', '--user=guest']);
  await eventually(() => cluster.kubectl(['get', 'configmaps', '--as=guest']));
  const ownerReferences = owners.map((owner) => ({
    ...owner,
    name: 'owner',
    uid: owner.kind,
    blockOwnerDeletion: true,
  }));
  const child = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'child', ownerReferences } };
  return create(child, '--as=guest', '--dry-run=server');
}

test("admission on a reused server knows the new cluster's kinds as owners", async () => {
  const owners = [
    { apiVersion: 'operator.kubeadm.x-k8s.io/v1alpha1', kind: 'Operation' },
    { apiVersion: 'example.test/v1', kind: 'Widget' },
  ];
  const widgets = {
    metadata: { name: 'widgets.example.test' },
    spec: {
      group: 'example.test',
      scope: 'Namespaced',
      names: { kind: 'Widget', plural: 'widgets' },
      versions: [
        { name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } },
      ],
    },
  };
  const { server } = (await start()).plane;
  // This fills the server's REST mapper while neither kind exists.
  await expect(blockDeletionOf(owners)).rejects.toThrow('cannot find RESTMapping');
  await stopAndAwaitReset();

  await start({ chart: undefined, controllers: ['runtimetaskgroup'], crds: [widgets] });
  expect(cluster.plane.server).toBe(server);
  expect(await blockDeletionOf(owners)).toContain('configmap/child created');
  // A restarted server is thrown away, so that no reset outlasts this file.
  await cluster.restartApiServer();
});
