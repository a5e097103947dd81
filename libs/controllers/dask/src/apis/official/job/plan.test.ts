import type { Pod } from '@tutti/kube';
import { type DaskJob, DaskJobs, type OfficialCluster } from '../kinds.ts';
import { GATE } from './gate.ts';
import { type JobState, planJob } from './plan.ts';

const NOW = '2025-01-01T00:10:00Z';
const POD = { containers: [{ name: 'job' }] };
const RECORDED = { jobRunnerPodName: 'calc-runner' };
const GATED = { ...RECORDED, runnerGated: true };
const STARTED = { activationTime: '2025-01-01T00:00:00Z' };
const NO_QUOTA = { status: 'False', reason: 'FailedCreate', message: 'forbidden: exceeded quota: few' };
const DELETING = { deletionTimestamp: NOW };

const exited = (exitCode: number) => ({ terminated: { exitCode } });
const running = (restartCount = 0) => ({ restartCount, state: { running: {} } });
const backingOff = (restartCount: number) => ({
  restartCount,
  state: { waiting: { reason: 'CrashLoopBackOff' } },
  lastState: exited(1),
});

function runnerOf(
  phase: string,
  container: object = {},
  { restartPolicy = 'OnFailure', metadata = {} } = {},
): Pod {
  const injected = { name: 'istio-proxy', ...running() };
  const containerStatuses = [{ name: 'job', restartCount: 0, ...container }, injected];
  return {
    metadata: { name: 'calc-runner', ...metadata },
    spec: { ...POD, restartPolicy },
    status: { phase, containerStatuses },
  } as Pod;
}

function gatedRunner(metadata = {}): Pod {
  const spec = { ...POD, schedulingGates: [{ name: GATE }] };
  return { metadata: { name: 'calc-runner', ...metadata }, spec } as Pod;
}

function clusterOf(generation = 1, condition = {}): OfficialCluster {
  const conditions = ['Ready', 'SchedulerReady'].map((type) => ({ type, status: 'True', ...condition }));
  return {
    metadata: { name: 'calc', generation },
    status: { observedGeneration: 1, conditions },
  } as OfficialCluster;
}

interface Case {
  spec?: object;
  status?: DaskJob['status'];
  runner?: Pod;
  cluster?: OfficialCluster;
  pods?: JobState['pods'];
}

function plan({ spec, status, runner, pods, cluster = clusterOf() }: Case) {
  const parsed = DaskJobs.spec.parse({
    job: { spec: POD },
    cluster: { spec: { scheduler: { spec: POD, service: {} }, worker: { spec: POD } } },
    ...spec,
  });
  const job = {
    metadata: { name: 'calc', generation: 1 },
    status: { observedGeneration: 1, ...status },
  } as DaskJob;
  return planJob({ job, spec: parsed, runner, cluster, pods, now: Date.parse(NOW) });
}

test.each<[string, Case, string]>([
  [
    'a runner that exits with 0 on being deleted',
    {
      status: RECORDED,
      runner: runnerOf(
        'Succeeded',
        { state: { terminated: { exitCode: 0, finishedAt: NOW } } },
        { metadata: DELETING },
      ),
    },
    'Failed RunnerDeleted clean-up',
  ],
  [
    'a runner that had succeeded long before it was deleted, but was not seen to',
    {
      status: RECORDED,
      runner: runnerOf(
        'Succeeded',
        { state: { terminated: { exitCode: 0, finishedAt: '2025-01-01T00:00:00Z' } } },
        { metadata: DELETING },
      ),
    },
    'Failed RunnerDeleted clean-up',
  ],
  [
    'a runner that is being deleted and still runs',
    { status: RECORDED, runner: runnerOf('Running', running(), { metadata: DELETING }) },
    'Running Running keep-cluster',
  ],
  [
    'a runner that ran and was deleted before it was recorded',
    {
      runner: runnerOf(
        'Failed',
        { state: exited(143) },
        { metadata: { ...DELETING, finalizers: ['tutti.operator/unrecorded-runner'] } },
      ),
    },
    'Failed RunnerDeleted clean-up',
  ],
  [
    'a runner whose own image cannot be pulled',
    {
      status: { ...RECORDED, ...STARTED },
      runner: runnerOf('Pending', { state: { waiting: { reason: 'ErrImagePull' } } }),
    },
    'ClusterCreated ImagePullBackOff keep-cluster',
  ],
  ['a ready scheduler', {}, 'ClusterCreated RunnerStarting create-runner'],
  [
    'readiness from before an edit',
    { cluster: clusterOf(2) },
    'ClusterCreated ClusterStarting create-gated-runner',
  ],
  [
    'a runner that was made but not recorded',
    { runner: runnerOf('Running') },
    'Running Running keep-cluster',
  ],
  ['a recorded runner that is gone', { status: RECORDED }, 'Failed RunnerDeleted clean-up'],
  [
    'the same with a retry left',
    { status: RECORDED, spec: { backoffLimit: 1 } },
    'ClusterCreated RunnerDeleted none',
  ],
  [
    'an end that meets a suspension',
    { spec: { suspend: true }, status: RECORDED, runner: runnerOf('Succeeded') },
    'Successful Succeeded clean-up',
  ],
  [
    'a runner that a suspension ended',
    { runner: runnerOf('Failed', {}, { metadata: DELETING }) },
    'ClusterCreated RunnerStarting keep-cluster',
  ],
  [
    'a runner that a user ended',
    { status: RECORDED, runner: runnerOf('Failed', {}, { metadata: DELETING }) },
    'Failed RunnerDeleted clean-up',
  ],
  [
    'success beside an injected sidecar',
    { runner: runnerOf('Running', { state: exited(0) }) },
    'Successful Succeeded clean-up',
  ],
  [
    'failure beside one',
    { runner: runnerOf('Running', { state: exited(1) }, { restartPolicy: 'Never' }) },
    'Failed RunnerFailed clean-up',
  ],
  [
    'a failure that the kubelet will restart',
    { runner: runnerOf('Running', { state: exited(1) }) },
    'Running Running keep-cluster',
  ],
  [
    'the last allowed try',
    { spec: { backoffLimit: 2 }, runner: runnerOf('Running', running(2)) },
    'Running Running keep-cluster',
  ],
  [
    'its failure',
    { spec: { backoffLimit: 2 }, runner: runnerOf('Running', backingOff(2)) },
    'Failed BackoffLimitExceeded clean-up',
  ],
  [
    'a restart past the limit',
    { spec: { backoffLimit: 0 }, runner: runnerOf('Running', running(1)) },
    'Failed BackoffLimitExceeded clean-up',
  ],
  [
    'six failures and no limit',
    { runner: runnerOf('Running', backingOff(5)) },
    'Running CrashLoopBackOff keep-cluster',
  ],
  ['seven', { runner: runnerOf('Running', backingOff(6)) }, 'Failed BackoffLimitExceeded clean-up'],
  [
    'a working runner with many restarts and no limit',
    { runner: runnerOf('Running', running(20)) },
    'Running Running keep-cluster',
  ],
  [
    'a gated runner that the status calls so',
    { status: GATED, runner: gatedRunner() },
    'ClusterCreated RunnerStarting keep-cluster',
  ],
  [
    'one that it no longer does',
    { status: RECORDED, runner: gatedRunner() },
    'ClusterCreated RunnerStarting ungate-runner',
  ],
  ['a gated runner that is gone', { status: GATED }, 'ClusterCreated RunnerStarting create-runner'],
  [
    'one that is going',
    { status: RECORDED, runner: gatedRunner(DELETING) },
    'ClusterCreated RunnerStarting keep-cluster',
  ],
  [
    'one from before an edit',
    { status: RECORDED, runner: gatedRunner({ annotations: { 'tutti.operator/revision': 'old' } }) },
    'ClusterCreated RunnerStarting delete-gated-runner',
  ],
  [
    'one that a user has ungated',
    { status: GATED, runner: runnerOf('Running'), cluster: clusterOf(2) },
    'Running ClusterStarting keep-cluster',
  ],
  [
    "one that holds the scheduler's quota",
    { status: GATED, runner: gatedRunner(), cluster: clusterOf(1, NO_QUOTA) },
    'ClusterCreated FailedCreate delete-gated-runner',
  ],
  [
    'one that has given it up',
    { status: GATED, cluster: clusterOf(1, NO_QUOTA) },
    'ClusterCreated FailedCreate keep-cluster',
  ],
  [
    'a deadline with retries left',
    { spec: { activeDeadlineSeconds: 600, backoffLimit: 3 }, status: STARTED, runner: runnerOf('Failed') },
    'Failed DeadlineExceeded clean-up',
  ],
  [
    'a success that is seen after the deadline',
    { spec: { activeDeadlineSeconds: 1 }, status: STARTED, runner: runnerOf('Succeeded') },
    'Successful Succeeded clean-up',
  ],
  [
    'a deadline that meets a suspension',
    { spec: { activeDeadlineSeconds: 1, suspend: true }, status: STARTED },
    'JobCreated Suspended clean-up',
  ],
])('%s', (_, given, expected) => {
  const { fields, conditions, action } = plan(given);
  expect(`${fields.jobStatus} ${conditions[0]?.reason} ${action}`).toBe(expected);
});

test.each([
  [1, 10],
  [3, 40],
  [30, 360],
])('retry %i waits %i s', (retries, seconds) => {
  expect(plan({ status: { retries, lastFailureTime: NOW } })).toMatchObject({
    action: 'create-gated-runner',
    requeueAfterMs: seconds * 1000,
  });
});

test('the deadline is waited for, and starts anew after a suspension', () => {
  const spec = { activeDeadlineSeconds: 700 };
  expect(plan({ spec, status: STARTED }).requeueAfterMs).toBe(100_000);
  const { fields } = plan({ spec: { ...spec, suspend: true }, status: STARTED });
  expect(plan({ spec, status: fields }).requeueAfterMs).toBe(700_000);
});

test('for a job from before the upgrade, it counts from the last resumption', () => {
  const conditions = [
    { type: 'Suspended', status: 'False' as const, lastTransitionTime: STARTED.activationTime },
  ];
  expect(plan({ status: { clusterName: 'calc', conditions } }).fields).toMatchObject(STARTED);
});

test('a cluster that cannot start fails no job whose runner is from before the upgrade', () => {
  const pods = { schedulers: [runnerOf('Running', backingOff(3))], workers: [] };
  const statusWith = (annotations: object) =>
    plan({
      status: RECORDED,
      runner: runnerOf('Running', running(), { metadata: { annotations } }),
      pods,
    }).fields.jobStatus;
  expect(statusWith({})).toBe('Running');
  expect(statusWith({ 'tutti.operator/revision': 'a' })).toBe('Failed');
});
