import fc from 'fast-check';
import {
  ago,
  asked,
  BUSY,
  CLOSED,
  FINISHING,
  IN_SHUFFLE,
  isJoined,
  NOTHING,
  NOW,
  outcomeOf,
  refused,
  type Scene,
  stateOf,
  type Worker,
} from '../../../test/support/plan-scenes.ts';
import { type GroupState, needsScheduler, planGroup } from './plan.ts';

const retiringA = { orders: 'close a', retiring: 'a', polls: true };

test.each<[string, Scene, Partial<typeof NOTHING>]>([
  ['at rest', { replicas: 1, pods: { a: {} } }, {}],
  ['a dead pod is replaced', { replicas: 1, pods: { a: { phase: 'Failed' } } }, { create: 1, drop: 'a' }],
  ['a terminating pod is replaced', { replicas: 1, pods: { a: { grace: 30 } } }, { create: 1, polls: true }],
  ['the intent comes before the call', { replicas: 1, pods: { a: {}, b: {} } }, { retiring: 'a' }],
  [
    'a stored choice is kept',
    { replicas: 1, pods: { a: {}, b: { chosen: 1 } } },
    { orders: 'close b', retiring: 'b', polls: true },
  ],
  [
    'a pending pod goes first, at once',
    { replicas: 2, pods: { a: { unready: true }, b: {}, c: { phase: 'Pending' } } },
    { drop: 'c' },
  ],
  [
    'a pending pod waits if an unmatched worker may be its worker',
    { replicas: 0, unmatched: 1, pods: { a: { phase: 'Pending' } } },
    { retiring: 'a' },
  ],
  [
    'a running pod that has not joined is chosen first',
    { replicas: 1, pods: { a: {}, b: { unjoined: true } } },
    { retiring: 'b' },
  ],
  [
    'it gets time to join',
    { replicas: 0, pods: { a: { unjoined: true, chosen: 5 } } },
    { retiring: 'a', polls: true },
  ],
  [
    'it goes when that time is up',
    { replicas: 0, pods: { a: { unjoined: true, chosen: 11 } } },
    { drop: 'a', retiring: 'a' },
  ],
  [
    'it is retired if it joins while terminating',
    { replicas: 0, pods: { a: { chosen: 11, grace: 30 } } },
    { ...retiringA, orders: 'retire a' },
  ],
  [
    'a pod stuck past its grace period is not polled for',
    { replicas: 0, pods: { a: { chosen: 99, grace: -1 } } },
    { retiring: 'a' },
  ],
  [
    'it stays if an unmatched worker may be its worker',
    { replicas: 0, unmatched: 1, pods: { a: { unjoined: true, chosen: 11 } } },
    { retiring: 'a', warning: 'WorkerNotIdentified', polls: true },
  ],
  [
    'a pod just retired goes at once',
    { replicas: 0, unmatched: 1, calls: asked('retire'), pods: { a: { unjoined: true, chosen: 1 } } },
    { drop: 'a', retiring: 'a' },
  ],
  ['scaling up cancels', { replicas: 1, calls: refused, pods: { a: { chosen: 1 } } }, {}],
  [
    'scaling up is too late',
    { replicas: 1, pods: { a: { chosen: 11, unjoined: true } } },
    { create: 1, drop: 'a', retiring: 'a' },
  ],
  [
    'a refused worker stays for ever',
    { replicas: 0, calls: refused, pods: { a: { chosen: 1e6 } } },
    { ...retiringA, warning: 'RetirementRefused' },
  ],
  [
    'or until the deadline',
    { replicas: 0, force: 60, calls: refused, pods: { a: { chosen: 60 } } },
    { ...retiringA, warning: 'RetirementRefused' },
  ],
  [
    'and then goes by force',
    { replicas: 0, force: 60, calls: refused, pods: { a: { chosen: 61 } } },
    { force: 'a', retiring: 'a' },
  ],
  [
    'but not before it was tried',
    { replicas: 0, force: 60, pods: { a: { chosen: 999 } } },
    { ...retiringA, orders: 'interrupt a' },
  ],
  [
    'the deadline cuts a long call short',
    {
      replicas: 0,
      force: 60,
      calls: { running: { pods: new Map([['a', 'close']]), startedAt: NOW - 60_000 } },
      pods: { a: { chosen: 61 } },
    },
    { force: 'a', retiring: 'a' },
  ],
  [
    'an unreachable scheduler keeps only what runs',
    {
      replicas: 0,
      scheduler: 'unreachable',
      pods: { a: { chosen: 999, unready: true }, b: { phase: 'Pending' } },
    },
    { drop: 'b', retiring: 'a', warning: 'SchedulerUnreachable', polls: true },
  ],
  [
    'until the deadline',
    { replicas: 0, scheduler: 'unreachable', force: 60, pods: { a: { chosen: 61 } } },
    { force: 'a', retiring: 'a' },
  ],
  [
    'with no scheduler all roll at once',
    { replicas: 2, scheduler: 'absent', pods: { a: { old: true }, b: { old: true } } },
    { create: 2, drop: 'ab' },
  ],
  [
    'a rollout starts with one new pod',
    { replicas: 2, pods: { a: { old: true }, b: { old: true, unready: true } } },
    { create: 1 },
  ],
  ['which must join', { replicas: 1, pods: { a: { old: true }, b: { unjoined: true } } }, { polls: true }],
  ['and be Ready', { replicas: 1, pods: { a: { old: true }, b: { unready: true } } }, {}],
  [
    'before an old one is chosen',
    { replicas: 2, pods: { a: { old: true }, b: { old: true }, c: {} } },
    { retiring: 'a' },
  ],
  [
    'a pod on a cordoned node gets a replacement',
    { replicas: 1, pods: { a: { displaced: true } } },
    { create: 1 },
  ],
  ['and then retires', { replicas: 1, pods: { a: {}, b: { displaced: true } } }, { retiring: 'b' }],
  [
    'a pod stays while its second worker is on the scheduler',
    { replicas: 1, pods: { a: { exited: true } } },
    {},
  ],
  ['and is retired like any other', { replicas: 0, pods: { a: { exited: true, chosen: 1 } } }, retiringA],
  [
    'with only a sidecar left it is replaced',
    { replicas: 1, pods: { a: { exited: true, unjoined: true } } },
    { create: 1, retiring: 'a' },
  ],
  [
    'a new pod that never joins is reported',
    { replicas: 1, pods: { a: { old: true }, b: { unjoined: true, readyFor: 61 } } },
    { warning: 'WorkerNotJoined', polls: true },
  ],
])('%s', (_, scene, expected) => {
  expect(outcomeOf(scene)).toEqual({ ...NOTHING, ...expected });
});

describe('no result may be handed to', () => {
  const doomedIn = (state: GroupState): string[] => [...planGroup(state).unsafe];

  test.each<[string, Scene]>([
    ['a pod that is dropped', { replicas: 1, pods: { a: { unjoined: true, chosen: 11 }, b: {} } }],
    [
      'a pod that goes by force',
      { replicas: 1, force: 60, calls: refused, pods: { a: { chosen: 61 }, b: {} } },
    ],
    ['a pod in its grace period', { replicas: 1, pods: { a: { grace: 30 }, b: {} } }],
  ])('%s', (_, scene) => expect(doomedIn(stateOf(scene))).toEqual(['a']));

  test('a pod that its StatefulSet has yet to delete', () => {
    const ordinals = { size: 1, surging: false, incomplete: false };
    expect(doomedIn({ ...stateOf({ replicas: 1, pods: { 'w-0': {}, 'w-1': {} } }), ordinals })).toEqual([
      'w-1',
    ]);
  });
});

test.each<[string, Worker]>([
  ['that is only chosen', { chosen: 1 }],
  ['that has ended', { phase: 'Failed', grace: 30 }],
  ['whose worker has exited for good', { exited: true, unjoined: true, grace: 30 }],
  ['that has outstayed its grace period', { grace: -1 }],
])('a pod %s holds up no retirement', (_, a) => {
  expect(planGroup(stateOf({ replicas: 1, pods: { a, b: {} } })).unsafe).toEqual(new Set());
});

test('a stored retirement does not pass to another pod of the same name', () => {
  const state = stateOf({ replicas: 1, pods: { a: { unjoined: true } } });
  const group = { ...state.group, retiring: [{ id: 'a', uid: 'earlier', time: ago(99) }] };
  expect(planGroup({ ...state, group })).toMatchObject({ drop: [], create: 0, report: { retiring: [] } });
});

test('a StatefulSet does not shrink past a name that the scheduler lists, whatever the cache shows of it', () => {
  const ordinals = { size: 2, surging: false, incomplete: false };
  const sizeWith = (pod: Worker) =>
    planGroup({ ...stateOf({ replicas: 1, pods: { 'w-0': {}, 'w-1': pod } }), ordinals }).resize?.size;
  expect([sizeWith({ grace: 30 }), sizeWith({ grace: 30, unjoined: true })]).toEqual([2, 1]);
});

test.each([
  ['a', 'interrupted'],
  ['b', 'retired'],
])('when the scheduler kept %s, a pod a that has left it counts as %s', (kept, outcome) => {
  const calls = { last: { ...asked('retire').last!, refused: new Set(kept) } };
  const { outcomes } = planGroup(stateOf({ replicas: 0, calls, pods: { a: { chosen: 1, unjoined: true } } }));
  expect([...outcomes.values()]).toEqual([outcome]);
});

test('a large scale-down is recorded in parts', () => {
  const pods = Object.fromEntries(Array.from({ length: 600 }, (_, index) => [`p${index}`, {}]));
  expect(planGroup(stateOf({ replicas: 0, pods })).report.retiring).toHaveLength(500);
});

describe('in any state', () => {
  const maybe = <T>(arbitrary: fc.Arbitrary<T>) => fc.option(arbitrary, { nil: undefined, freq: 2 });
  const worker = fc.record({
    phase: fc.constantFrom(...(['Running', 'Running', 'Running', 'Pending', 'Failed'] as const)),
    unready: fc.boolean(),
    unjoined: fc.boolean(),
    old: fc.boolean(),
    displaced: fc.boolean(),
    doomed: fc.boolean(),
    hooked: fc.boolean(),
    does: fc.constantFrom({}, BUSY, CLOSED, FINISHING, IN_SHUFFLE),
    chosen: maybe(fc.nat(100)),
    grace: maybe(fc.integer({ min: -30, max: 30 })),
  });
  const scenes: fc.Arbitrary<Scene> = fc.record({
    replicas: fc.nat(5),
    pods: fc.dictionary(fc.constantFrom(...'abcdef'), worker),
    scheduler: maybe(fc.constant('unreachable' as const)),
    unmatched: fc.nat(1),
    calls: fc.constantFrom({}, asked('retire'), refused),
  });
  const holds = (check: (scene: Scene) => void) => () =>
    fc.assert(fc.property(scenes, check), { seed: 1, numRuns: 1000 });

  test(
    'no pod that has joined is deleted without a deadline',
    holds((scene) => {
      const { drop, force } = outcomeOf(scene);
      expect([...drop].filter((name) => isJoined(scene.pods[name]!))).toEqual([]);
      expect(force).toBe('');
    }),
  );

  test(
    'only what is stored gets retired',
    holds((scene) => {
      const ordered = [...planGroup(stateOf(scene)).orders.keys()];
      expect(ordered.filter((name) => scene.pods[name]!.chosen === undefined)).toEqual([]);
    }),
  );

  test(
    'no pod is retired before it has finished, unless nothing else can save its results',
    holds((scene) => {
      for (const [name, { step }] of planGroup(stateOf(scene)).orders) {
        const { does, grace, hooked } = scene.pods[name]!;
        if (step === 'close' || does === CLOSED) continue;
        expect([step, grace !== undefined && (!hooked || does?.isIdle !== false)]).toEqual(['retire', true]);
      }
    }),
  );

  test(
    'no live pod is chosen in a pass that does not ask the scheduler',
    holds((scene) => {
      const state: GroupState = { ...stateOf(scene), scheduler: { state: 'unasked' } };
      if (!needsScheduler(state)) expect(planGroup(state).report.leaving).toBe(0);
    }),
  );
});

describe.each<[string, Worker]>([
  ['that its node rejects', { phase: 'Failed' }],
  ['whose worker exits at once', { phase: 'Succeeded' }],
  ['whose worker exits at once beside a sidecar', { exited: true, unjoined: true }],
])('a replacement %s', (_, worker) => {
  const planAt = (age: number, more: Worker = {}, replicas = 1) => {
    const state = stateOf({ replicas, pods: { a: { ...worker, ...more } } });
    const metadata = { creationTimestamp: ago(age), annotations: { 'tutti.operator/early-failures': '2' } };
    Object.assign(state.pods[0]!.metadata, metadata);
    return planGroup(state);
  };

  test('keeps its place until its time, and the next waits longer', () => {
    const report = { warning: { reason: 'ReplacementBackOff' }, requeueAfterMs: 70_000, retiring: [] };
    expect(planAt(10)).toMatchObject({ create: 0, drop: [], report });
    expect(planAt(80)).toMatchObject({ create: 1, earlyFailures: 3 });
  });

  test('holds back neither an edit nor a scale-up', () => {
    expect(planAt(10, { old: true })).toMatchObject({ create: 1, earlyFailures: 0 });
    expect(planAt(10, {}, 3)).toMatchObject({ create: 2, earlyFailures: 2, drop: [] });
  });
});
