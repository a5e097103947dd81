import assert from 'node:assert/strict';
import { formatTime, type Pod } from '@tutti/kube';
import fc from 'fast-check';
import type { Retirement, WorkerGroup } from '../model.ts';
import type { Activity } from '../scheduler/activity.ts';
import type { Orders } from '../scheduler/orders.ts';
import type { EndedCall } from '../scheduler/session.ts';
import { ordinalOf } from './choice.ts';
import { type GroupPlan, needsScheduler, planGroup, safeToRetire } from './plan.ts';
import type { SchedulerView } from './removal.ts';

/** `restarting` is a retired worker, which the kubelet will start again. */
type Stage = 'pending' | 'starting' | 'joined' | 'restarting' | 'terminating' | 'lost';

interface Worker {
  uid: string;
  edition: number;
  stage: Stage;
  results: number;
  /** It runs a task, which ends with a result. */
  busy?: boolean;
  closed?: boolean;
}

/** A StatefulSet, its kubelets and a scheduler, moved on one step at a time. */
class World {
  readonly workers = new Map<number, Worker>();
  size: number;
  surging = false;
  incomplete = false;
  edition = 0;
  /** Its version of Dask cannot close a worker. */
  isOld = false;
  /** Tasks that had to start again. */
  restarted = 0;
  force?: number;
  retiring: Retirement[] = [];
  now = Date.parse('2030-01-01T00:00:00Z');
  last?: EndedCall;
  private made = 0;

  /** Each worker has joined, and holds one result. */
  constructor(public replicas: number) {
    this.size = replicas;
    for (let ordinal = 0; ordinal < replicas; ordinal++) this.add(ordinal, { stage: 'joined', results: 1 });
  }

  get joined(): Worker[] {
    return [...this.workers.values()].filter(({ stage }) => stage === 'joined');
  }

  get results(): number {
    return this.joined.reduce((sum, { results }) => sum + results, 0);
  }

  add(ordinal: number, worker: Partial<Worker> = {}): void {
    const uid = `uid-${this.made++}`;
    this.workers.set(ordinal, { uid, edition: this.edition, stage: 'pending', results: 0, ...worker });
  }

  /** Records that these pods were chosen a minute ago. */
  choose(...ordinals: number[]): void {
    const time = formatTime(new Date(this.now - 60_000));
    this.retiring = ordinals.map((ordinal) => ({
      id: `w-${ordinal}`,
      uid: this.workers.get(ordinal)!.uid,
      time,
    }));
  }

  plan(): GroupPlan {
    const { replicas, retiring, size, surging, incomplete, now } = this;
    const group = { replicas, retiring, container: 'dask', forceRemovalAfterSeconds: this.force };
    const state = {
      group: group as unknown as WorkerGroup,
      pods: [...this.workers].map(([ordinal, worker]) => this.podOf(ordinal, worker)),
      isCurrent: (pod: Pod) => this.workers.get(ordinalOf(pod))!.edition === this.edition,
      isDisplaced: () => false,
      ordinals: { size, surging, incomplete },
      now,
    };
    return planGroup({ ...state, scheduler: needsScheduler(state) ? this.view() : { state: 'unasked' } });
  }

  /** One pass of the manager. Returns the workers that it removed, as they were then. */
  reconcile(): Worker[] {
    this.now += 1000;
    const plan = this.plan();
    const { resize, drop, force, report } = plan;
    const orders = safeToRetire([plan]);
    Object.assign(this, resize, { retiring: report.retiring });
    const named = new Set([...drop, ...force].map(ordinalOf));
    const removed: Worker[] = [];
    for (const [ordinal, worker] of this.workers) {
      if (worker.stage === 'terminating' || (ordinal < this.size && !named.has(ordinal))) continue;
      removed.push({ ...worker });
      worker.stage = 'terminating';
    }
    if (orders.size > 0) this.carryOut(orders);
    return removed;
  }

  /** The next thing that happens to one pod by itself. */
  advance(ordinal: number): void {
    const worker = this.workers.get(ordinal);
    if (!worker) {
      if (ordinal < this.size) this.add(ordinal);
    } else if (worker.stage === 'terminating') this.workers.delete(ordinal);
    else if (worker.busy) Object.assign(worker, { busy: false, results: worker.results + 1 });
    else worker.stage = worker.stage === 'starting' || worker.stage === 'joined' ? 'joined' : 'starting';
  }

  private carryOut(orders: Orders): void {
    // At worst, the worker of a pod that is being deleted has just joined again.
    const unsafe = [...this.workers.values()].filter(({ stage }) => stage === 'terminating');
    const heir = [...unsafe, ...this.joined.filter(({ closed }) => !closed)].find(
      ({ uid }) => !orders.has(uid),
    );
    const refused = new Set<string>();
    for (const worker of this.joined) {
      const step = orders.get(worker.uid)?.step;
      if (step === 'resume') worker.closed = false;
      if (!step || step === 'resume') continue;
      if (worker.results > 0 && !heir) refused.add(worker.uid);
      if (refused.has(worker.uid)) continue;
      if (heir) heir.results += worker.results;
      if (step !== 'close' && worker.busy) this.restarted++;
      Object.assign(
        worker,
        step === 'close' ? { closed: !this.isOld } : { stage: 'restarting', closed: false },
        { results: 0 },
      );
    }
    const pods = new Map([...orders].map(([uid, { step }]) => [uid, step]));
    this.last = { pods, refused, startedAt: this.now, endedAt: this.now, retryAt: this.now };
  }

  private view(): SchedulerView {
    const joined = [...this.workers].filter(([, { stage }]) => stage === 'joined');
    const addresses = new Map(joined.map(([ordinal, { uid }]) => [`w-${ordinal}`, [uid]]));
    const activityOf = ({ busy, closed = false }: Worker): Activity => ({
      rank: 0,
      isIdle: !busy,
      closing: this.isOld ? 'unsupported' : closed ? 'all' : 'none',
      hasFinished: !busy && (closed || this.isOld),
    });
    const activity = new Map(joined.map(([ordinal, worker]) => [`w-${ordinal}`, activityOf(worker)]));
    return { state: 'answering', workers: { addresses, unmatched: 0 }, activity, calls: { last: this.last } };
  }

  private podOf(ordinal: number, { uid, stage }: Worker): Pod {
    const deadline = { terminating: 30_000, lost: -60_000 }[stage as string];
    const running = stage !== 'pending' && stage !== 'restarting';
    return {
      metadata: {
        name: `w-${ordinal}`,
        uid,
        creationTimestamp: '2029-01-01T00:00:00Z',
        deletionTimestamp: deadline && formatTime(new Date(this.now + deadline)),
      },
      spec: { containers: [] },
      status: {
        phase: stage === 'pending' ? 'Pending' : 'Running',
        conditions: [{ type: 'Ready', status: stage === 'joined' ? 'True' : 'False' }],
        containerStatuses: [{ name: 'dask', state: running ? { running: {} } : { waiting: {} } }],
      },
    } as unknown as Pod;
  }
}

interface Case {
  size: number;
  set?: Partial<World>;
  pods?: Record<number, Partial<Worker>>;
  chosen?: number[];
}

const RETIRED = { stage: 'restarting', results: 0 } as const;
const REFUSED: EndedCall = {
  pods: new Map([['uid-1', 'retire']]),
  startedAt: 0,
  endedAt: Infinity,
  retryAt: 0,
};
const rolling = { replicas: 2, edition: 1, surging: true };

test.each<[string, Case, object]>([
  ['growth needs no word from anybody', { size: 1, set: { replicas: 3 } }, { size: 3 }],
  [
    'a scale-down records the highest first',
    { size: 3, set: { replicas: 1 } },
    { size: 3, retiring: [1, 2] },
  ],
  [
    'and then retires them',
    { size: 3, set: { replicas: 1 }, chosen: [1, 2] },
    { size: 3, retire: [1, 2], retiring: [1, 2] },
  ],
  [
    'it shrinks past retired pods',
    { size: 3, set: { replicas: 1 }, pods: { 1: RETIRED, 2: RETIRED }, chosen: [1, 2] },
    { size: 1, drop: [1, 2], retiring: [1, 2] },
  ],
  [
    'but not past one that has rejoined, nor is the one below it deleted',
    { size: 3, set: { replicas: 1 }, pods: { 1: RETIRED }, chosen: [1, 2] },
    { size: 3, retire: [2], retiring: [1, 2] },
  ],
  [
    'nor while the set may have pods that are not seen',
    { size: 2, set: { replicas: 1, incomplete: true }, pods: { 1: RETIRED } },
    { size: 2 },
  ],
  [
    'a pending pod below the highest is not chosen in its place',
    { size: 2, set: { replicas: 1 }, pods: { 0: { stage: 'pending' } } },
    { size: 2, retiring: [1] },
  ],
  [
    'on the way to 0 the lowest waits',
    { size: 3, set: { replicas: 0 }, chosen: [0, 1, 2] },
    { size: 3, retire: [1, 2], retiring: [0, 1, 2] },
  ],
  [
    'it shrinks past a pod that cannot be retired after the deadline',
    { size: 2, set: { replicas: 1, force: 30, last: REFUSED }, chosen: [1] },
    { size: 1, force: [1], retiring: [1] },
  ],
  ['a rollout adds a pod first', { size: 2, set: { edition: 1 } }, { size: 3, surging: true }],
  [
    'and waits for it to join',
    { size: 3, set: rolling, pods: { 2: { edition: 1, stage: 'starting' } } },
    { size: 3, surging: true },
  ],
  [
    'then chooses one old pod',
    { size: 3, set: rolling, pods: { 2: { edition: 1 } } },
    { size: 3, surging: true, retiring: [0] },
  ],
  [
    'the added pod stays until the last replacement has joined',
    {
      size: 3,
      set: rolling,
      pods: { 0: { edition: 1 }, 1: { edition: 1, stage: 'starting' }, 2: { edition: 1 } },
    },
    { size: 3, surging: true },
  ],
  [
    'and is then retired',
    { size: 3, set: rolling, pods: { 0: { edition: 1 }, 1: { edition: 1 }, 2: { edition: 1 } } },
    { size: 3, retiring: [2] },
  ],
  [
    'old pods that never started are replaced with no added one',
    { size: 1, set: { edition: 1 }, pods: { 0: { stage: 'pending' } } },
    { size: 1, drop: [0] },
  ],
  ['a pod on a dead node gets a stand-in', { size: 2, pods: { 0: { stage: 'lost' } } }, { size: 3 }],
])('%s', (_name, { size, set, pods = {}, chosen = [] }, expected) => {
  const world = Object.assign(new World(size), set);
  for (const [ordinal, worker] of Object.entries(pods))
    Object.assign(world.workers.get(Number(ordinal))!, worker);
  world.choose(...chosen);
  const { resize, drop, force, orders, report } = world.plan();
  const withUid = (uids: unknown[]) =>
    [...world.workers].filter(([, { uid }]) => uids.includes(uid)).map(([n]) => n);
  expect({
    ...resize,
    drop: drop.map(ordinalOf).sort(),
    force: force.map(ordinalOf),
    retire: withUid([...orders.keys()]),
    retiring: withUid(report.retiring.map(({ uid }) => uid)),
  }).toEqual({ surging: false, drop: [], force: [], retire: [], retiring: [], ...expected });
});

describe('whatever the order of events', () => {
  const MOST = 5;
  const OPTIONS = { seed: 11, numRuns: 150 };
  type Step = (world: World) => void;

  const pass: Step = (world) => {
    const before = world.results;
    // Plain assertions, since Jest's are slow for so many passes.
    for (const { stage } of world.reconcile()) assert.notEqual(stage, 'joined');
    assert.equal(world.results, before);
    assert.equal(world.restarted, 0);
  };
  const passes = fc.constant(pass);
  const advances = fc.nat(MOST).map(
    (ordinal): Step =>
      (world) =>
        world.advance(ordinal),
  );
  const edits = fc.nat(2).map(
    (edition): Step =>
      (world) =>
        (world.edition = edition),
  );
  const scalings = fc.nat(MOST).map(
    (replicas): Step =>
      (world) =>
        (world.replicas = replicas),
  );
  const scatters = fc.constant<Step>((world) => {
    for (const worker of world.joined.filter(({ closed }) => !closed))
      Object.assign(worker, { results: worker.results + 1, busy: true });
  });
  const history = (...rare: fc.Arbitrary<Step>[]) =>
    fc.array(fc.oneof({ arbitrary: passes, weight: 6 }, { arbitrary: advances, weight: 12 }, ...rare), {
      maxLength: 150,
      size: 'max',
    });
  const sizes = fc.integer({ min: 1, max: MOST });

  test('without a deadline, no joined pod is deleted or shrunk away, and no task starts again', () => {
    const property = fc.property(
      sizes,
      fc.boolean(),
      history(edits, scalings, scatters),
      (size, isOld, steps) => {
        const world = Object.assign(new World(size), { isOld });
        for (const step of steps) step(world);
      },
    );
    fc.assert(property, OPTIONS);
  });

  test('a rollout keeps the capacity, with one pod more at most', () => {
    const property = fc.property(sizes, history(edits, scatters), (size, steps) => {
      const world = Object.assign(new World(size), { edition: 1 });
      for (const step of steps) {
        step(world);
        expect(world.joined.length).toBeGreaterThanOrEqual(size);
        expect(world.size).toBeLessThanOrEqual(size + 1);
      }
    });
    fc.assert(property, OPTIONS);
  });

  test('it converges, and then plans nothing', () => {
    const property = fc.property(
      sizes,
      sizes,
      history(edits, scalings, scatters),
      (size, replicas, steps) => {
        const world = new World(size);
        for (const step of steps) step(world);
        world.replicas = replicas;
        for (let round = 0; round < 60; round++) {
          pass(world);
          for (let ordinal = 0; ordinal <= MOST; ordinal++) world.advance(ordinal);
        }
        const states = [...world.workers.values()].map(({ stage, edition }) => [stage, edition]);
        expect(states).toEqual(Array(replicas).fill(['joined', world.edition]));
        expect(world.plan()).toMatchObject({
          resize: { size: replicas, surging: false },
          drop: [],
          report: { retiring: [], rolling: false, requeueAfterMs: undefined },
        });
      },
    );
    fc.assert(property, OPTIONS);
  });
});
