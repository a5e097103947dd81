import { expect, test } from '@jest/globals';
import { Pods, resourceName, Services } from '@tutti/kube';
import { allow } from './descriptor.ts';
import { withAllFeatures, withFeatures } from './features.ts';
import { permissionsOf } from './permissions.ts';

const kind = (plural) => ({ group: 'example.com', plural, namespaced: true });
const serving = (...plurals) => ({
  kinds: plurals.map(kind),
  reconcilers: plurals.map((name) => ({ name, for: kind(name), watches: [] })),
  metrics: plurals.map((name) => `${name} metrics`),
  services: plurals.map((name) => `${name} service`),
});
const shop = {
  name: 'shop',
  ...serving('carts'),
  permissions: [allow(Pods, ['create'])],
  features: [
    { name: 'oldApi', enabledByDefault: true, ...serving('olds', 'shareds') },
    { name: 'newApi', enabledByDefault: false, ...serving('news', 'shareds') },
    { name: 'mesh', enabledByDefault: false, permissions: [allow(Services, ['delete'])] },
  ],
};
const shopWith = (names) => withFeatures(shop, ({ name }) => names.includes(name));

test.each([
  [[], ['carts']],
  [['mesh'], ['carts']],
  [['newApi'], ['carts', 'news', 'shareds']],
  [
    ['oldApi', 'newApi'],
    ['carts', 'olds', 'shareds', 'news'],
  ],
])('with %j a controller serves %j, each once', (names, plurals) => {
  expect(shopWith(names)).toMatchObject({ ...serving(...plurals), enabledFeatures: new Set(names) });
});

test('features follow their defaults unless chosen', () => {
  expect([...withFeatures(shop).enabledFeatures]).toEqual(['oldApi']);
  expect([...withAllFeatures(shop).enabledFeatures]).toEqual(['oldApi', 'newApi', 'mesh']);
});

test('a feature that is off asks for no permission', () => {
  const targets = (names) => JSON.stringify(permissionsOf(shopWith(names)));
  expect(targets(['oldApi', 'mesh'])).toMatch(/olds.*services/);
  expect(targets(['newApi'])).not.toMatch(/olds|services/);
});

test('a feature without kinds may read no CRD', () => {
  expect(permissionsOf(shop.features[2]).map(({ resource }) => resourceName(resource))).toEqual(['services']);
});
