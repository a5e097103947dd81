import type { Pod } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import type { DaskCluster } from '../model.ts';
import { judgeScheduler } from './scheduler.ts';

const since = '2020-01-01T00:00:00Z';
const pod = { metadata: { name: 'calc-scheduler' }, spec: { nodeName: 'a' } } as Pod;
const cluster = {
  owner: { kind: 'DaskCluster', metadata: { name: 'calc' } },
  scheduler: { forceEvictionAfterSeconds: 60 },
} as DaskCluster;

function unreachable(seconds: number, isConnecting: boolean) {
  const problem = new Problem('SchedulerUnreachable', 'No answer');
  const work = { state: 'unreachable', problem, isConnecting } as const;
  return judgeScheduler(cluster, { node: 'a', since, pod }, work, Date.parse(since) + seconds * 1000);
}

test('a relay that is starting holds the budget with no warning, until the deadline', () => {
  expect(unreachable(1, true)).toEqual({ isEvictable: false, isUndecided: true });
  expect(unreachable(1, false)).toMatchObject({
    isEvictable: false,
    warning: { reason: 'SchedulerHoldsNode' },
  });
  expect(unreachable(61, true).isEvictable).toBe(true);
});
