import { formatTime, type Pod } from '@tutti/kube';
import type { DaskJob, OfficialCluster } from '../kinds.ts';
import { judgeStartup, lacksQuota } from './startup.ts';

const NOW = Date.parse('2025-01-01T01:00:00Z');
const ago = (seconds: number): string => formatTime(new Date(NOW - seconds * 1000));

interface PodCase {
  age?: number;
  readyFor?: number;
  args?: string[];
  status?: object;
  metadata?: object;
}

function podOf(container: object, { age = 100, readyFor, args, status, metadata }: PodCase = {}): Pod {
  const ready = {
    type: 'Ready',
    status: readyFor ? 'True' : 'False',
    lastTransitionTime: ago(readyFor ?? age),
  };
  const containerStatuses = [{ name: 'dask', image: 'dask:1', restartCount: 0, ...container }];
  return {
    metadata: { name: 'calc', ...metadata },
    spec: { nodeName: 'a', containers: [{ name: 'dask', args }] },
    status: { startTime: ago(age), conditions: [ready], containerStatuses, ...status },
  } as Pod;
}

const waiting = (reason: string, message?: string) => ({ state: { waiting: { reason, message } } });
const running = (seconds: number) => ({ state: { running: { startedAt: ago(seconds) } } });
const crashed = (times: number, secondsAgo = 1, exitCode = 2, ranFor = 1) => ({
  ...waiting('CrashLoopBackOff'),
  restartCount: times - 1,
  lastState: { terminated: { exitCode, startedAt: ago(secondsAgo + ranFor), finishedAt: ago(secondsAgo) } },
});
const up = (seconds: number): Pod => podOf(running(seconds), { readyFor: seconds });
const UNPULLED = podOf(waiting('ErrImagePull'));
const UNSCHEDULED = { metadata: { name: 'late' }, spec: { containers: [{ name: 'dask' }] } } as Pod;

interface Case {
  scheduler?: Pod;
  workers?: Pod[];
  /** The type, reason and message of a condition of the cluster. */
  condition?: string[];
  status?: DaskJob['status'];
  problem?: { reason: string; message: string };
  isReleased?: boolean;
}

function judgeAt(now: number, given: Case) {
  const { scheduler = up(60), workers = [], condition, status, problem, isReleased = false } = given;
  const [type, reason, message] = condition ?? [];
  const cluster = {
    metadata: { generation: 1 },
    spec: { worker: { replicas: 1 } },
    status: { observedGeneration: 1, conditions: [{ type, status: 'False', reason, message }] },
  } as OfficialCluster;
  const job = {
    metadata: { generation: 1 },
    status: { observedGeneration: 1, ...status },
  } as DaskJob;
  const pods = { schedulers: [scheduler], workers };
  return judgeStartup({ job, cluster, pods, problem, isReleased, now });
}

/** For faults that were first seen 40 s ago. */
function judge(given: Case) {
  const { startupFaults } = judgeAt(NOW - 40_000, given).fields;
  return judgeAt(NOW, { ...given, status: { startupFaults, ...given.status } });
}

test.each<[string, Case, string]>([
  ['pulls that keep failing', { scheduler: UNPULLED }, 'ImagePullBackOff'],
  [
    'a missing image',
    { scheduler: podOf(waiting('ImagePullBackOff', 'Back-off pulling image: not found')) },
    'ImagePullBackOff',
  ],
  [
    'a missing Secret',
    { scheduler: podOf(waiting('CreateContainerConfigError')) },
    'CreateContainerConfigError',
  ],
  ['a third crash', { scheduler: podOf(crashed(3)) }, 'CrashLoopBackOff'],
  [
    'a dropped command',
    { scheduler: podOf(crashed(3, 1, 127), { args: ['dask-scheduler'] }) },
    'CommandNotFound',
  ],
  [
    'a crashing init container',
    { workers: [podOf(waiting('PodInitializing'), { status: { initContainerStatuses: [crashed(3)] } })] },
    'CrashLoopBackOff',
  ],
  [
    'workers that all crash',
    { workers: [podOf(crashed(3)), podOf(crashed(4))], isReleased: true },
    'CrashLoopBackOff',
  ],
  [
    'workers that keep exiting with 0',
    {
      workers: [
        podOf(
          { state: { terminated: { exitCode: 0 } } },
          { metadata: { annotations: { 'tutti.operator/early-failures': '2' } } },
        ),
      ],
    },
    'CrashLoopBackOff',
  ],
  ['a bad image in the workers that have a node', { workers: [UNPULLED, UNSCHEDULED] }, 'ImagePullBackOff'],
  ['an invalid scheduler', { condition: ['SchedulerReady', 'InvalidSpec', 'is invalid'] }, 'InvalidSpec'],
  [
    'workers that a policy forbids',
    { condition: ['WorkersReady', 'Forbidden', 'violates PodSecurity'] },
    'Forbidden',
  ],
  [
    'a limit that a quota demands',
    { condition: ['SchedulerReady', 'FailedCreate', 'failed quota: a: must specify cpu'] },
    'FailedCreate',
  ],
  ['an invalid runner', { problem: { reason: 'InvalidSpec', message: 'is invalid' } }, 'InvalidSpec'],
  ['a forbidden runner', { problem: { reason: 'Forbidden', message: 'violates PodSecurity' } }, 'Forbidden'],
  [
    'a scheduler that was seen Ready once, before the manager was down for an hour',
    {
      scheduler: podOf(crashed(9), { age: 4000 }),
      workers: [podOf(running(4000), { age: 4000 })],
      status: { clusterUpTime: ago(3600) },
    },
    'CrashLoopBackOff',
  ],
  [
    'a runner that lacks what a quota demands, beside a stable cluster',
    {
      problem: { reason: 'QuotaExceeded', message: 'failed quota: a: must specify cpu' },
      status: { longestUpSeconds: 600 },
    },
    'QuotaExceeded',
  ],
  [
    'workers that install packages for 40 s and then exit with an error',
    { workers: [podOf(crashed(3, 1, 2, 40))], status: { clusterUpTime: ago(41), longestUpSeconds: 40 } },
    'CrashLoopBackOff',
  ],
  [
    'a worker that was seen running once, before the manager was down for an hour',
    {
      scheduler: up(4000),
      workers: [podOf(crashed(9, 1, 137), { age: 4000 })],
      status: { clusterUpTime: ago(3600) },
    },
    'CrashLoopBackOff',
  ],
])('a job fails for %s', (_, given, reason) => {
  expect(judge(given).failure?.reason).toBe(reason);
});

test.each<[string, Case]>([
  ['a slow pull', { scheduler: podOf(waiting('ContainerCreating'), { age: 3000 }) }],
  [
    'a slow pull after a failed one',
    { scheduler: podOf(waiting('ImagePullBackOff', 'Back-off pulling image')) },
  ],
  [
    'an overloaded runtime',
    { scheduler: podOf(waiting('CreateContainerError', 'context deadline exceeded')) },
  ],
  ['a scheduler that is slow to be Ready', { scheduler: podOf(running(3000), { age: 3000 }) }],
  ['two crashes', { scheduler: podOf(crashed(2)) }],
  ['a scheduler that runs after many', { scheduler: podOf({ ...crashed(9), ...running(1) }) }],
  ['an eviction', { scheduler: podOf(crashed(3), { status: { phase: 'Failed' } }) }],
  ['a node', { scheduler: UNSCHEDULED, workers: [UNSCHEDULED] }],
  ['a quota', { condition: ['WorkersReady', 'QuotaExceeded', 'exceeded quota: few'] }],
  ['a gang', { condition: ['SchedulerReady', 'WaitingForGang', 'room for 2 of 3'] }],
  ['a webhook that is down', { condition: ['SchedulerReady', 'FailedCreate', 'failed calling webhook'] }],
  ['one good worker', { workers: [UNPULLED, podOf(waiting('ContainerCreating'))] }],
  ['workers that have no scheduler yet', { scheduler: UNSCHEDULED, workers: [podOf(crashed(5))] }],
  ['workers that crashed before it came', { workers: [podOf(crashed(5, 70))] }],
  [
    "a worker's sidecar",
    {
      workers: [podOf({}, { status: { containerStatuses: [{ name: 'dask', ...running(5) }, crashed(5)] } })],
    },
  ],
  ['a cluster that had started', { workers: [UNPULLED], status: { clusterUpTime: ago(30) } }],
  [
    'a started worker that is killed now and then',
    { workers: [podOf(crashed(9, 1, 137))], status: { longestUpSeconds: 40 } },
  ],
  ['one that ends by its lifetime', { workers: [podOf(crashed(9, 1, 0))], status: { longestUpSeconds: 40 } }],
  ['errors in a stable cluster', { workers: [podOf(crashed(9))], status: { longestUpSeconds: 600 } }],
  ['a runner that waits for quota', { problem: { reason: 'QuotaExceeded', message: 'exceeded quota: few' } }],
  [
    "the manager's own permissions",
    { problem: { reason: 'Forbidden', message: 'User "tutti" cannot create resource "pods"' } },
  ],
  ['a runner that a webhook denies', { problem: { reason: 'InvalidSpec', message: 'denied the request' } }],
  ['a name that is taken', { problem: { reason: 'NameConflict', message: '' } }],
  ['an edit that may be the remedy', { scheduler: podOf(crashed(3)), status: { observedGeneration: 0 } }],
  [
    'a refused edit beside a running runner',
    { condition: ['SchedulerReady', 'InvalidSpec', ''], isReleased: true },
  ],
])('a job does not fail for %s', (_, given) => {
  expect(judge(given).failure).toBeUndefined();
});

test('a fault gets 30 s from when it is first seen, and its clock goes with it', () => {
  expect(judgeAt(NOW, { scheduler: UNPULLED })).toEqual({
    fields: { startupFaults: [{ id: expect.stringMatching(/^scheduler-/) as string, since: ago(0) }] },
    requeueAfterMs: 30_000,
  });
  expect(judge({ scheduler: podOf(crashed(3), { age: 20 }) })).toEqual({
    fields: {},
    requeueAfterMs: 10_000,
  });
});

test('a worker that is Ready only between its crashes does not make the cluster count as started', () => {
  const { fields } = judge({ workers: [up(2)] });
  expect(fields).toEqual({ clusterUpTime: ago(2) });
  expect(judge({ workers: [podOf(crashed(1))], status: fields }).fields).toEqual({ longestUpSeconds: 1 });
});

const PULLING_AGAIN = podOf(waiting('ImagePullBackOff', 'Back-off pulling image'));
const OTHER = { metadata: { name: 'other' } };

test.each<[string, Case, Case]>([
  ["the scheduler's", { scheduler: PULLING_AGAIN }, { scheduler: PULLING_AGAIN, workers: [UNPULLED] }],
  ["an earlier pod's", { scheduler: podOf(waiting('ErrImagePull'), OTHER) }, { scheduler: UNPULLED }],
  ['its own earlier', { workers: [podOf(waiting('CreateContainerConfigError'))] }, { workers: [UNPULLED] }],
  [
    "another worker's",
    { workers: [podOf(crashed(3), OTHER)] },
    { workers: [podOf(crashed(3), OTHER), UNPULLED] },
  ],
])("a pod's first failed pull gets its 30 s, whatever %s fault", (_, before, after) => {
  const { fields, failure } = judgeAt(NOW, { ...after, status: judgeAt(NOW - 60_000, before).fields });
  expect(failure).toBeUndefined();
  expect(judgeAt(NOW + 30_000, { ...after, status: fields }).failure).toBeDefined();
});

test.each<[string, Pod[], object]>([
  ['goes on', [up(700)], { clusterUpTime: ago(700) }],
  ['ends in a crash', [podOf(crashed(1, 50, 2, 650), { age: 700 })], { longestUpSeconds: 650 }],
  ['ends in an eviction', [UNPULLED], { longestUpSeconds: 700 }],
])('a long run that %s is remembered', (_, workers, fields) => {
  const status = { clusterUpTime: ago(700) };
  expect(judge({ scheduler: up(700), workers, status }).fields).toEqual(fields);
});

test("only a gang's scheduler needs the quota of its workers", () => {
  const conditions = [
    { type: 'SchedulerReady', status: 'False' },
    { type: 'WorkersReady', status: 'False', message: 'exceeded quota: few' },
  ];
  const lacks = (startAsGang: boolean) =>
    lacksQuota({ spec: { startAsGang }, status: { conditions } } as OfficialCluster);
  expect([lacks(true), lacks(false)]).toEqual([true, false]);
});
