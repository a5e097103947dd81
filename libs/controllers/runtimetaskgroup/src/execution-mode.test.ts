import { DELETING, group, operation, UNDER_OPERATION } from '../test/builders.ts';
import { inherit } from './execution-mode.ts';

const DRY = { executionMode: 'DryRun' } as const;
const owned = (spec = {}, status = {}) => group(spec, status, UNDER_OPERATION);
const labelled = { labels: { 'operator.kubeadm.x-k8s.io/operation': 'op' } };

test.each([
  ["a user's group", group(), undefined, 'Auto', undefined],
  ["a user's dry run", group(DRY), undefined, 'DryRun', undefined],
  ['a misspelt mode', group({ executionMode: 'dryrun' }), undefined, undefined, 'UnknownExecutionMode'],
  ['no mode under an Operation', owned(), operation(DRY), 'DryRun', undefined],
  ['an Operation without a mode', owned(), operation({ executionMode: '' }), 'Auto', undefined],
  [
    'a misspelt Operation',
    owned(),
    operation({ executionMode: 'dryrun' }),
    undefined,
    'UnknownExecutionMode',
  ],
  ['an Operation turned real', owned({}, DRY), operation(), 'DryRun', 'ExecutionModeMismatch'],
  [
    'a real group in a dry run',
    owned({ executionMode: 'Auto' }),
    operation(DRY),
    'Auto',
    'ExecutionModeMismatch',
  ],
  ['a missing Operation', owned(), undefined, undefined, 'Orphaned'],
  ['a namesake of the Operation', owned(), operation({}, {}, { uid: 'new' }), undefined, 'Orphaned'],
  ['an Operation being deleted', owned(), operation(DRY, {}, DELETING), 'DryRun', 'Orphaned'],
  ['a remembered Operation', group({}, { ...DRY, operation: 'op' }), undefined, 'DryRun', 'Orphaned'],
  ["only an Operation's labels", group({}, {}, labelled), undefined, undefined, 'Orphaned'],
])('%s', (_name, child, parent, mode, reason) => {
  const inherited = inherit(child, parent);
  expect([inherited.mode, (inherited.problem ?? inherited.orphaned)?.reason]).toEqual([mode, reason]);
});

test.each([
  [true, undefined, true],
  [undefined, true, true],
  [false, true, false],
  [undefined, undefined, false],
])("an Operation's spec.paused %s and status.paused %s give %s", (spec, status, paused) => {
  expect(inherit(owned(), operation({ paused: spec }, { paused: status })).paused).toBe(paused);
});

test('losing a paused Operation does not end the pause', () => {
  expect(inherit(group({}, { operation: 'op', paused: true }), undefined).paused).toBe(true);
});
