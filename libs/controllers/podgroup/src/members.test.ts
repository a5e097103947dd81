import type { ObjectMeta, Pod } from '@tutti/kube';
import { CURRENT, LEGACY } from './apis.ts';
import { affectsStatus, groupKeyOf, memberOf } from './members.ts';

type Status = NonNullable<Pod['status']>;
type Containers = NonNullable<Status['containerStatuses']>;

const labels = { [CURRENT.label]: 'gang', [LEGACY.label]: 'gang' };
const at = (second: number): string => `2030-01-01T00:00:${second}Z`;

function pod(status: Status, metadata: Partial<ObjectMeta> = {}, nodeName?: string): Pod {
  const stored = {
    name: 'a',
    namespace: 'default',
    uid: 'u',
    resourceVersion: '1',
    creationTimestamp: at(10),
  };
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { ...stored, labels, ...metadata },
    spec: { containers: [], nodeName },
    status,
  };
}

function containers(state: Containers[number]['state']): Containers {
  return [{ name: 'main', image: 'i', imageID: '', ready: false, restartCount: 0, state }];
}

const exited = (exitCode: number, second: number): Containers =>
  containers({ terminated: { exitCode, finishedAt: at(second) } });

function ownedBy(...names: string[]): Partial<ObjectMeta> {
  return { ownerReferences: names.map((name) => ({ apiVersion: 'batch/v1', kind: 'Job', name, uid: name })) };
}

test.each<[string, Status]>([
  ['still runs', { phase: 'Running' }],
  ['was killed', { phase: 'Failed', containerStatuses: exited(143, 20) }],
  ['shut down cleanly', { phase: 'Succeeded', containerStatuses: exited(0, 25) }],
  ['never started', { phase: 'Failed', initContainerStatuses: exited(0, 11) }],
  ['lost its node', { phase: 'Failed', containerStatuses: containers({ running: {} }) }],
  ['had succeeded', { phase: 'Succeeded', containerStatuses: exited(0, 19) }],
  ['had failed', { phase: 'Failed', containerStatuses: exited(1, 19) }],
  ['had failed to initialise', { phase: 'Failed', initContainerStatuses: exited(1, 19) }],
])('a pod deleted at second 20 that %s does not count', (_name, status) => {
  expect(memberOf(CURRENT, pod(status))).toBeDefined();
  // As first deleted, and after the kubelet's last delete has moved the time.
  for (const [second, deletionGracePeriodSeconds] of [
    [50, 30],
    [27, 0],
  ]) {
    const deleted = pod(status, { deletionTimestamp: at(second), deletionGracePeriodSeconds });
    expect(memberOf(CURRENT, deleted)).toBeUndefined();
  }
});

test.each([
  [['new-occupied'], 'default/new-occupied'],
  [['new-occupied-2', 'new-occupied-1'], 'default/new-occupied-1,default/new-occupied-2'],
])('owners %j read %s', (names, owners) => {
  expect(memberOf(CURRENT, pod({}, ownedBy(...names)))?.owners).toBe(owners);
});

test("an empty label, or the other API's, names no group", () => {
  expect(
    groupKeyOf(CURRENT, pod({}, { labels: { [CURRENT.label]: '', [LEGACY.label]: 'x' } })),
  ).toBeUndefined();
});

const unschedulable = [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable' }];

test.each<[string, Pod, boolean, boolean]>([
  ['an address', pod({ podIP: '127.0.0.2' }), false, false],
  ['another label', pod({}, { labels: { ...labels, a: 'b' } }), false, false],
  [
    'an ordinary wait',
    pod({ containerStatuses: containers({ waiting: { reason: 'ContainerCreating' } }) }),
    false,
    false,
  ],
  ['a node', pod({}, {}, 'node-1'), false, true],
  ['another legacy group', pod({}, { labels: { ...labels, [LEGACY.label]: 'other' } }), false, true],
  ['a phase', pod({ phase: 'Running' }), true, true],
  ['an owner', pod({}, ownedBy('job')), true, true],
  ['a deletion', pod({}, { deletionTimestamp: at(20) }), true, true],
  ['a problem', pod({ conditions: unschedulable }), true, true],
])('whether it matters that a pod gets %s', (_name, updated, current, legacy) => {
  expect([CURRENT, LEGACY].map((api) => affectsStatus(api, pod({}), updated))).toEqual([current, legacy]);
});
