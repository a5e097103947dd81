import { expect, test } from '@jest/globals';
import { Nodes, Pods, Services } from '@tutti/kube';
import { parseAllDocuments } from 'yaml';
import { allow, choiceSetting, rbacOf, tallies, toYaml } from '../index.ts';

const Shops = { group: 'example.com', version: 'v1', plural: 'shops', namespaced: true };
const shop = {
  name: 'shop',
  kinds: [],
  reconcilers: [{ name: 'shop', for: Shops, watches: [] }],
  permissions: [allow(Nodes, ['get']), allow(Pods, ['create'], { namespace: 'depot' })],
  features: [{ name: 'mesh', enabledByDefault: false, permissions: [allow(Services, ['create'])] }],
};
const account = { namespace: 'home', name: 'manager' };

/** The resources that are granted, by the role's namespace. */
const grants = (options) =>
  Object.fromEntries(
    rbacOf({ controllers: [shop], ...options }, account)
      .filter(({ rules }) => rules)
      .map(({ metadata, rules }) => [
        metadata.namespace ?? 'cluster',
        [...new Set(rules.flatMap(({ resources }) => resources))].sort().join(' '),
      ]),
  );

test.each([
  [{}, { cluster: 'events nodes shops', depot: 'pods' }],
  [{ features: { shop: { mesh: true } } }, { cluster: 'events nodes services shops', depot: 'pods' }],
  [{ namespaces: ['a', 'depot'] }, { cluster: 'nodes', a: 'events shops', depot: 'events pods shops' }],
  [
    { metricsSecure: true, namespaces: ['a'] },
    { cluster: 'nodes subjectaccessreviews tokenreviews', a: 'events shops', depot: 'pods' },
  ],
  [
    { metricsSecure: true, metricsBindAddress: false },
    { cluster: 'events nodes shops', depot: 'pods' },
  ],
  [{ leaderElect: true }, { cluster: 'events nodes shops', depot: 'pods', home: 'leases' }],
  [
    { leaderElect: true, leaderElectionNamespace: 'depot' },
    { cluster: 'events nodes shops', depot: 'leases pods' },
  ],
])('with %j the roles grant %j', (options, expected) => {
  expect(grants(options)).toEqual(expected);
});

test('a tally of all namespaces may list and watch them, and gains nothing else there', () => {
  const watches = [tallies({ resource: Pods, allNamespaces: true }), tallies({ resource: Services })];
  const controller = {
    ...shop,
    reconcilers: [{ name: 'shop', for: Shops, watches }],
    permissions: [allow(Pods, ['delete'])],
  };
  const roles = rbacOf({ controllers: [controller], namespaces: ['a'] }, account);
  const rulesOf = (kind) => roles.find((role) => role.kind === kind).rules;
  const rule = (plural, ...verbs) => ({ apiGroups: [''], resources: [plural], verbs });
  expect(rulesOf('ClusterRole')).toEqual([rule('pods', 'list', 'watch')]);
  expect(rulesOf('Role')).toEqual(
    expect.arrayContaining([rule('pods', 'delete'), rule('services', 'list', 'watch')]),
  );
});

test('a choice takes away the permissions that it does not need', () => {
  const setting = choiceSetting({ name: 'delivery', choices: ['van', 'off'], default: 'van' });
  const permissions = [allow(Services, ['create'], { unless: { setting, is: ['off'] } })];
  const controllers = [{ ...shop, settings: [setting], permissions }];
  expect(grants({ controllers })).toEqual({ cluster: 'events services shops' });
  expect(grants({ controllers, settings: { shop: { delivery: 'off' } } })).toEqual({
    cluster: 'events shops',
  });
  expect(() => grants({ controllers, settings: { shop: { delivery: 'vam' } } })).toThrow(
    'Use one of van, off.',
  );
});

test.each([undefined, { name: 'manager' }, { namespace: 'home', name: 'A B' }])(
  'the service account %j is refused',
  (bad) => {
    expect(() => rbacOf({ controllers: [shop] }, bad)).toThrow('needs a service account');
  },
);

test('a word that YAML 1.1 takes for a boolean stays text', () => {
  const objects = [{ name: 'on' }, { name: 'no' }];
  expect(parseAllDocuments(toYaml(objects), { version: '1.1' }).map((one) => one.toJS())).toEqual(objects);
});
