import type { Pod } from '@tutti/kube';
import type { Scheduler } from '../model.ts';
import { aliveSchedulers, mayHaveServed, reportScheduler } from './state.ts';

const scheduler = {
  container: 'scheduler',
  portNames: { dashboard: 'http-dashboard' },
  service: {},
} as Scheduler;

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

test.each([
  ['has been unready since before it started', 'False', '00', {}, false],
  ['turned unready later', 'False', '20', {}, true],
  ['is Ready', 'True', '00', {}, true],
  ['gets traffic while unready', 'False', '00', { publishNotReadyAddresses: true }, true],
  ['does not say when it turned unready', 'False', 'xx', {}, true],
])('whether a scheduler that %s may have been given work', (_, status, second, service, expected) => {
  const conditions = [{ type: 'Ready', status, lastTransitionTime: `2030-01-01T00:00:${second}Z` }];
  const containerStatuses = [
    { name: 'scheduler', state: { running: { startedAt: '2030-01-01T00:00:10Z' } } },
  ];
  const pod = { status: { conditions, containerStatuses } } as Pod;
  expect(mayHaveServed({ ...scheduler, service }, pod)).toBe(expected);
});

test.each([
  [29, undefined],
  [31, 'SchedulerPodStuck'],
])('a scheduler pod that is listed %i s past its grace period gives %s', (seconds, reason) => {
  const deletionTimestamp = '2030-01-01T00:00:00Z';
  const pods = [{ metadata: { name: 's', deletionTimestamp }, spec: { nodeName: 'dead' } } as Pod];
  const now = Date.parse(deletionTimestamp) + seconds * 1000;
  expect(reportScheduler(scheduler, {}, { owned: true, pods, settled: true }, now).warning?.reason).toBe(
    reason,
  );
});
