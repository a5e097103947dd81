import { type KubeObject, Pods, Services } from '@tutti/kube';
import { keysToWake, type Lookups, owns } from './watches.ts';

const watch = owns(Pods, { selector: { matchLabels: { app: 'ours' } }, wakes: () => [{ name: 'by-label' }] });
const ownerReferences = [{ apiVersion: 'v1', kind: 'Service', name: 'owner', controller: true }];

test.each([
  ['ours', undefined, ['by-label']],
  ['theirs', undefined, []],
  ['theirs', ownerReferences, ['owner']],
])('a pod labelled %s and owned by %j wakes %j', (app, ownerReferences, expected) => {
  const current = { metadata: { labels: { app }, ownerReferences } } as unknown as KubeObject;
  const keys = keysToWake(watch, { current, initial: false }, { primary: Services } as unknown as Lookups);
  expect(keys.map(({ name }) => name)).toEqual(expected);
});
