import type { ObjectMeta } from '@tutti/kube';
import { APPROVED_ANNOTATION } from '@tutti/runtime';
import { DONE, group, operation, ORPHAN, RUNNING, task, TIME, UNDER_OPERATION } from '../../test/builders.ts';
import type { Task } from '../api/task.ts';
import { FINALIZER, GROUP_ANNOTATION, OPERATION_LABEL, UID_LABEL, WORK_ANNOTATION } from '../metadata.ts';
import type { Run } from '../phase.ts';
import { waitIfRestored } from './approval.ts';
import { originOf, partId, withRestoredStatus } from './origin.ts';
import { recordFor } from './record.ts';
import { childAnnotations } from './recording.ts';
import { afterRestore, hadSucceededUnrecorded, nextCommand } from './task.ts';

const VELERO = { labels: { 'velero.io/restore-name': 'r' } };
const SEEN = { conditions: [] };

function annotated<T extends Run>(run: T, annotations: Record<string, string>): T {
  return {
    ...run,
    metadata: { ...run.metadata, annotations: { ...run.metadata.annotations, ...annotations } },
  };
}

function recorded<T extends Run>(run: T): T {
  return annotated(run, { [WORK_ANNOTATION]: JSON.stringify(recordFor(run, originOf(run), run.status)) });
}

function restored<T extends Run>(run: T, metadata: Partial<ObjectMeta> = {}): T {
  const uid = `new-${run.metadata.uid}`;
  return { ...run, status: undefined, metadata: { ...run.metadata, ...ORPHAN, uid, ...metadata } };
}

test('ids and records are stored on nodes and in backups, so they never change', () => {
  expect(partId('uid', 1, 'pass', false)).toBe('87466b9129de9814d9d0f6a79ad4aee6');
  expect(recordFor(task('n1'), { id: 'a', uid: 'b' }).spec).toBe('39143b2477');
});

test('finished work gets its success back, through any number of restores', () => {
  const status = { ...DONE, nodes: 3, succeededNodes: 3, executionMode: 'DryRun' as const };
  const once = recorded(withRestoredStatus(restored(recorded(group({}, status)))));
  const twice = withRestoredStatus(restored(once));
  expect(twice.status).toMatchObject({ ...status, phase: 'Succeeded', origin: { id: 'uid-g' } });
  expect(withRestoredStatus(twice)).toBe(twice);
});

test('a dry run that only the status knew of stays one', () => {
  const back = restored(recorded(group({}, { executionMode: 'DryRun' })));
  expect(withRestoredStatus(back).status).toMatchObject({ executionMode: 'DryRun', phase: 'Pending' });
});

test.each(['DryRun', 'Controlled'])(
  'restored %s work gets no other mode into its status',
  (executionMode) => {
    for (const run of [operation({ executionMode }, RUNNING), group({ executionMode }, RUNNING)])
      expect(withRestoredStatus<Run>(recorded(restored(recorded(run)))).status).not.toHaveProperty(
        'executionMode',
      );
  },
);

test('another name or other work makes a copy, and a pause does not', () => {
  const original = recorded(operation({ renewCertificates: {} }, DONE));
  const copy = { id: 'new-uid-op', restored: 'Copy' };
  expect(originOf(restored(original, { name: 'other' }))).toMatchObject(copy);
  const edited = { ...restored(original), spec: { renewCertificates: { commands: ['apiserver'] } } };
  expect(originOf(edited)).toMatchObject(copy);
  expect(withRestoredStatus(edited).status?.completionTime).toBeUndefined();
  const paused = { ...restored(original), spec: { renewCertificates: {}, paused: true } };
  expect(originOf(paused).restored).toBe('Succeeded');
});

test('an approval counts only once the restored object has a record of its own', () => {
  const back = restored(annotated(recorded(operation({}, RUNNING)), { [APPROVED_ANNOTATION]: 'true' }));
  expect(waitIfRestored(back)?.reason).toBe('WaitingForApproval');
  expect(waitIfRestored(recorded(back))).toBeUndefined();
});

test("a restored owner's approval covers only the children that were there by then", () => {
  const approve = <T extends Run>(run: T): T => recorded(annotated(run, { [APPROVED_ANNOTATION]: 'true' }));
  const back = <T extends Run>(run: T, creationTimestamp = TIME): T =>
    recorded(restored(recorded(run), { creationTimestamp }));
  const owner = approve(back(operation({}, RUNNING)));
  expect(waitIfRestored(owner, back(group()), back(task('n1')))).toBeUndefined();

  const later = '2999-01-01T00:00:00Z';
  expect(waitIfRestored(owner, back(group(), later))?.message).toMatch(
    /after Operation op was approved.*kubectl annotate runtimetaskgroup g /,
  );
  expect(waitIfRestored(owner, approve(back(group(), later)))).toBeUndefined();
  expect(waitIfRestored(owner, back(group()), back(task('n1'), later))?.message).toContain(
    'runtimetask g-n1',
  );
  expect(waitIfRestored(owner, group({}, undefined, { creationTimestamp: later }))).toBeUndefined();
});

test('the time of an approval stays on record, until the approval goes or the object is restored', () => {
  const from = { id: 'a', uid: 'uid-op', restored: 'Unfinished' as const };
  const stored = { [WORK_ANNOTATION]: JSON.stringify({ ...from, name: 'op', approvedAt: TIME }) };
  const approved = annotated(operation(), { ...stored, [APPROVED_ANNOTATION]: 'true' });
  const runs = [approved, annotated(operation(), stored), restored(approved)];
  expect(runs.map((run) => recordFor(run, originOf(run)).approvedAt)).toEqual([TIME, undefined, undefined]);
});

test("a live owner's old approval does not reach a restored child", () => {
  const owner = annotated(recorded(operation({}, RUNNING)), { [APPROVED_ANNOTATION]: 'true' });
  const child = recorded(restored(recorded(group({}, RUNNING))));
  expect(waitIfRestored(owner, child)?.message).toContain('kubectl annotate runtimetaskgroup g');
});

test.each<[string, Run, string | undefined]>([
  ['a new object', operation(), undefined],
  [
    "a child with its parent's Velero labels",
    group({}, undefined, { ...UNDER_OPERATION, ...VELERO }),
    undefined,
  ],
  ['a live orphan', group({}, SEEN, { finalizers: [FINALIZER] }), undefined],
  ["Velero's label", group({}, undefined, VELERO), 'Unrecorded'],
  ["Velero's label and a status", group({}, { ...RUNNING, ...SEEN }, VELERO), 'Unrecorded'],
  ['a finalizer', group({}, undefined, { finalizers: [FINALIZER] }), 'UnrecordedUnfinished'],
  [
    'labels',
    operation({}, undefined, { labels: { [OPERATION_LABEL]: 'op', [UID_LABEL]: 'u' } }),
    'Unrecorded',
  ],
  ["a group's name", annotated(task('n1', undefined, ORPHAN), { [GROUP_ANNOTATION]: 'g' }), 'Unrecorded'],
  ['a damaged record', annotated(group(), { [WORK_ANNOTATION]: '{"id' }), 'Unrecorded'],
  [
    'an export that kubectl applied',
    annotated(group(), { 'kubectl.kubernetes.io/last-applied-configuration': '{"metadata":{"uid":"old"}}' }),
    'Unrecorded',
  ],
])('without a record: %s', (_name, run, expected) => expect(originOf(run).restored).toBe(expected));

test("a child from Tutti 0.1.0 has the id with which it would be made again, and a user's task its own", () => {
  const parent = group({}, SEEN, UNDER_OPERATION);
  const madeAgain = annotated(group({}, undefined, UNDER_OPERATION), childAnnotations(operation(), 'g'));
  const its = annotated(task('n1'), childAnnotations(madeAgain, 'g-n1'));
  expect(originOf(task('n1', SEEN), { parent }).id).toBe(originOf(its).id);
  expect(originOf(task('n1'), { parent }).id).toBe('uid-g-n1');
});

test('a missing finalizer proves no success if the backup may have lost them all', () => {
  const origin = { id: 'a', uid: 'uid-g-n1', restored: 'Unrecorded' as const };
  const child = annotated(task('n1', { origin }), { [GROUP_ANNOTATION]: 'g' });
  const under = (metadata: Partial<ObjectMeta>) =>
    hadSucceededUnrecorded({ task: child, group: group({}, undefined, metadata) });
  expect([under({ finalizers: [FINALIZER] }), under(VELERO)]).toEqual([true, false]);
});

test.each([
  [1, 1, 1],
  [2, 1, 2],
  [4, 1, 2],
  [4, 3, 4],
  [5, 1, 5],
  [6, 1, 6],
])('a task that had come to command %i goes on from %i with %i', (currentCommand, current, expected) => {
  const pass = { pass: {} };
  const commands = [pass, { kubectlDrain: {} }, pass, pass, { kubectlUncordon: { nodes: ['n1'] } }, pass];
  const back = restored(recorded(task('n1', { currentCommand }, {}, { commands })));
  expect(nextCommand(back, commands, { currentCommand: current }).number).toBe(expected);
});

test.each([
  ['kubectlDrain', undefined, false],
  ['pass', undefined, false],
  ['pass', { attempt: 'a', agent: 'x' }, true],
])('a restored attempt at %s with the report %j stays: %s', (command, report, stays) => {
  const status = { attempt: { id: 'a', command }, report } as NonNullable<Task['status']>;
  expect(afterRestore(status).attempt !== undefined).toBe(stays);
});
