// The real kubeadm, containerd and kubelet do this in the end-to-end suite. Here they fail on demand.
import { once } from 'node:events';
import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { createServer } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { eventually } from '@tutti/testing';
import { CERTIFICATE_FILES as FILES } from '../src/commands/certificates.ts';
import { framed } from '../src/host/cri.ts';
import { encodeFields, valuesOf } from '../src/host/protobuf.ts';
import { NEW, NODE, TestNode } from './test-node.ts';

const USES = {
  etcd: FILES['etcd-server'],
  'kube-apiserver': FILES.apiserver,
  'kube-scheduler': FILES['scheduler.conf'],
};

let node: TestNode;
/** The id of each pod's running container. */
let running: Map<string, string>;
let unhealthy: Set<string>;
let stopped: string[];
let afterStop: (pod: string) => void;
let refusal: string | undefined;

const renewing = (...files: string[]) =>
  node.install('kubeadm', NEW, files.map((file) => `echo renewed >>"$root${file}"`).join('\n'));
const renew = (commands: string[] = [], options = {}) =>
  node.run('kubeadmRenewCertificates', { commands }, options);
const startAgain = (pod: string) => void running.set(pod, `${pod}/${stopped.length}`);

async function serveRuntime(): Promise<void> {
  const server = createServer().on('stream', async (stream, headers) => {
    const [first] = valuesOf((await buffer(stream)).subarray(5), 1) as [Buffer];
    if (refusal) return stream.respond({ 'grpc-status': '14', 'grpc-message': refusal }, { endStream: true });
    let ids: string[] = [];
    if (headers[':path']!.endsWith('/StopContainer')) {
      const pod = String(first).split('/')[0]!;
      stopped.push(pod);
      running.delete(pod);
      afterStop(pod);
    } else ids = [...running].filter(([pod]) => first.includes(`${pod}-${NODE}`)).map(([, id]) => id);
    stream.respond({}, { waitForTrailers: true });
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': '0' }));
    stream.end(framed(encodeFields(ids.map((id) => [1, [[1, id]]]))));
  });
  mkdirSync(node.path('/run'));
  symlinkSync('/run', node.path('/var/run'));
  node.onClose(() => server.close());
  await once(server.listen(node.path('/run/cri.sock')), 'listening');
}

beforeEach(async () => {
  node = await TestNode.start();
  [running, unhealthy, stopped, afterStop, refusal] = [new Map(), new Set(), [], startAgain, undefined];
  const port = await node.serve(({ url }, response) =>
    response.writeHead(unhealthy.has(url!.slice(1)) ? 503 : 200).end(),
  );
  for (const [name, file] of Object.entries(USES)) {
    const container = {
      name,
      command: [name, `--file=${file}`],
      readinessProbe: { httpGet: { port, path: `/${name}` } },
    };
    const manifest = { metadata: { name }, spec: { hostNetwork: true, containers: [container] } };
    node.write(`/etc/kubernetes/manifests/${name}.yaml`, JSON.stringify(manifest));
    node.write(file, 'old');
    startAgain(name);
  }
  renewing(...Object.values(USES));
  await serveRuntime();
});
afterEach(() => node.close());

test('the next pod is stopped only once the last has a new container, and that is healthy', async () => {
  afterStop = () => undefined;
  const work = renew();
  await eventually(() =>
    expect(node.printed.at(-1)).toBe('Waiting for etcd: the kubelet has not started a new container'),
  );
  unhealthy.add('etcd');
  startAgain('etcd');
  await eventually(() => expect(node.printed.at(-1)).toMatch(/^Waiting for etcd: .* answers HTTP 503/));
  expect(stopped).toEqual(['etcd']);
  afterStop = startAgain;
  unhealthy.clear();
  expect(await work).toBe(
    'Renewed apiserver, scheduler.conf, etcd-server, and restarted etcd, kube-apiserver, kube-scheduler',
  );
  expect(stopped).toEqual(Object.keys(USES));
});

test('a pod that never comes back holds the rest until the deadline, and a retry waits for it', async () => {
  afterStop = () => undefined;
  const deadline = new AbortController();
  const first = renew([], { signal: deadline.signal });
  await eventually(() => expect(node.printed.at(-1)).toMatch(/^Waiting for etcd/));
  deadline.abort(new Error('too late'));
  await expect(first).rejects.toThrow('too late');

  node.printed.length = 0;
  const second = renew();
  await eventually(() => expect(node.printed.at(-1)).toMatch(/^Waiting for etcd/));
  expect(stopped).toEqual(['etcd']);
  afterStop = startAgain;
  startAgain('etcd');
  await second;
  expect(stopped).toEqual(Object.keys(USES));
});

test('only the users of the named certificates restart', async () => {
  await renew(['scheduler.conf', 'apiserver', 'apiserver']);
  expect(node.calls.map((call) => call.split(' ')[2])).toEqual(['scheduler.conf', 'apiserver']);
  expect(stopped).toEqual(['kube-apiserver', 'kube-scheduler']);
});

test('a certificate that kubeadm passes over fails the command, after the others are in use', async () => {
  renewing(FILES.apiserver);
  await expect(renew()).rejects.toThrow('kubeadm did not renew scheduler.conf, etcd-server');
  expect(stopped).toEqual(['kube-apiserver']);
});

test('nothing more is stopped once the kubelet is unwell', async () => {
  afterStop = (pod) => {
    startAgain(pod);
    node.isKubeletHealthy = false;
  };
  await expect(renew()).rejects.toThrow('The kubelet is not healthy');
  expect(stopped).toEqual(['etcd']);
});

test.each<[string, () => unknown, string[], string | RegExp]>([
  [
    'a missing certificate',
    () => undefined,
    ['apiserver', 'etcd-peer'],
    'has no /etc/kubernetes/pki/etcd/peer.crt',
  ],
  [
    'a worker',
    () => rmSync(node.path('/etc/kubernetes'), { recursive: true }),
    [],
    'no certificate of a control plane',
  ],
  [
    'another certificatesDir',
    () => {
      rmSync(node.path('/etc/kubernetes/pki'), { recursive: true });
      node.write('/etc/kubernetes/scheduler.conf', 'old');
    },
    [],
    'certificatesDir is not supported',
  ],
  [
    'a missing socket',
    () => rmSync(node.path('/run/cri.sock')),
    [],
    /socket \/run\/cri.sock: .*connect ENOENT/,
  ],
  [
    'a runtime that refuses',
    () => (refusal = 'not initialised'),
    [],
    /ListContainers failed .*: not initialised/,
  ],
  ['an unwell kubelet', () => (node.isKubeletHealthy = false), [], 'The kubelet is not healthy'],
  [
    'a broken manifest',
    () => node.write('/etc/kubernetes/manifests/x', `a: [${FILES.apiserver}`),
    [],
    'manifests/x cannot be read',
  ],
])('%s shows before anything is renewed, and in a dry run', async (_, arrange, commands, message) => {
  arrange();
  for (const dryRun of [true, false]) await expect(renew(commands, { dryRun })).rejects.toThrow(message);
  expect([...node.calls, ...stopped]).toEqual([]);
});

test('a dry run runs and stops nothing', async () => {
  expect(await renew(['etcd-server'], { dryRun: true })).toBe(
    'Would run kubeadm certs renew etcd-server, and restart etcd',
  );
  expect([...node.calls, ...stopped]).toEqual([]);
});
