import { Problem } from '@tutti/runtime';
import {
  ago,
  asked,
  BUSY,
  CLOSED,
  FINISHING,
  IN_SHUFFLE,
  NOTHING,
  NOW,
  outcomeOf,
  refused,
  type Scene,
  stateOf,
  type Worker,
} from '../../../test/support/plan-scenes.ts';
import { planGroup } from './plan.ts';

const waiting = { retiring: 'a', polls: true };
const chosen = (does: Worker['does'], more: Partial<Scene> = {}): Scene => ({
  replicas: 0,
  pods: { a: { chosen: 99, does } },
  ...more,
});
const OLD = { closing: 'unsupported' } as const;

test.each<[string, Scene, Partial<typeof NOTHING>]>([
  ['an idle worker is chosen', { replicas: 1, pods: { a: { does: BUSY }, b: {} } }, { retiring: 'b' }],
  [
    'also over a busy one that misses its probe',
    { replicas: 1, pods: { a: { does: BUSY, unready: true }, b: {} } },
    { retiring: 'b' },
  ],
  [
    'and over a stored choice that has become busy',
    { replicas: 1, pods: { a: { does: BUSY, chosen: 1 }, b: {} } },
    { retiring: 'b' },
  ],
  [
    "equals go in the scheduler's order",
    { replicas: 1, pods: { a: { does: { rank: 1 } }, b: {} } },
    { retiring: 'b' },
  ],
  [
    'a busy one goes before one in a shuffle',
    { replicas: 1, pods: { a: { does: IN_SHUFFLE }, b: { does: BUSY } } },
    { retiring: 'b' },
  ],
  [
    'a rollout takes the idle one first',
    { replicas: 2, pods: { a: { old: true, does: BUSY }, b: { old: true }, c: {} } },
    { retiring: 'b' },
  ],
  ['a busy worker is closed', chosen(BUSY), { ...waiting, orders: 'close a' }],
  ['finishes its tasks', chosen(FINISHING), waiting],
  ['and is then retired', chosen(CLOSED), { ...waiting, orders: 'retire a' }],
  ['all workers of a pod are closed', chosen({ closing: 'some' }), { ...waiting, orders: 'close a' }],
  [
    'the deadline interrupts its tasks',
    chosen(FINISHING, { force: 60, calls: asked('close') }),
    { ...waiting, orders: 'interrupt a' },
  ],
  [
    'and deletes it if that fails',
    chosen(FINISHING, { force: 60, calls: asked('interrupt') }),
    { force: 'a', retiring: 'a' },
  ],
  [
    'one whose last results nobody takes works again',
    chosen(CLOSED, { calls: asked('retire', refused.last!.problem) }),
    { ...waiting, orders: 'resume a', warning: 'RetirementRefused' },
  ],
  [
    'a record outlasts a silence, since the worker may be closed',
    chosen({}, { replicas: 1, scheduler: 'unreachable' }),
    waiting,
  ],
  [
    'a pod on a dead node holds up no rollout',
    { replicas: 1, pods: { a: { old: true }, b: { grace: 200, deletedFor: 100, unjoined: true } } },
    { create: 1 },
  ],
  ['a worker in a shuffle is left to work', chosen(IN_SHUFFLE), waiting],
  [
    'and is put back to work if it was closed',
    chosen({ ...FINISHING, ...IN_SHUFFLE }),
    { ...waiting, orders: 'resume a' },
  ],
  [
    'an actor is reported, and tried again',
    chosen({ neededFor: 'actor' }, { calls: refused }),
    { ...waiting, orders: 'close a', warning: 'WorkerHoldsActor' },
  ],
  ['a worker that cannot be closed waits', chosen({ ...OLD, ...BUSY }), waiting],
  ['for a moment with no task', chosen({ ...OLD, hasFinished: true }), { ...waiting, orders: 'retire a' }],
  [
    'a closed worker that is needed again is replaced',
    chosen(FINISHING, { replicas: 1 }),
    { ...waiting, create: 1 },
  ],
  ['but not one that was just refused', chosen(FINISHING, { replicas: 1, calls: refused }), waiting],
  [
    'the record outlasts a call that may yet close it',
    chosen({}, { replicas: 1, calls: { running: { pods: new Map([['a', 'close']]), startedAt: NOW } } }),
    waiting,
  ],
  [
    'a rollout adds no second pod while the first old one finishes',
    { replicas: 2, pods: { a: { old: true, chosen: 9, does: FINISHING }, b: { old: true }, c: {} } },
    waiting,
  ],
  [
    'a worker on a node that ends anyway waits for no replacement',
    { replicas: 1, pods: { a: { displaced: true, doomed: true } } },
    { create: 1, retiring: 'a' },
  ],
  [
    'a deleted pod that has the hook is left to finish',
    { replicas: 0, pods: { a: { chosen: 9, grace: 30, hooked: true, does: FINISHING } } },
    waiting,
  ],
])('%s', (_, scene, expected) => {
  expect(outcomeOf(scene)).toEqual({ ...NOTHING, ...expected });
});

test.each<[Worker, string]>([
  [{ chosen: 9, does: FINISHING }, 'pod a is finishing its tasks'],
  [{ chosen: 9, does: IN_SHUFFLE }, 'pod a is needed for a shuffle'],
  [{ chosen: 9, does: { ...OLD, ...BUSY } }, 'this version of Dask cannot stop'],
  [{ grace: 30, hooked: true }, 'pod a needs another worker'],
])('the wait for %j is explained', (a, cause) => {
  expect(planGroup(stateOf({ replicas: 0, pods: { a } })).report.waitingFor).toContain(cause);
});

test('a pod that is chosen in place of another keeps its deadline', () => {
  const { retiring } = planGroup(
    stateOf({ replicas: 1, pods: { a: { chosen: 50, does: IN_SHUFFLE }, b: {} } }),
  ).report;
  expect(retiring).toEqual([{ id: 'b', uid: 'b', time: ago(50) }]);
});

test('a deadline does not delete a pod while its relay is starting', () => {
  const scheduler = {
    state: 'unreachable',
    problem: new Problem('RelayStarting', ''),
    isConnecting: true,
  } as const;
  const { force, report } = planGroup({ ...stateOf(chosen({}, { force: 1 })), scheduler });
  expect([force, report.warning, report.waitingFor]).toEqual([
    [],
    undefined,
    expect.stringContaining('relay'),
  ]);
});

test('a worker whose tasks were interrupted counts as removed by force', () => {
  const pods = { a: { chosen: 99, phase: 'Succeeded' as const } };
  expect([...planGroup(stateOf({ replicas: 0, calls: asked('interrupt'), pods })).outcomes.values()]).toEqual(
    ['forced'],
  );
});

test.each<[string, Worker]>([
  ['that has been closed', { grace: 30, does: FINISHING }],
  ['on a dead node', { grace: 500, deletedFor: 100, unjoined: true }],
])('a deleted pod %s holds up no retirement', (_, a) => {
  expect(planGroup(stateOf({ replicas: 1, pods: { a, b: {} } })).unsafe).toEqual(new Set());
});

describe('in a StatefulSet', () => {
  const planOf = (replicas: number, ...workers: Worker[]) => {
    const pods = Object.fromEntries(workers.map((worker, ordinal) => [`w-${ordinal}`, worker]));
    return planGroup({
      ...stateOf({ replicas, pods }),
      ordinals: { size: workers.length, surging: false, incomplete: false },
    });
  };
  const evicted = { grace: 599, deletedFor: 1, hooked: true };

  test('an evicted worker gets an added pod only if no other can take its results', () => {
    expect(planOf(1, evicted).resize).toEqual({ size: 2, surging: true });
    expect(planOf(2, evicted, {}).resize).toEqual({ size: 2, surging: false });
  });

  test('a pod stands in for one that is slow to go, however long its grace period', () => {
    expect(planOf(2, { ...evicted, deletedFor: 61 }, {}).resize).toEqual({ size: 3, surging: false });
  });

  test('a finished worker stays closed below one that is still busy, unless tasks are queued on it', () => {
    const ordersWith = (does: Worker['does']) => [
      ...planOf(1, {}, { chosen: 9, does }, { chosen: 9, does: FINISHING }).orders.keys(),
    ];
    expect([ordersWith(CLOSED), ordersWith({ ...CLOSED, ...BUSY })]).toEqual([[], ['w-1']]);
  });
});
