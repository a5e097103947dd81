import type { Pod } from '@tutti/kube';
import type { Cause } from '@tutti/runtime';
import { conditionsOf } from './conditions.ts';
import { reportGang } from './gang.ts';
import type { ClusterReport } from './model.ts';

test.each([
  ['WaitingForRoom', 'WaitingForRoom', 'WaitingForGang'],
  ['WaitingForRoom', 'Requeued', 'GangStarting'],
  ['WaitingForGates', 'Timeout', 'GangBlocked'],
])('a PodGroup with Admitted %s and Ready %s gives %s', (admitted, ready, expected) => {
  const conditions = [
    { type: 'Ready', status: 'False', reason: ready },
    { type: 'Admitted', status: 'False', reason: admitted },
  ];
  const written = { child: { metadata: { name: 'g' }, status: { conditions } } };
  const pod = { metadata: {}, spec: { schedulingGates: [{ name: 'tutti.operator/gang' }] } } as Pod;
  const { waiting } = reportGang(written as Parameters<typeof reportGang>[0], [pod], 0);
  expect(waiting?.reason).toBe(expected);
});

const REFUSED: Cause = {
  reason: 'QuotaExceeded',
  message: 'pods is forbidden: exceeded quota: q, requested: pods=1, used: pods=4, limited: pods=4',
};
const FAULT: Cause = { reason: 'InvalidSpec', message: 'no image' };

test.each<[string, (Cause | undefined)[], string, string]>([
  ["a later group's refusal", [undefined, REFUSED], 'WaitingForGang', 'exceeded quota'],
  ['a fault before a refusal', [REFUSED, FAULT], 'InvalidSpec', 'no image'],
])('WorkersReady of a queued gang shows %s', (_title, warnings, reason, text) => {
  const report = {
    scheduler: { ready: false, waiting: { reason: 'WaitingForGang', message: 'queued' } },
    groups: warnings.map((warning) => ({ warning, ready: 0, group: { replicas: 1 } })),
  } as ClusterReport;
  const workers = conditionsOf(report).find(({ type }) => type === 'WorkersReady');
  expect(workers?.reason).toBe(reason);
  expect(workers?.message).toContain(text);
});
