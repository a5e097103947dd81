import { expect, test } from '@jest/globals';
import { differences } from './differences.ts';
import { asStored } from './server-defaults.ts';

const changed = (before: object, written: object): string[] => differences(before, asStored(written, before));
const pod = (container: object, spec = {}): object => ({
  ...spec,
  containers: [{ name: 'c', image: 'a:1', ...container }],
});

test('dropped defaults, empty lists and respelt quantities change nothing', () => {
  const before = pod(
    { imagePullPolicy: 'IfNotPresent', resources: { limits: { cpu: '1' } } },
    { dnsPolicy: 'ClusterFirst', securityContext: {} },
  );
  expect(changed(before, pod({ args: [], resources: { limits: { cpu: '1000m' } } }))).toEqual([]);
});

test.each([
  [pod({ imagePullPolicy: 'Always' }), pod({}), 'containers[c].imagePullPolicy'],
  [pod({}, { dnsPolicy: 'Default' }), pod({}), 'dnsPolicy'],
  [pod({}), pod({}, { automountServiceAccountToken: false }), 'automountServiceAccountToken'],
  [
    pod({ resources: { limits: { cpu: '1', memory: '1Gi' } } }),
    pod({ resources: { limits: { cpu: 1, memory: '2Gi' } } }),
    'containers[c].resources.limits.memory',
  ],
  [{ labels: { type: 'ClusterIP', a: 'b' } }, { labels: { a: 'b' } }, 'labels.type'],
  [{ env: [{ name: 'A' }, { name: 'B' }] }, { env: [{ name: 'B' }, { name: 'A' }] }, 'env'],
])('a real change stays one: %#', (before, written, path) => {
  expect(changed(before, written)).toEqual([path]);
});
