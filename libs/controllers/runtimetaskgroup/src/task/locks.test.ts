import type { Node } from '@tutti/kube';
import type { Task } from '../api/task.ts';
import { locksFor, yieldsTo } from './locks.ts';

const nodeNamed = ({ name }: { name: string }): Node =>
  ({
    metadata: { name, labels: name.startsWith('cp') ? { 'node-role.kubernetes.io/control-plane': '' } : {} },
  }) as Node;

test.each([
  ['cp1', { pass: {} }, 'Auto', 'node/cp1'],
  ['cp1', { kubeadmUpgradeNode: {} }, 'Auto', 'node/cp1 control-plane'],
  ['cp1', { kubeadmUpgradeNode: {} }, 'DryRun', 'node/cp1'],
  ['w1', { kubectlUncordon: { nodes: ['w2'] } }, 'Auto', 'node/w1 node/w2'],
  ['w1', { kubectlDrain: { nodes: ['cp2'] } }, 'Controlled', 'node/w1 node/cp2 control-plane'],
] as const)('on %s, %j in %s mode takes %s', (name, command, mode, expected) => {
  expect(locksFor(nodeNamed({ name }), [command as object], mode, { get: nodeNamed }).join(' ')).toBe(
    expected,
  );
});

test('of two tasks that name one lock, just one goes on, and not during a command of the other', () => {
  const task = (name: string, startTime: string, more = {}) =>
    ({ metadata: { name }, status: { startTime, locks: ['l'], ...more } }) as Task;
  const [returned, meanwhile] = [task('b', '1'), task('a', '2')];
  expect([yieldsTo(returned, meanwhile, 'l'), yieldsTo(meanwhile, returned, 'l')]).toEqual([true, false]);
  expect(yieldsTo(meanwhile, task('b', '1', { attempt: {} }), 'l')).toBe(true);
  expect(yieldsTo(task('c', '3', { locks: undefined }), returned, 'l')).toBe(true);
});
