import type { Pod } from '@tutti/kube';
import { type DaskJob, DaskJobs, type OfficialCluster } from '../kinds.ts';
import { planJob } from './plan.ts';

const NOW = '2025-01-01T00:10:00Z';
const POD = { containers: [{ name: 'job' }] };
const RECORDED = { jobRunnerPodName: 'calc-runner' };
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

function clusterOf(generation = 1): OfficialCluster {
  const conditions = ['Ready', 'SchedulerReady'].map((type) => ({ type, status: 'True' }));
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
}

function plan({ spec, status, runner, cluster = clusterOf() }: Case) {
  const parsed = DaskJobs.spec.parse({
    job: { spec: POD },
    cluster: { spec: { scheduler: { spec: POD, service: {} }, worker: { spec: POD } } },
    ...spec,
  });
  const job = { metadata: { name: 'calc' }, status } as DaskJob;
  return planJob({ job, spec: parsed, runner, cluster, now: Date.parse(NOW) });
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
  ['a ready scheduler', {}, 'ClusterCreated RunnerStarting start-runner'],
  ['readiness from before an edit', { cluster: clusterOf(2) }, 'ClusterCreated ClusterStarting keep-cluster'],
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
    action: 'keep-cluster',
    requeueAfterMs: seconds * 1000,
  });
});
