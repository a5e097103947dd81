import type { Pod } from '@tutti/kube';
import type { Scheduler } from './model.ts';
import { aliveSchedulers, endpointOf } from './scheduler-state.ts';

const scheduler = { container: 'scheduler' } as Scheduler;

test.each([
  ['/health', 'http-dashboard', ''],
  ['/a/b/health', 'http-dashboard', '/a/b'],
  ['/a/health', 1234, '/a'],
  ['/sidecar/health', 15020, ''],
  ['/a?b=/health', 1234, ''],
])('a probe of %s on port %s means the prefix "%s"', (path, port, prefix) => {
  const ports = [{ name: 'http-dashboard', containerPort: 1234 }];
  const containers = [
    { name: 'sidecar' },
    { name: 'scheduler', ports, readinessProbe: { httpGet: { path, port } } },
  ];
  const pod = { spec: { containers } } as Pod;
  expect(endpointOf(scheduler, pod)).toEqual({ pod, port: 1234, prefix });
});

test.each([
  ['runs, Ready or not', { running: {} }, undefined, 1],
  ['is between crashes', { waiting: { reason: 'CrashLoopBackOff' } }, undefined, 0],
  ['is being deleted', { running: {} }, '2030-01-01T00:00:00Z', 0],
])('whether a scheduler that %s may hold results', (_, state, deletionTimestamp, alive) => {
  const status = { phase: 'Running', containerStatuses: [{ name: 'scheduler', state }] };
  expect(aliveSchedulers(scheduler, [{ metadata: { deletionTimestamp }, status } as Pod])).toHaveLength(
    alive,
  );
});
