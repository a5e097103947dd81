import { expect, test } from '@jest/globals';
import { containersUsing } from './static-pods.ts';

const FILE = '/etc/kubernetes/admin.conf';

function manifest(container: object, spec: object = {}, name = 'a') {
  const containers = [{ name: 'main', args: [`--kubeconfig=${FILE}`], ...container }];
  const pod = {
    metadata: { name, namespace: 'kube-system' },
    spec: { hostNetwork: true, containers, ...spec },
  };
  return { path: `${name}.yaml`, text: JSON.stringify(pod) };
}

const users = (...manifests: ReturnType<typeof manifest>[]) => containersUsing([FILE], manifests, 'n1');
const volume = (path: string) => ({ volumes: [{ name: 'v', hostPath: { path } }] });
const mount = { args: null, volumeMounts: [{ name: 'v' }] };

test.each<[string, object, object, boolean]>([
  ['a flag', {}, {}, true],
  ['a word of a script', { args: null, command: ['sh', '-c', `run ${FILE} now`] }, {}, true],
  ['a variable', { args: [], env: [{ name: 'A' }, { name: 'KUBECONFIG', value: FILE }] }, {}, true],
  ['a mount of the file', mount, volume(FILE), true],
  ['a mount of its folder', mount, volume('/etc/kubernetes'), false],
  ["another container's mount", { args: [] }, volume(FILE), false],
  ['a longer name', { args: [`--kubeconfig=${FILE}.old`] }, {}, false],
])('%s: %j %j is a use: %s', (_, container, spec, isUse) => {
  expect(users(manifest(container, spec))).toHaveLength(Number(isUse));
});

test('etcd goes first, other pods last, and a copied manifest counts once', () => {
  const found = users(
    ...['a', 'kube-scheduler', 'kube-apiserver', 'etcd', 'etcd'].map((name) => manifest({}, {}, name)),
  );
  expect(found.map(({ pod }) => pod)).toEqual(['etcd-n1', 'kube-apiserver-n1', 'kube-scheduler-n1', 'a-n1']);
  expect(found[0]).toMatchObject({ namespace: 'kube-system', container: 'main', graceSeconds: 30 });
});

const get = (fields: object) => ({ httpGet: { port: 1, ...fields } });

test.each<[object, object, string | undefined]>([
  [
    { livenessProbe: get({ path: '/livez' }), readinessProbe: get({ path: '/readyz?a=b' }) },
    {},
    'http://127.0.0.1:1/readyz?a=b',
  ],
  [
    { livenessProbe: get({ scheme: 'HTTPS', host: 'fd00::1', path: 'livez' }) },
    {},
    'https://[fd00::1]:1/livez',
  ],
  [{ startupProbe: get({ port: 'p' }), ports: [{ name: 'p', containerPort: 2 }] }, {}, 'http://127.0.0.1:2/'],
  [{ livenessProbe: get({}) }, { hostNetwork: false }, undefined],
  [{ livenessProbe: { exec: { command: ['true'] } } }, {}, undefined],
])('%j in %j is probed at %s', (container, spec, url) => {
  expect(users(manifest(container, spec))[0]!.health?.href).toBe(url);
});

test('a pod that could not be restarted and checked is refused, and one that uses nothing is not read', () => {
  expect(() => users(manifest({}, { restartPolicy: 'Never' }))).toThrow('a.yaml has the restartPolicy Never');
  expect(() => users(manifest({ livenessProbe: get({ port: 'p' }) }))).toThrow('probes the port p');
  expect(users({ path: 'notes.txt', text: '[ no YAML' })).toEqual([]);
});
