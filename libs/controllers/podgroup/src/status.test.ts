import { formatTime } from '@tutti/kube';
import { mergeConditions } from '@tutti/runtime';
import fc from 'fast-check';
import { CURRENT, LEGACY, type PodGroupApi } from './apis.ts';
import { assess, LONG_WAIT_MS } from './status.ts';
import type { PodGroupStatus } from './kinds.ts';
import type { Member, MemberState } from './members.ts';
import { NO_JOBS } from './progress.ts';

const NOW = new Date('2030-01-10T00:00:00Z');
const ago = (ms: number): string => formatTime(new Date(NOW.getTime() - ms));
const STATES: Record<string, MemberState> = { R: 'running', S: 'succeeded', F: 'failed' };

/** A letter per member: Unbound, Pending on a node, Running, Succeeded, Failed. */
function members(letters: string, extras: Partial<Member>[] = []): Member[] {
  return Array.from(letters, (letter, index) => ({
    name: `pod-${index}`,
    state: STATES[letter] ?? 'pending',
    bound: letter !== 'U',
    owners: '',
    ...extras[index],
  }));
}

/** The status as stored after one pass. A pass keeps nothing else, so each is also one after a restart. */
function pass(
  api: PodGroupApi,
  minMember: number | undefined,
  status: PodGroupStatus,
  pods: Member[],
): PodGroupStatus {
  const { fields, ready } = assess(api, { spec: { minMember }, status }, pods, NOW);
  return { ...fields, conditions: mergeConditions(status.conditions ?? [], [ready], undefined, ago(0)) };
}

/** Steps are separated by `>`. */
function after(
  api: PodGroupApi,
  quorum: number | undefined,
  steps: string,
  start: PodGroupStatus = {},
): PodGroupStatus {
  return steps.split('>').reduce((status, step) => pass(api, quorum, status, members(step)), start);
}

describe("upstream's cases", () => {
  test.each([
    ['Scheduling', 2, 'RR', 'Running'],
    ['Scheduling', 2, 'RRRR', 'Running'],
    ['Scheduling', 2, 'FF', 'Failed'],
    ['Scheduling', 2, 'SS', 'Finished'],
    ['Pending', 2, 'UU', 'Scheduling'],
    ['Scheduling', 2, 'UU>SS', 'Finished'],
    ['Pending', 2, 'UU>SS', 'Finished'],
    ['Pending', 3, 'RR', 'Pending'],
    ['Pending', 3, 'UU', 'Pending'],
    ['Running', 4, 'UU', 'Pending'],
    [undefined, 3, 'PPP', 'Scheduling'],
  ])('from %s with quorum %i, %s gives %s', (phase, quorum, steps, expected) => {
    expect(after(CURRENT, quorum, steps, { phase }).phase).toBe(expected);
  });

  test.each([
    ['PPP>RRR', 'Running', 3, 0, 0],
    ['RRR>SSS', 'Finished', 0, 3, 0],
    ['RRR>RRS', 'Running', 2, 1, 0],
    ['RRR>RRF', 'Failed', 2, 0, 1],
    ['', 'Pending', 0, 0, 0],
  ])('with quorum 3, "%s" gives %s (%i, %i, %i)', (steps, phase, running, succeeded, failed) => {
    expect(after(CURRENT, 3, steps)).toMatchObject({ phase, running, succeeded, failed });
  });

  test.each([
    ['Scheduled', 'RR', 'Running'],
    ['Scheduled', 'FF', 'Failed'],
    ['Scheduled', 'SS', 'Finished'],
    ['Scheduling', 'PP', 'Scheduled'],
    ['Scheduling', 'PP>SS', 'Finished'],
    ['Pending', 'UU', 'PreScheduling'],
    ['Pending', 'UU>SS', 'Finished'],
  ])('legacy, from %s, %s gives %s', (phase, steps, expected) => {
    expect(after(LEGACY, 2, steps, { phase, scheduled: 2 }).phase).toBe(expected);
  });

  test.each([CURRENT, LEGACY])('$name does not abandon a group that is three days old', (api) => {
    const old = { metadata: { creationTimestamp: ago(72 * 3_600_000) }, spec: { minMember: 2 } };
    const status = { phase: 'Pending', scheduled: 2, scheduleStartTime: ago(0) };
    expect(assess(api, { ...old, status }, members('RR'), NOW).fields.phase).toBe('Running');
  });
});

describe.each([CURRENT, LEGACY])('$name', (api) => {
  test.each([
    ['a failure beside a running quorum', 2, 'RRF', 'Running'],
    ['a failure before the quorum ever started', 3, 'UF', 'Pending'],
    ['a first pass over finished pods', 2, 'SS', 'Finished'],
    ['a lost member', 2, 'RR>R', 'Pending'],
    ['no minMember and no pods', undefined, '', 'Pending'],
    ['no minMember and one pod', undefined, 'R', 'Running'],
    ['a stored minMember of 0', 0, '', 'Pending'],
    ['a replacement that waits', 2, 'RF>RFU', 'Scheduling'],
    ['a replacement after clean-up', 2, 'RF>R>RR', 'Running'],
    ['too few replacements', 2, 'FF>>R', 'Failed'],
    ['a member that outlives the successful ones', 2, 'SSR', 'Running'],
    ['one that has yet to start beside them', 2, 'SSU', 'Scheduling'],
    ['or beside a quorum that has only partly ended', 2, 'SRU', 'Scheduling'],
    ['one beside a quorum that runs', 2, 'RRU', 'Running'],
    ['a second run', 2, 'SS>>RR', 'Running'],
    ['the first member of a second run', 2, 'SS>>U', 'Pending'],
  ])('%s', (_name, quorum, steps, expected) => {
    expect(after(api, quorum, steps).phase).toBe(expected);
  });

  test('a group is not Finished while a Job has pods to come, or while one is held', () => {
    const status = after(api, 2, 'SS');
    expect(
      assess(api, { spec: { minMember: 2 }, status }, members('SS'), NOW, { ...NO_JOBS, hasWorkLeft: true }),
    ).toMatchObject({
      fields: { phase: 'Pending' },
      ready: { status: false, message: 'A Job has pods to come' },
    });
    expect(after(api, 2, 'SSU', { ...status, pending: 1 }).phase).toBe('Scheduling');
  });

  test.each(['Finished', 'Failed'])('keeps a %s that upstream left, and counts again', (phase) => {
    expect(after(api, 2, 'R>R', { phase, succeeded: 2 })).toMatchObject({ phase, running: 1, succeeded: 0 });
  });

  const letters = fc.string({ unit: fc.constantFrom('U', 'P', 'R', 'S', 'F'), maxLength: 8 });
  const quorums = fc.integer({ min: 1, max: 4 });
  const seeded = { seed: 20_240_611, numRuns: 500 };
  /** An order of removal, and whether a pass follows each: none does while the manager is away. */
  const removals = fc.array(fc.record({ pick: fc.nat(), seen: fc.boolean() }), {
    minLength: 8,
    maxLength: 8,
  });

  test('an end phase outlasts any removal of pods, and Failed yields exactly to a new quorum', () => {
    fc.assert(
      fc.property(quorums, letters, removals, fc.nat(8), (quorum, start, order, removed) => {
        const pods = members(start);
        let status = pass(api, quorum, {}, pods);
        const { phase, conditions, scheduleStartTime } = status;
        fc.pre(phase === 'Finished' || phase === 'Failed');
        for (const { pick, seen } of order.slice(0, removed)) {
          pods.splice(pick % Math.max(pods.length, 1), 1);
          if (seen) status = pass(api, quorum, status, pods);
          expect(status).toMatchObject({ phase, conditions, scheduleStartTime });
        }
        status = pass(api, quorum, status, pods);
        const count = (state: MemberState): number => pods.filter((pod) => pod.state === state).length;
        expect(status).toMatchObject({ phase, succeeded: count('succeeded'), failed: count('failed') });
        if (phase === 'Finished') return;

        while (pods.length - count('failed') < quorum) {
          expect(status.phase).toBe('Failed');
          pods.push(...members('R', [{ name: `new-${pods.length}` }]));
          status = pass(api, quorum, status, pods);
        }
        expect(status.phase).toMatch(/^(Running|Scheduling|Scheduled)$/);
      }),
      seeded,
    );
  });

  test('after any history, a second pass changes nothing, in whatever order it sees the pods', () => {
    fc.assert(
      fc.property(quorums, fc.array(letters, { minLength: 1, maxLength: 5 }), (quorum, history) => {
        const status = after(api, quorum, history.join('>'));
        expect(pass(api, quorum, status, members(history.at(-1) ?? '').reverse())).toEqual(status);
      }),
      seeded,
    );
  });
});

test.each([
  ['UU', 'PreScheduling', 0],
  ['PU', 'Scheduling', 1],
  ['RP', 'Scheduled', 2],
  ['RFU', 'Scheduling', 2],
])('legacy %s is %s with %i scheduled, whatever a scheduler stored', (steps, phase, scheduled) => {
  expect(after(LEGACY, 2, steps, { phase: 'Scheduled', scheduled: 9 })).toMatchObject({ phase, scheduled });
});

test('an end phase that an old scheduler overwrote comes back', () => {
  const finished = after(LEGACY, 2, 'SS>');
  expect(after(LEGACY, 2, '', { ...finished, phase: 'Scheduled' })).toEqual(finished);
});

test.each([
  [undefined, ['', 'ns/b', 'ns/a'], 'ns/b'],
  ['ns/a', ['ns/b', 'ns/a', ''], 'ns/a'],
  ['ns/old', ['ns/b', 'ns/b', 'ns/b'], 'ns/b'],
  ['ns/old', ['', '', ''], 'ns/old'],
])('occupiedBy %s with owners %j becomes %s', (occupiedBy, owners, expected) => {
  const pods = members(
    'UUU',
    owners.map((text) => ({ owners: text })),
  ).reverse();
  expect(pass(CURRENT, 2, { occupiedBy }, pods).occupiedBy).toBe(expected);
});

test.each([
  ['RRR', true, 'Running', 'The quorum of 3 is running'],
  ['SSS', true, 'Finished', 'A quorum of members succeeded'],
  ['UU', false, 'WaitingForMembers', '2 of 3 members'],
  ['FU', false, 'WaitingForMembers', '1 of 3 members; trouble'],
  ['RRU', false, 'MembersStarting', '2 of 3 members have started'],
  ['SSSU', false, 'MembersStarting', '3 of 4 members have started'],
  ['FRRU', false, 'MembersStarting', '2 of 3 members have started'],
  ['RRRU', false, 'MembersPending', 'The quorum of 3 is running, with 1 more pending'],
  ['URR', false, 'Trouble', 'trouble'],
  ['URRR', false, 'Trouble', 'trouble'],
  ['FRR', false, 'Failed', 'Failures left too few members for a quorum of 3; trouble'],
])('Ready for %s, when the first has a problem, is %s: %s', (letters, status, reason, message) => {
  const pods = members(letters, [{ problem: { reason: 'Trouble', message: 'trouble' } }]);
  expect(assess(CURRENT, { spec: { minMember: 3 } }, pods, NOW).ready).toMatchObject({
    status,
    reason,
    message,
  });
});

test('a member above the quorum that finds no node is named, with no Warning', () => {
  const pods = members('URR', [{ problem: { reason: 'Unschedulable', message: 'no node' } }]);
  const { fields, ready } = assess(CURRENT, { spec: { minMember: 2 } }, pods, NOW);
  expect([fields.phase, ready]).toEqual([
    'Running',
    {
      type: 'Ready',
      status: false,
      reason: 'MembersPending',
      message: 'The quorum of 2 is running, with 1 more pending; no node',
    },
  ]);
});

test.each([
  ['Pending', undefined, 'U', undefined, undefined],
  ['Pending', undefined, 'UU', ago(0), LONG_WAIT_MS],
  ['Scheduling', ago(1000), 'UU', ago(1000), LONG_WAIT_MS - 1000],
  ['Scheduling', ago(1000), 'RR', ago(1000), undefined],
  ['Scheduling', ago(1000), 'U', undefined, undefined],
  ['Scheduling', ago(LONG_WAIT_MS), 'UU', ago(LONG_WAIT_MS), undefined],
  ['Scheduling', '2999-01-01T00:00:00Z', 'UU', '2999-01-01T00:00:00Z', LONG_WAIT_MS],
  ['Running', ago(LONG_WAIT_MS), 'RU', ago(0), LONG_WAIT_MS],
  ['Failed', ago(LONG_WAIT_MS), 'RFU', ago(0), LONG_WAIT_MS],
])(
  '%s since %s with %s has the start time %s and looks again in %s ms',
  (phase, since, letters, start, wait) => {
    const group = { spec: { minMember: 2 }, status: { phase, scheduleStartTime: since } };
    const { fields, requeueAfterMs } = assess(CURRENT, group, members(letters), NOW);
    expect([fields.scheduleStartTime, requeueAfterMs]).toEqual([start, wait]);
  },
);

test.each([
  ['False', 'WaitingForRoom', 2 * LONG_WAIT_MS, 'MembersStarting'],
  ['False', 'WaitingForGates', 2 * LONG_WAIT_MS, 'Timeout'],
  ['False', 'NotGated', 2 * LONG_WAIT_MS, 'Timeout'],
  ['True', 'Released', 1000, 'MembersStarting'],
  ['True', 'Released', LONG_WAIT_MS, 'Timeout'],
])(
  'time in the queue is no long wait: Admitted %s, %s for %i ms gives %s',
  (status, reason, ms, expected) => {
    const conditions = [{ type: 'Admitted', status, reason, lastTransitionTime: ago(ms) }];
    const stored = { phase: 'Scheduling', scheduleStartTime: ago(2 * LONG_WAIT_MS), conditions } as const;
    const { ready } = assess(CURRENT, { spec: { minMember: 2 }, status: stored }, members('UU'), NOW);
    expect(ready.reason).toBe(expected);
  },
);
