import type { Pod, ResourceQuota } from '@tutti/kube';
import { GATE } from '../admission/gate.ts';
import type { Entrant } from './contender.ts';
import { ROUND_MS, TURN_MS, Turns } from './turns.ts';

const START = 1_000_000;

const quota = (used: number): ResourceQuota[] => [
  {
    metadata: { name: 'q' },
    status: { hard: { pods: '4' }, used: { pods: String(used) } },
  } as unknown as ResourceQuota,
];

/** A gang of 4 of some operator's. Earlier letters came first. */
function enter(turns: Turns, id: string, held: number, more: Partial<Entrant> = {}): void {
  const pod = {
    metadata: { ownerReferences: [{ uid: id, controller: true }] },
    spec: { containers: [], schedulingGates: [{ name: GATE }] },
  } as unknown as Pod;
  const gang: Entrant = {
    id,
    namespace: 'team',
    name: id,
    minMember: 4,
    live: Array.from({ length: held }, () => pod),
    missing: 4 - held,
    jobs: [],
    workloads: [],
    hasParent: true,
    samples: new Map([[id, pod]]),
    isSettled: true,
    since: START,
    createdAt: id.charCodeAt(0),
    usesGate: true,
    ...more,
  };
  turns.enter(id, [gang], () => undefined);
}

function deadlock(): Turns {
  const turns = new Turns();
  for (const id of ['a', 'b']) enter(turns, id, 2);
  turns.advance(quota(4), START);
  return turns;
}

test('a turn ends when the winner has its quorum', () => {
  const turns = deadlock();
  expect(turns.orderFor('b')).toMatchObject({ winner: 'a', key: 'q/pods', offers: { length: 2 } });
  enter(turns, 'b', 0);
  enter(turns, 'a', 4);
  turns.advance(quota(4), START + ROUND_MS);
  expect([turns.winner, turns.orderFor('b')]).toEqual([undefined, undefined]);
});

test('a winner that makes no use of the quota yields in its turn', () => {
  const turns = deadlock();
  enter(turns, 'b', 0);
  turns.advance(quota(2), START + ROUND_MS);
  expect(turns.winner).toBe('a');
  turns.advance(quota(2), START + ROUND_MS + TURN_MS + 1);
  expect(turns.orderFor('a')).toMatchObject({ winner: 'b', offers: { length: 2 } });
});

test("a turn outlasts a moment in which the quota's usage and the pods disagree, but no more", () => {
  const turns = deadlock();
  enter(turns, 'b', 0);
  turns.advance(quota(4), START + ROUND_MS);
  expect(turns.winner).toBe('a');
  turns.advance(quota(2), START + 2 * ROUND_MS);
  turns.advance(quota(4), START + 3 * ROUND_MS);
  expect(turns.winner).toBe('a');
  turns.advance(quota(4), START + 4 * ROUND_MS);
  expect(turns.winner).toBeUndefined();
});

test('controllers that always take the quota back lose pods ever more rarely', () => {
  const turns = deadlock();
  const rounds = [0, 0, 0, 0, 0, 0];
  for (let second = 0; second < 6 * 3600; second++) {
    turns.advance(quota(4), START + second * 1000);
    for (const order of ['a', 'b'].map((id) => turns.orderFor(id)))
      if (order?.offers.splice(0).length) rounds[Math.floor(second / 3600)]!++;
  }
  expect(rounds[0]).toBeLessThan(60);
  expect(rounds[4]! + rounds[5]!).toBeLessThanOrEqual(8);
});

test('a later gang does not win while an earlier one may be about to contend', () => {
  const turns = new Turns();
  enter(turns, 'a', 0, { isSettled: false });
  for (const id of ['b', 'c']) enter(turns, id, 2);
  expect(turns.advance(quota(4), START)).toBeDefined();
  expect(turns.winner).toBeUndefined();
  enter(turns, 'a', 0);
  turns.advance(quota(4), START + 1000);
  expect(turns.winner).toBe('a');
});

test('a restored turn ends if its winner is not heard of', () => {
  const turns = new Turns();
  turns.restore('gone', START);
  turns.advance([], START + 1000);
  expect(turns.winner).toBe('gone');
  turns.advance([], START + 6000);
  expect(turns.winner).toBeUndefined();
});

test('what is free goes to one waiting gang, and to the next if that makes no use of it', () => {
  const turns = new Turns();
  const ids = ['c', 'b', 'a'];
  for (const id of ids) enter(turns, id, 0);
  const servedAt = (used: number, now: number): string[] => {
    turns.advance(quota(used), now);
    return ids.filter((id) => turns.isServed(id));
  };
  expect(servedAt(4, START)).toEqual([]);
  expect(servedAt(0, START + 1000)).toEqual(['a']);
  expect(servedAt(0, START + TURN_MS + 2000)).toEqual(['b']);
  expect(servedAt(0, START + TURN_MS + 3000)).toEqual(['b']);
});

test('a contest that was put off waits for the group that it was left to', () => {
  const turns = new Turns();
  turns.advance(quota(4), START, 'a');
  expect(turns.advance(quota(4), START + 1, 'b')).toBeDefined();
  expect(['a', 'b'].map((group) => turns.awaits(group))).toEqual([false, true]);
});

test('contests do not plan the same waiting gang again', () => {
  const turns = new Turns();
  let plans = 0;
  const fits = (): boolean => {
    plans++;
    return false;
  };
  enter(turns, 'a', 4, { reason: 'DoesNotFit' });
  enter(turns, 'b', 0, { fits });
  for (const second of [0, 1, 2]) turns.advance(quota(4), START + second * 1000);
  expect(plans).toBe(1);
});
