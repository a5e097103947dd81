import { describe, expect, test } from '@jest/globals';
import type { Pod } from '@tutti/kube';
import { specOf, stored } from '../../test/fixtures.ts';
import type { DSWorker } from './kind.ts';
import { planWorkers } from './plan.ts';
import { workerPod } from './pod.ts';
import { type Template, templateOf } from './revision.ts';
import { reportOf } from './status.ts';

const NOW = Date.parse('2025-01-02T00:00:00Z');
const templateFor = (replicas: number): Template => templateOf('w', specOf({ replicas }));
const OLD = templateOf('w', specOf({ version: '3.1.9' }));
const PULLING = { name: 'w', image: 'bad', imageID: '', ready: false, restartCount: 0 };

/** `a:old:unready` is an outdated pod named `a` that runs but is not ready. */
function podsOf(text: string): Pod[] {
  return (text.match(/\S+/g) ?? []).map((word) => {
    const [name, ...traits] = word.split(':');
    const is = (trait: string): boolean => traits.includes(trait);
    return stored(
      workerPod(is('old') ? OLD : templateFor(1), name),
      {
        ...(is('leaving') && { deletionTimestamp: '2025-01-02T00:00:30Z' }),
        ...(is('overdue') && { deletionTimestamp: '2025-01-01T23:00:00Z' }),
        ...(is('young') && { creationTimestamp: '2025-01-01T23:59:59Z' }),
      },
      {
        ...(is('unready') && { conditions: [] }),
        ...(is('dead') && { phase: 'Failed' }),
        ...(is('stuck') && {
          phase: 'Pending',
          conditions: [],
          containerStatuses: [{ ...PULLING, state: { waiting: { reason: 'ErrImagePull' } } }],
        }),
      },
    );
  });
}
const named = (pods: Pod[]): string => pods.map(({ metadata }) => metadata.name).join(' ');

describe('the plan', () => {
  test.each([
    ['creates the whole shortfall', 9, 'a b:unready', { create: 7 }],
    ['rests', 2, 'a b c:leaving', {}],
    ['replaces a dead pod', 2, 'a b:dead', { create: 1, dead: 'b' }],
    ['lets a pod that died at once wait', 1, 'a:dead:young', { stall: 'PodFailed', requeueAfterMs: 4000 }],
    ['removes the unready without asking', 1, 'a b:unready', { remove: 'b' }],
    ['removes what never started first', 1, 'a:unready b:stuck', { remove: 'b' }],
    ['removes all without asking', 0, 'a b', { remove: 'a b' }],
    [
      'asks before it chooses, and falls back on the newest',
      1,
      'a b:young',
      { remove: 'b', contested: 'b a' },
    ],
    ['starts an upgrade by creating', 2, 'a:old b:old', { create: 1 }],
    ['waits for the new pod', 2, 'a:old b:old c:unready', {}],
    ['asks only the old pods', 2, 'a:old b:old c', { remove: 'a', contested: 'a b' }],
    ['removes the last old pod without asking', 2, 'b:old c d', { remove: 'b' }],
    ['waits for an old pod to leave', 2, 'a:old:leaving b:old c', { requeueAfterMs: 30_000 }],
    ['does not wait for a pod on a lost node', 2, 'a:overdue b:old c:old', { create: 1 }],
    ['stalls on a bad image', 1, 'a:old b:stuck', { stall: 'ImagePullBackOff' }],
    ['scales up during a stall', 3, 'a:old b:stuck', { create: 2, stall: 'ImagePullBackOff' }],
    ['drops the bad pod after a revert', 1, 'a b:old:stuck', { remove: 'b' }],
  ])('%s', (_name, replicas, pods, expected) => {
    const plan = planWorkers(templateFor(replicas), podsOf(pods), NOW);
    expect({
      ...plan,
      remove: named(plan.remove.map(({ pod }) => pod)),
      dead: named(plan.dead),
      contested: named(plan.contested),
      stall: plan.stall?.reason,
    }).toEqual({ create: 0, remove: '', dead: '', contested: '', ...expected });
  });

  test('removes the unready, then the idlest, and those of unknown load last', () => {
    const loads = new Map(Object.entries({ busy: 500, idle: 0, some: 2 }));
    const plan = planWorkers(templateFor(1), podsOf('absent busy idle some z:unready'), NOW, loads);
    expect(named(plan.remove.map(({ pod }) => pod))).toBe('z idle some busy');
  });
});

describe('the report', () => {
  const workerIn = (phase: string, paused: boolean): DSWorker =>
    ({ metadata: { name: 'w' }, spec: { paused }, status: { phase } }) as DSWorker;

  test.each([
    ['', '', false, 'Creating', 'Scaling', 'Scaling'],
    ['Creating', 'a b:unready', false, 'Creating', 'WorkersNotReady', ''],
    ['Creating', 'a b c:leaving', false, 'Finished', 'WorkersReady', 'Ready Available'],
    ['Finished', 'a b:dead', false, 'Running', 'Scaling', 'Scaling'],
    ['Finished', 'a b c', false, 'Running', 'Scaling', 'Available Scaling'],
    ['Finished', 'a:old b:old c:unready', false, 'Running', 'Upgrading', 'Available Upgrading'],
    ['Finished', 'a', true, 'Running', 'Paused', 'Scaling'],
    ['Finished', 'a b', true, 'Finished', 'WorkersReady', 'Ready Available'],
  ])('from phase "%s" with pods "%s", paused %s, is %s', (before, pods, paused, phase, reason, holding) => {
    const observed = { worker: workerIn(before, paused), template: templateFor(2), pods: podsOf(pods) };
    const { fields, conditions } = reportOf(observed);
    expect(fields).toMatchObject({ phase, controlPaused: paused });
    expect(conditions[0]).toMatchObject({ type: 'Ready', reason });
    expect(conditions.flatMap(({ type, status }) => (status ? type : [])).join(' ')).toBe(holding);
  });

  test('still counts the pods when the spec cannot be read', () => {
    const problem = { reason: 'InvalidSpec', message: 'spec.replicas: too big' };
    const { fields, conditions } = reportOf({ worker: workerIn('', false), pods: podsOf('a'), problem });
    expect(fields).toMatchObject({ phase: 'Failed', replicas: 1, members: { ready: ['a'] } });
    expect(conditions.map(({ status }) => status)).toEqual([false, undefined, undefined, undefined]);
  });
});
