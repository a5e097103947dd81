import { expect, test } from '@jest/globals';
import { Services } from '@tutti/kube';
import { CONTROLLERS } from '@tutti/manager';
import { allow, choiceSetting } from '@tutti/runtime';
import { parse } from 'yaml';
import { generatedFiles } from './files.ts';

test('a new controller gets its switch, schema, roles and reference with no edit of the chart', () => {
  const files = generatedFiles([...CONTROLLERS, { ...CONTROLLERS[1], name: 'fifth' }]);
  const chartFile = (path) => parse(files.get(`deploy/helm/tutti/${path}`));
  expect(chartFile('values.yaml').controllers).toMatchObject({
    fifth: { enabled: true },
    runtimetaskgroup: { enabled: false },
  });
  expect(chartFile('values.schema.json').properties.controllers.properties).toHaveProperty('fifth');
  expect(chartFile('generated/fifth/controller.yaml').own.userRules.edit).not.toEqual([]);
  expect(files.get('docs/reference/chart-values.md')).toContain('`controllers.fifth.enabled`');
});

test('a feature that is off by default still has its CRDs, its switches and its reference', () => {
  const { kinds } = CONTROLLERS[1];
  const features = [{ name: 'newApi', description: 'Serves more', enabledByDefault: false, kinds }];
  const files = generatedFiles([{ ...CONTROLLERS[2], name: 'fifth', features }]);
  expect(files.has('crds/podgroups.scheduling.x-k8s.io.yaml')).toBe(true);
  expect(parse(files.get('deploy/helm/tutti/values.yaml')).controllers.fifth.newApi).toBe(false);
  expect(files.get('docs/reference/flags.md')).toContain(
    '| `--fifth-new-api [bool]` | `TUTTI_FIFTH_NEW_API` | `false` | Serves more |',
  );
  expect(files.get('docs/reference/fifth.md')).toMatch(/`controllers.fifth.newApi`.*## PodGroup.*### With/s);
});

test('a setting with choices gets a chart value that leads to its flag', () => {
  const about = { name: 'fifthRetryMode', placeholder: 'mode', description: 'How to retry' };
  const settings = [choiceSetting({ ...about, choices: ['fast', 'off'], default: 'fast' })];
  const files = generatedFiles([{ ...CONTROLLERS[1], name: 'fifth', settings }]);
  const chartFile = (path) => parse(files.get(`deploy/helm/tutti/${path}`));
  expect(chartFile('values.yaml').controllers.fifth.retryMode).toBe('fast');
  const schema = chartFile('values.schema.json').properties.controllers.properties.fifth;
  expect(schema.properties.retryMode.enum).toEqual(['fast', 'off', false]);
  expect(schema.required).not.toContain('retryMode');
  expect(chartFile('generated/fifth/controller.yaml').choices).toEqual([
    { key: 'retryMode', flag: '--fifth-retry-mode' },
  ]);
  expect(files.get('docs/reference/flags.md')).toContain('| `--fifth-retry-mode <mode>` |');
});

test('a permission that a choice takes away stands apart, in words that Helm reads as text', () => {
  const setting = choiceSetting({
    name: 'fifthMode',
    description: '',
    choices: ['on', 'off'],
    default: 'on',
  });
  const permissions = [allow(Services, ['create'], { unless: { setting, is: ['off'] } })];
  const files = generatedFiles([{ ...CONTROLLERS[1], name: 'fifth', settings: [setting], permissions }]);
  const { own } = parse(files.get('deploy/helm/tutti/generated/fifth/controller.yaml'), { version: '1.1' });
  const rule = { apiGroups: [''], resources: ['services'], verbs: ['create'] };
  expect(own.watchedNamespaceRules).not.toContainEqual(rule);
  expect(own.conditional).toMatchObject([
    { key: 'mode', default: 'on', unless: ['off'], rights: { watchedNamespaceRules: [rule] } },
  ]);
});

test('the agent has one switch, and the reference names that one', () => {
  const files = generatedFiles(CONTROLLERS);
  const values = parse(files.get('deploy/helm/tutti/values.yaml'));
  expect([values.agent.enabled, values.controllers.runtimetaskgroup]).toEqual([false, { enabled: false }]);
  expect(files.get('docs/reference/runtimetaskgroup.md')).toContain(
    '| `agent.enabled` | `--runtimetaskgroup-agent` |',
  );
});

test("a feature cannot take the name of the controller's own switch", () => {
  const features = [{ name: 'enabled', description: '', enabledByDefault: true }];
  expect(() => generatedFiles([{ ...CONTROLLERS[1], features }])).toThrow('podgroup.enabled is taken');
});

test("a fifth controller's rights for authors reach the chart and the reference, unless a path is misspelt", () => {
  const [kind] = CONTROLLERS[1].kinds;
  const filesWith = (path) => {
    const needs = { resource: { group: '', plural: 'secrets', namespaced: true }, verbs: ['get'] };
    const authorRights = [{ kind, fields: [path], needs, because: 'It is a test.' }];
    return generatedFiles([{ ...CONTROLLERS[1], name: 'fifth', features: [], authorRights }]);
  };
  const files = filesWith('spec.minMember');
  expect(parse(files.get('deploy/helm/tutti/generated/fifth/author-rules.yaml'))).toMatchObject([
    {
      validations: [{ message: expect.stringMatching(/spec.minMember, you need the right to get secrets/) }],
    },
  ]);
  expect(files.get('docs/reference/fifth.md')).toContain(
    '| `spec.minMember` | get secrets | It is a test. |',
  );
  expect(() => filesWith('spec.minMembers')).toThrow('declares no field spec.minMembers');
});
