import { type KubeObject, Pods, Services } from '@tutti/kube';
import { requestsFor, type Lookups, owns, watches } from './watches.ts';

const watch = owns(Pods, {
  selector: { matchLabels: { app: 'ours' } },
  mapToRequests: () => [{ name: 'by-label' }],
});
const ownerReferences = [{ apiVersion: 'v1', kind: 'Service', name: 'owner', controller: true }];

test.each([
  ['ours', undefined, ['by-label']],
  ['theirs', undefined, []],
  ['theirs', ownerReferences, ['owner']],
])('a pod labelled %s and owned by %j wakes %j', (app, ownerReferences, expected) => {
  const current = { metadata: { labels: { app }, ownerReferences } } as unknown as KubeObject;
  const keys = requestsFor(watch, { current, initial: false }, { primary: Services } as unknown as Lookups);
  expect(keys.map(({ name }) => name)).toEqual(expected);
});

test('an object that only another watch keeps wakes nothing, unless it has just stopped being kept', () => {
  const named = watches(Pods, {
    keep: ({ metadata }) => metadata.name === 'ours',
    mapToRequests: () => [{ name: 'woken' }],
  });
  const [ours, theirs] = ['ours', 'theirs'].map((name) => ({ metadata: { name } }) as KubeObject);
  const woken = (change) => requestsFor(named, change, {} as Lookups);
  expect(woken({ current: theirs })).toEqual([]);
  expect(woken({ previous: ours, current: theirs })).toEqual([{ name: 'woken' }]);
});
