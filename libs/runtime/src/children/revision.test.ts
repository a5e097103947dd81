import { revisionOf } from './revision.ts';

test.each([
  [
    { resources: { limits: { cpu: 0.5, memory: '1024Mi' } } },
    { resources: { limits: { cpu: '500m', memory: '1Gi' } } },
  ],
  [{ requests: { cpu: 1 } }, { requests: { cpu: '1' } }],
  [{ initContainers: [{ name: 'a' }] }, { initContainers: [{ name: 'a', resources: {}, env: [] }] }],
  [{ ports: [{ containerPort: 1 }] }, { ports: [{ containerPort: 1, protocol: 'TCP' }] }],
  [
    { mount: { name: 'a', readOnly: false, subPath: '' } },
    { mount: { name: 'a' }, metadata: { creationTimestamp: null, labels: {} } },
  ],
  [
    { resourceFieldRef: { resource: 'limits.cpu' } },
    { resourceFieldRef: { resource: 'limits.cpu', divisor: '0' } },
  ],
])('%j and %j replace no pod', (a, b) => {
  expect(revisionOf(a)).toBe(revisionOf(b));
});

test.each([
  [{ limits: { cpu: '500m' } }, { limits: { cpu: '501m' } }],
  [{ env: [{ name: 'A', value: '1k' }] }, { env: [{ name: 'A', value: '1000' }] }],
  [{ volume: { name: 'a', emptyDir: {} } }, { volume: { name: 'a' } }],
  [{ nodeSelector: { gpu: '' } }, {}],
  [{ securityContext: { runAsUser: 0 } }, {}],
  [{ automountServiceAccountToken: false }, {}],
  [{ args: ['a', ''] }, { args: ['a'] }],
  [{ protocol: 'UDP' }, {}],
])('%j and %j differ', (a, b) => {
  expect(revisionOf(a)).not.toBe(revisionOf(b));
});
