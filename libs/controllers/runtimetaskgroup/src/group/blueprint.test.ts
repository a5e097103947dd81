import { isDnsSubdomain } from '@tutti/kube';
import { controllerReference, Problem } from '@tutti/runtime';
import { group, nodes, object } from '../../test/builders.ts';
import { type Blueprint, blueprintOf, taskFor, taskName } from './blueprint.ts';
import { selectNodes } from './node-selection.ts';

const blueprint = (...args: Parameters<typeof group>) => blueprintOf(group(...args)) as Blueprint;
const template = (commands: object[], labels: object = { app: 'a' }) => ({
  template: { metadata: { labels, annotations: { note: 'x' } }, spec: { commands } },
});

test.each([
  ['All', ['n1', 'n2', 'n3']],
  ['Head', ['n1']],
  ['Tail', ['n2', 'n3']],
])('the filter %s', (nodeFilter, names) => {
  expect(selectNodes(blueprint({ nodeFilter }), nodes('n3', 'n1', 'n2')).map(({ node }) => node)).toEqual(
    names,
  );
});

test("a task has the template's metadata and commands, the Operation's labels and the mode", () => {
  const order = { 'operator.kubeadm.x-k8s.io/order': '01' };
  const parent = group(template([{ fail: {} }]), {}, { labels: { ...order, team: 'x' } });
  expect(taskFor(parent, blueprintOf(parent) as Blueprint, 'Controlled', 'n1')).toEqual({
    metadata: {
      name: 'g-n1',
      labels: { app: 'a', ...order },
      annotations: { note: 'x', 'tutti.operator/task-group': 'g' },
      ownerReferences: [controllerReference(parent)],
      finalizers: ['tutti.operator/unfinished-work'],
    },
    spec: { nodeName: 'n1', commands: [{ fail: {} }], executionMode: 'Controlled' },
  });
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
  const problem = blueprintOf(group(spec));
  expect(problem).toBeInstanceOf(Problem);
  expect(problem).toMatchObject({ reason: 'InvalidSpec', message: expect.stringMatching(message) });
});

describe('the signature', () => {
  const base = template([{ kubeadmUpgradeNode: {} }]);
  const { signature } = blueprint(base);

  test('is the same in every release, or an upgrade would stop running groups', () => {
    expect(signature).toBe('c373de7ca0');
  });

  test.each([
    [{ nodeFilter: 'All', createStrategy: 'Serial', nodeSelector: { matchLabels: {} } }],
    [template([{ kubeadmUpgradeNode: { dryRun: false } }])],
  ])('ignores the spelling %j', (spec) => {
    expect(blueprint({ ...base, ...spec }).signature).toBe(signature);
  });

  test.each([
    [{ nodeFilter: 'Head' }],
    [{ nodeSelector: { matchLabels: { role: '' } } }],
    [{ createStrategy: 'Parallel' }],
    [{ maxParallel: 2 }],
    [template([{ kubeadmUpgradeNode: { dryRun: true } }])],
    [template([{ kubeadmUpgradeNode: {} }], { app: 'a', more: '' })],
  ])('notices %j', (spec) => {
    expect(blueprintOf(group({ ...base, ...spec }, { signature }))).toMatchObject({ reason: 'SpecChanged' });
  });
});
