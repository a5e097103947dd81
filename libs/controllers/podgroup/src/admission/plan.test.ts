import { formatTime, type Pod } from '@tutti/kube';
import { CURRENT } from '../apis.ts';
import type { AdmissionRecord, PodGroup } from '../kinds.ts';
import { gangOf } from './gang.ts';
import { GATE } from './gate.ts';
import { planAdmission, REQUEUE_ANNOTATION } from './plan.ts';

const NOW = Date.parse('2030-01-01T00:00:00Z');
const ago = (seconds: number): string => formatTime(new Date(NOW - seconds * 1000));

/** A letter for each pod: gated, unbound, bound, failed long ago, just succeeded, or new since the timeout. In upper case it has no controller. */
function podsOf(letters: string): Pod[] {
  return [...letters].map((letter, index) => {
    const state = letter.toLowerCase();
    const ownerReferences = state === letter ? [{ controller: true }] : [];
    return {
      metadata: {
        name: String(index),
        uid: `${letter}${index}`,
        creationTimestamp: ago(state === 'n' ? 0 : 999),
        ownerReferences,
      },
      spec: {
        schedulingGates: state === 'g' ? [{ name: GATE }] : [],
        nodeName: 'bfs'.includes(state) ? 'n' : undefined,
      },
      status: {
        phase: { f: 'Failed', s: 'Succeeded' }[state] ?? 'Pending',
        conditions: [{ type: 'PodScheduled', lastTransitionTime: ago(state === 'f' ? 500 : 50) }],
      },
    } as unknown as Pod;
  });
}

interface Case {
  admission?: AdmissionRecord;
  admit?: boolean;
  timeout?: number;
  requeue?: boolean;
}

function plan(letters: string, { admission, admit, timeout, requeue }: Case) {
  const metadata = { name: 'g', annotations: { [REQUEUE_ANNOTATION]: String(requeue) } };
  const group = {
    metadata,
    spec: { minMember: 2, scheduleTimeoutSeconds: timeout },
    status: { admission },
  } as unknown as PodGroup;
  return planAdmission({
    gang: gangOf(CURRENT, group, podsOf(letters)),
    verdict: admit ? { admit } : undefined,
    now: NOW,
  });
}

const admission = { time: ago(100), witness: 'g0' };
const timedOut = { requeues: 1, timeoutTime: ago(5), notBefore: ago(-5) };

test.each<[string, string, Case, string]>([
  ['no gate, no say', 'uu', { admit: true }, '- 0 0'],
  ['a failed pod is no member', 'gf', { admit: true }, 'WaitingForMembers 0 0'],
  ['a quorum waits for its turn', 'gg', {}, 'Queued 0 0'],
  ['then all go', 'ggg', { admit: true }, 'Released 3 0'],
  ['a stored decision is carried out', 'gg', { admission }, 'Released 2 0'],
  ['but not for other pods', 'gg', { admission: { ...admission, witness: 'gone' } }, 'Queued 0 0'],
  ['nor for fewer than a quorum', 'g', { admission }, 'WaitingForMembers 0 0'],
  [
    'a member that has ended since was placed',
    'bs',
    { admission, timeout: 60, requeue: true },
    'Released 0 0',
  ],
  ['one from an earlier run does not count', 'buf', { admission, timeout: 60 }, 'NotPlaced 0 0'],
  ['a gang that was placed after its timeout is not deleted', 'bb', { admission: timedOut }, 'Released 0 0'],
  ['a later member passes', 'bg', { admission }, 'Released 1 0'],
  ['unless no released one is alive', 'fg', { admission }, 'WaitingForMembers 0 0'],
  ['0 is no timeout', 'bu', { admission, timeout: 0 }, 'Released 0 0'],
  ['a timeout is reported', 'bu', { admission, timeout: 60 }, 'NotPlaced 0 0'],
  [
    'not for a gang that had been placed',
    'bu',
    { admission: { ...admission, placed: true }, timeout: 60, requeue: true },
    'Released 0 0',
  ],
  ['the intent comes before any deletion', 'bu', { admission, timeout: 60, requeue: true }, 'NotPlaced 0 0'],
  [
    'only released pods from before, with a controller, are deleted',
    'uuBgn',
    { admission: timedOut, admit: true },
    'BackingOff 0 2',
  ],
  [
    'after the backoff it queues again',
    'gg',
    { admission: { ...timedOut, notBefore: ago(1) }, admit: true },
    'Released 2 0',
  ],
])('%s', (_, letters, given, expected) => {
  const { condition, release, evict } = plan(letters, given);
  expect(`${condition?.reason ?? '-'} ${release.length} ${evict.length}`).toBe(expected);
});

test('the backoff doubles to ten minutes, and starts again once the gang is placed', () => {
  const after = (letters: string, requeues?: number) =>
    plan(letters, { admission: { ...admission, requeues }, timeout: 60, requeue: true }).record;
  expect([undefined, 1, 99].map((requeues) => after('bu', requeues)?.notBefore)).toEqual([
    ago(-10),
    ago(-20),
    ago(-600),
  ]);
  expect(after('bb', 3)).toEqual({ ...admission, placed: true });
  expect(after('BU')).toMatchObject(admission);
});
