import type { Pod } from '@tutti/kube';
import { GATE } from '../admission/gate.ts';
import { obstacleOf } from './obstacles.ts';
import type { Workload } from './workloads.ts';

type Part = Partial<Workload> & { held: number; isUnknown?: boolean };

/** For a gang of 4. */
function reasonOf(parts: Part[], hasParent = false): string | undefined {
  const workloads = parts.map((part, index): Workload & Part => {
    const [name, size] = [`w${index}`, part.size ?? 4];
    const identity = { name, uid: name, title: name, createdAt: 0, labels: {}, hasParent: false };
    return { kind: 'ReplicaSet', ...identity, size, wants: size, ...part };
  });
  const live = workloads.flatMap(({ uid, held }) =>
    Array.from({ length: held }, (_, ordinal) => ({
      metadata: {
        name: `${uid}-${ordinal}`,
        labels: { 'controller-revision-hash': 'one' },
        ownerReferences: [{ uid, controller: true }],
      },
      spec: { containers: [], schedulingGates: [{ name: GATE }] },
    })),
  ) as unknown as Pod[];
  return obstacleOf({
    id: 'g',
    namespace: 'team',
    name: 'g',
    minMember: 4,
    live,
    missing: 4 - live.length,
    jobs: [],
    workloads: workloads.filter(({ isUnknown }) => !isUnknown),
    hasParent,
    samples: new Map(),
  })?.reason;
}

const REFUSED = { refusal: { message: 'no' } };
const rolling = (step: number): Partial<Workload> => ({
  wants: 2,
  rollout: { of: 'Deployment', isOutdated: false, step },
});
const updating = (revision: string, pods: number, partition = 0): Partial<Workload> => ({
  rollout: { of: 'StatefulSet', revision, pods, partition },
});

test.each<[string, Part[], string | undefined]>([
  ['pods that are on their way', [{ held: 1 }], undefined],
  ['a workload scaled to nothing', [{ held: 0, size: 0 }], undefined],
  [
    'too few together',
    [
      { held: 1, size: 1 },
      { held: 2, size: 2 },
    ],
    'TooFewReplicas',
  ],
  [
    'an owner that is not known',
    [
      { held: 1, size: 1 },
      { held: 1, isUnknown: true },
    ],
    undefined,
  ],
  ["an operator's workload", [{ held: 2, size: 2, hasParent: true }], undefined],
  ['OrderedReady', [{ held: 1, isOrdered: true }], 'OrderedReady'],
  [
    'OrderedReady that the quorum can do without',
    [
      { held: 1, isOrdered: true },
      { held: 1, size: 3 },
    ],
    undefined,
  ],
  ['OrderedReady with one replica', [{ held: 1, size: 1, isOrdered: true }], 'TooFewReplicas'],
  ['refused pods', [{ held: 0, ...REFUSED }], 'PodsNotCreated'],
  ['refused pods that the quorum can do without', [{ held: 0, ...REFUSED }, { held: 1 }], undefined],
  ['a quota that is used up', [{ held: 1, refusal: { message: 'no', requested: {} } }], undefined],
  [
    'a suspended sibling',
    [
      { held: 1, size: 1 },
      { held: 0, size: 3, wants: 0, isSuspended: true },
    ],
    'JobSuspended',
  ],
  ['a suspended Job with nothing held', [{ held: 0, wants: 0, isSuspended: true }], undefined],
  ['a rollout in small steps', [{ held: 2, ...rolling(2) }], 'RolloutStuck'],
  ['a rollout that has more to come', [{ held: 2, ...rolling(4) }], undefined],
  ['a StatefulSet with old pods elsewhere', [{ held: 1, ...updating('one', 4) }], 'RolloutStuck'],
  ['a StatefulSet with old pods held', [{ held: 2, size: 2, ...updating('two', 2) }], 'RolloutStuck'],
  ['old pods below the partition', [{ held: 2, size: 2, ...updating('two', 2, 2) }], 'TooFewReplicas'],
])('%s', (_name, parts, reason) => {
  expect(reasonOf(parts)).toBe(reason);
});

test("an operator's group may get more workloads", () => {
  expect(reasonOf([{ held: 1, size: 1 }], true)).toBeUndefined();
});
