import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import {
  ConfigMaps,
  isExpired,
  KubeClient,
  loadClusterAccess,
  Namespaces,
  Pods,
  type Resource,
} from '@tutti/kube';
import { etcdSocket } from '../src/control-plane/etcd.ts';
import {
  buildPod,
  eventually,
  getText,
  processesMentioning,
  startTestCluster,
  type TestCluster,
} from '../src/index.ts';

const Widgets: Resource = {
  group: 'example.test',
  version: 'v1',
  kind: 'Widget',
  plural: 'widgets',
  namespaced: true,
};
const widgetCrd = {
  metadata: { name: 'widgets.example.test' },
  spec: {
    group: 'example.test',
    scope: 'Namespaced',
    names: { kind: 'Widget', plural: 'widgets' },
    versions: [{ name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: { type: 'object' } } }],
  },
};

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, crds: [widgetCrd] });
});
afterAll(() => cluster.stop());

const apply = (namespace: string, object: object): Promise<string> =>
  cluster.kubectl(['apply', '-n', namespace, '-f', '-'], JSON.stringify(object));

test('the garbage collector knows the CRDs', async () => {
  const namespace = await cluster.createNamespace();
  const { apiVersion, kind, metadata } = await cluster.client.create(Widgets, {
    metadata: { namespace, name: 'w' },
  });
  const child = await cluster.client.create(ConfigMaps, {
    metadata: {
      namespace,
      name: 'child',
      ownerReferences: [{ apiVersion, kind, name: 'w', uid: metadata.uid }],
    },
  });
  await cluster.client.delete(Widgets, metadata);
  await eventually(async () => expect(await cluster.client.find(ConfigMaps, child.metadata)).toBeUndefined());
});

test('StatefulSets and Jobs run, and go with their namespace', async () => {
  const namespace = await cluster.createNamespace();
  const labels = { app: 'set' };
  const template = (restartPolicy: string): object => ({
    spec: buildPod({ name: 'any' }, { restartPolicy }).spec,
  });
  cluster.nodes.addWorkload({
    matches: (pod) => pod.metadata.labels?.['job-name'] === 'job',
    start(_pod, handle) {
      handle.exit(0);
      return () => undefined;
    },
  });
  await apply(namespace, {
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: { name: 'job' },
    spec: { template: template('Never') },
  });
  await apply(namespace, {
    apiVersion: 'apps/v1',
    kind: 'StatefulSet',
    metadata: { name: 'set' },
    spec: {
      replicas: 2,
      selector: { matchLabels: labels },
      template: { metadata: { labels }, ...template('Always') },
    },
  });
  await cluster.kubectl(['wait', '-n', namespace, '--timeout=60s', '--for=condition=Complete', 'job/job']);
  await cluster.kubectl([
    'wait',
    '-n',
    namespace,
    '--timeout=60s',
    '--for=jsonpath={.status.readyReplicas}=2',
    'sts/set',
  ]);

  await cluster.client.delete(Namespaces, { name: namespace });
  await eventually(async () =>
    expect(await cluster.client.find(Namespaces, { name: namespace })).toBeUndefined(),
  );
});

test('the audit log has the writes, the open watches and the refusals by RBAC, but not those by a quota', async () => {
  const namespace = await cluster.createNamespace();
  const kubectl = (line: string): Promise<string> => cluster.kubectl([...line.split(' '), '-n', namespace]);
  await kubectl('create role writer --verb=create,list,watch,delete --resource=pods,configmaps');
  await kubectl(`create rolebinding writer --role=writer --serviceaccount=${namespace}:default`);
  await kubectl('create quota none --hard=pods=0');
  await kubectl('wait quota/none --timeout=60s --for=jsonpath={.status.used.pods}=0');
  const kubeconfig = await cluster.serviceAccountKubeconfig({ namespace, name: 'default' });
  const client = KubeClient.connect(loadClusterAccess(kubeconfig));
  cluster.onStop(() => client.close());
  await client.create(ConfigMaps, { metadata: { namespace, name: 'before' } });

  const filter = { user: `system:serviceaccount:${namespace}:default`, since: await cluster.audit.mark() };
  const { metadata } = await client.create(ConfigMaps, { metadata: { namespace, name: 'owner' } });
  const owner = {
    apiVersion: 'v1',
    kind: 'ConfigMap',
    name: 'owner',
    uid: metadata.uid,
    blockOwnerDeletion: true,
  };
  await expect(client.create(Pods, buildPod({ namespace, name: 'over' }))).rejects.toThrow('exceeded quota');
  await expect(
    client.create(ConfigMaps, { metadata: { namespace, name: 'owned', ownerReferences: [owner] } }),
  ).rejects.toThrow('blockOwnerDeletion');
  await expect(client.list(Widgets)).rejects.toThrow('forbidden');
  const watch = client.watch(ConfigMaps, { namespace });
  await watch.next();

  expect(await cluster.audit.writes(filter)).toMatchObject([
    { verb: 'create', resource: 'configmaps', namespace, name: 'owner', code: 201 },
    { resource: 'pods', code: 403 },
    { name: 'owned', code: 403 },
  ]);
  expect(await cluster.audit.forbidden(filter)).toMatchObject([
    { name: 'owned' },
    { resource: 'widgets.example.test' },
  ]);
  expect(await cluster.audit.openWatches(filter)).toMatchObject([{ resource: 'configmaps' }]);
  await watch.return(undefined);
  await eventually(async () => expect(await cluster.audit.openWatches(filter)).toEqual([]));
});

test('a failing kubectl throws with its output', async () => {
  await expect(cluster.kubectl(['get', 'pod', 'absent'])).rejects.toThrow(
    /kubectl ended with code 1:\n.*NotFound/,
  );
});

describe('another user of the machine', () => {
  const run = promisify(execFile);
  const onLinux = process.platform === 'linux' ? test : test.skip;
  const asRoot = process.platform === 'linux' && process.getuid?.() === 0 ? test : test.skip;

  onLinux('finds no port of etcd', async () => {
    const { stdout } = await run('ps', ['-A', '-ww', '-o', 'pid=,args=']);
    const line = stdout
      .split('\n')
      .find((each) => each.includes(`--data-dir=${cluster.plane.state.folder}/`));
    const files = `/proc/${parseInt(line!)}/fd`;
    const sockets = readdirSync(files).flatMap(
      (fd) => /^socket:\[(\d+)/.exec(readlinkSync(`${files}/${fd}`))?.[1] ?? [],
    );
    const unixSockets = readFileSync('/proc/net/unix', 'utf8').split(/\s+/);
    expect(sockets).not.toEqual([]);
    expect(sockets.filter((inode) => !unixSockets.includes(inode))).toEqual([]);
  });

  asRoot("is refused at etcd's socket (this needs root, to become that user)", async () => {
    // The folder that holds Node may be closed to that user, so it starts as root.
    const script = `process.setgroups([]); process.setgid(65534); process.setuid(65534);
      net.connect(process.argv[1], () => process.exit()).on('error', ({ code }) => console.log(code));`;
    const { stdout } = await run(process.execPath, ['-e', script, etcdSocket(cluster.plane.state)]);
    expect(stdout).toBe('EACCES\n');
  });

  test('can read no key or token, in a file or on a command line', () => {
    const { state, sandbox, kubeconfig } = cluster.plane;
    const paths = [
      state.folder,
      sandbox.folder,
      kubeconfig,
      state.tokenFile,
      state.serviceAccountKey,
      state.keyFile,
    ];
    expect(paths.filter((path) => (statSync(path).mode & 0o077) !== 0)).toEqual([]);
    expect(Object.values(state.tokens).flatMap(processesMentioning)).toEqual([]);
  });

  test('is refused by the API server, also through the proxy', async () => {
    const proxy = await cluster.startProxy();
    for (const server of [cluster.plane.server, proxy.url]) {
      await expect(getText({ ...cluster.plane.access(), server, token: '' }, '/version')).rejects.toThrow(
        '401',
      );
    }
  });
});

test('old resource versions and continue tokens can be made to expire', async () => {
  const pages = cluster.client.pages(Namespaces, { pageSize: 1 });
  const { resourceVersion } = (await pages.next()).value as { resourceVersion: string };
  const watch = cluster.client.watch(Namespaces);
  await watch.next();

  await cluster.expireResourceVersions();

  expect(await cluster.audit.openWatches({ user: 'admin' })).toEqual([]);
  await watch.return(undefined);
  expect(await pages.next().catch(isExpired)).toBe(true);
  expect(await cluster.client.watch(Namespaces, { resourceVersion }).next().catch(isExpired)).toBe(true);
});
