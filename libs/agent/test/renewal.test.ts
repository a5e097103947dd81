// The real kubeadm, containerd and kubelet do this in the end-to-end suite. Here they fail on demand.
import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { promisify } from 'node:util';
import { Server, ServerCredentials, status } from '@grpc/grpc-js';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { eventually } from '@tutti/testing';
import { CERTIFICATE_FILES as FILES } from '../src/commands/certificates.ts';
import { RUNTIME_SERVICE } from '../src/host/cri.ts';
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
  const server = new Server();
  server.addService(RUNTIME_SERVICE, {
    ListContainers({ request }, answer) {
      if (refusal) return answer({ code: status.UNAVAILABLE, details: refusal });
      const wanted = request.filter.labels['io.kubernetes.pod.name'];
      const found = [...running].filter(([pod]) => `${pod}-${NODE}` === wanted);
      answer(null, { containers: found.map(([, id]) => ({ id })) });
    },
    StopContainer({ request }, answer) {
      const [pod] = request.id.split('/');
      stopped.push(pod);
      running.delete(pod);
      afterStop(pod);
      answer(null, {});
    },
  });
  mkdirSync(node.path('/run'));
  symlinkSync('/run', node.path('/var/run'));
  node.onClose(() => server.forceShutdown());
  const bind = promisify(server.bindAsync.bind(server));
  await bind(`unix:${node.path('/run/cri.sock')}`, ServerCredentials.createInsecure());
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
