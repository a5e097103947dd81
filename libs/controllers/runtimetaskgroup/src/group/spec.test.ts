import { isDnsSubdomain } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import { group, nodes, object } from '../../test/builders.ts';
import { type CheckedSpec, checkedSpecOf, taskFor, taskName } from './spec.ts';
import { selectNodes } from '../nodes.ts';

const checked = (...args: Parameters<typeof group>) => checkedSpecOf(group(...args)) as CheckedSpec;
const template = (commands: object[], labels: object = { app: 'a' }) => ({
  template: { metadata: { labels, annotations: { note: 'x' } }, spec: { commands } },
});

test.each([
  ['All', ['n1', 'n2', 'n3']],
  ['Head', ['n1']],
  ['Tail', ['n2', 'n3']],
])('the filter %s', (nodeFilter, names) => {
  expect(selectNodes(checked({ nodeFilter }), nodes('n3', 'n1', 'n2')).map(({ node }) => node)).toEqual(
    names,
  );
});

test("a task has the template's metadata and commands, the Operation's labels and the mode", () => {
  const order = { 'operator.kubeadm.x-k8s.io/order': '01' };
  const parent = group(template([{ fail: {} }]), {}, { labels: { ...order, team: 'x' } });
  const { name, wanted } = taskFor(parent, checkedSpecOf(parent) as CheckedSpec, 'Controlled', 'n1');
  expect(name).toBe('g-n1');
  expect(wanted).toEqual({
    metadata: {
      labels: { app: 'a', ...order },
      annotations: { note: 'x', 'tutti.operator/task-group': 'g' },
      finalizers: ['tutti.operator/unfinished-work'],
    },
    spec: { nodeName: 'n1', commands: [{ fail: {} }], executionMode: 'Controlled' },
  });
});

test("a task gets the labels of a group whose template has none, but no tool's that the selector can do without", () => {
  const applySet = { 'applyset.kubernetes.io/part-of': 'set' };
  const labels = { app: 'a', team: 'x', 'app.kubernetes.io/managed-by': 'Helm', ...applySet };
  const labelsBy = (matchLabels: object) =>
    checked({ ...template([{ pass: {} }], {}), selector: { matchLabels } }, {}, { labels }).taskLabels;
  expect(labelsBy({ app: 'a' })).toEqual({ app: 'a', team: 'x' });
  expect(labelsBy(applySet)).toEqual({ app: 'a', team: 'x', ...applySet });
});

test('long names are shortened, and stay valid and distinct', () => {
  const long = { ...group(), ...object('RuntimeTaskGroup', `${'a.'.repeat(126)}a`) };
  const names = ['n1', 'n2'].map((node) => taskName(long, node));
  expect(new Set(names.filter(isDnsSubdomain)).size).toBe(2);
});

test.each([
  [{ selector: {} }, /selector: it must not be empty/],
  [{ selector: { matchLabels: { app: 'b' } } }, /does not match/],
  [{ nodeSelector: { matchLabels: { 'a b': 'c' } } }, /nodeSelector: .* not a valid label key/],
  [{ nodeFilter: 'head' }, /nodeFilter/],
  [template([{ pass: {} }], { app: 'a', version: 'v1+x' }), /not a valid label/],
  [template([]), /commands/],
  [template([{ pass: {}, fail: {} }]), /exactly one/],
])('%j is invalid', (spec, message) => {
  const problem = checkedSpecOf(group(spec));
  expect(problem).toBeInstanceOf(Problem);
  expect(problem).toMatchObject({ reason: 'InvalidSpec', message: expect.stringMatching(message) });
});

describe('the signature', () => {
  const base = template([{ kubeadmUpgradeNode: {} }]);
  const { signature } = checked(base);

  test('is the same in every release, or an upgrade would stop running groups', () => {
    expect(signature).toBe('d06b7200d8');
  });

  test.each([
    [{ nodeFilter: 'All', createStrategy: 'Serial', nodeSelector: { matchLabels: {} } }],
    [template([{ kubeadmUpgradeNode: { dryRun: false } }])],
  ])('ignores the spelling %j', (spec) => {
    expect(checked({ ...base, ...spec }).signature).toBe(signature);
  });

  test.each([
    [{ nodeFilter: 'Head' }],
    [{ nodeSelector: { matchLabels: { role: '' } } }],
    [{ createStrategy: 'Parallel' }],
    [{ maxParallel: 2 }],
    [template([{ kubeadmUpgradeNode: { dryRun: true } }])],
    [template([{ kubeadmUpgradeNode: {} }], { app: 'a', more: '' })],
  ])('notices %j', (spec) => {
    expect(checkedSpecOf(group({ ...base, ...spec }, { signature }))).toMatchObject({
      reason: 'SpecChanged',
    });
  });
});
