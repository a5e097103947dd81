import type { Job, Pod } from '@tutti/kube';
import { JOB_TRACKING } from '../admission/delete-members.ts';
import { GANG_LABEL, STATE_LABEL } from './labels.ts';
import { judgeRunningJob } from './running-job.ts';

const JOB = { metadata: {}, spec: { parallelism: 2, completions: 4, template: {} } } as Job;

function pod(nodeName: string | undefined, status: object, createdAt = 0): Pod {
  return {
    metadata: { creationTimestamp: new Date(createdAt).toISOString(), finalizers: [JOB_TRACKING] },
    spec: { nodeName },
    status,
  } as Pod;
}

const UNSCHEDULABLE = { conditions: [{ type: 'PodScheduled', reason: 'Unschedulable' }] };
const unseen = pod(undefined, {});
const refused = pod(undefined, UNSCHEDULABLE);
const bound = pod('a', {});
const running = pod('a', { containerStatuses: [{ state: { running: {} } }] });
const initialized = pod('a', { initContainerStatuses: [{ state: { terminated: {} } }] });
const untracked = { metadata: {}, spec: {}, status: { phase: 'Succeeded' } } as Pod;

test.each<[string, Pod[], number, string]>([
  ['no pod has a node', [unseen, refused], 0, 'suspend'],
  ['all have a node, so they may have started', [bound, bound], 0, 'leave'],
  ['some have a node and none has started', [bound, unseen], 0, 'suspend'],
  ['one runs and the scheduler may yet place the other', [running, unseen], 1_000, 'wait'],
  ['an init container has run', [initialized, unseen], 1_000, 'wait'],
  ['one runs and the scheduler has refused the other', [running, refused], 0, 'suspend'],
  ['one runs and the other was not made', [running], 0, 'suspend'],
  ['one runs and no scheduler takes the other', [running, unseen], 11_000, 'suspend'],
  ['a replacement waits', [running, pod(undefined, UNSCHEDULABLE, 600_000)], 601_000, 'leave'],
  ['one has failed and is not counted yet', [pod('a', { phase: 'Failed' }), refused], 0, 'leave'],
  ['one has succeeded and is being counted', [untracked, refused], 0, 'leave'],
])('a running Job of which %s', (_name, pods, now, verdict) => {
  expect(judgeRunningJob(JOB, pods, now).verdict).toBe(verdict);
});

test('earlier successes protect only a Job that has not been a gang', () => {
  const job = { ...JOB, status: { succeeded: 1 } };
  expect(judgeRunningJob(job, [], 0).verdict).toBe('leave');
  const metadata = { ...job.metadata, labels: { [STATE_LABEL]: 'reverted' } };
  expect(judgeRunningJob({ ...job, metadata }, [], 0).verdict).toBe('suspend');
});

test('a labelled template is suspended once it has no pod to lose, unless its work is done', () => {
  const template = { metadata: { labels: { [GANG_LABEL]: 'true' } } };
  const job = { ...JOB, spec: { ...JOB.spec, template }, status: { succeeded: 3 } };
  const done = pod('a', { phase: 'Succeeded' });
  expect(judgeRunningJob(job, [done, done, done, running], 0).verdict).toBe('leave');
  expect(judgeRunningJob(job, [done, done, done], 0).verdict).toBe('suspend');
  expect(judgeRunningJob(job, [done, done, done, done], 0).verdict).toBe('leave');
});
