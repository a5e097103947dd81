import { busyQuotaOf } from './quota-wait.ts';

test.each([
  ['pods is forbidden: exceeded quota: q, requested: pods=1, used: pods=4, limited: pods=4', 'q'],
  [
    'pods "a" is forbidden: exceeded quota: q, requested: cpu=500m,pods=1, used: cpu=2,pods=4, limited: cpu=2,pods=4',
    'q',
  ],
  [
    'pods "a" is forbidden: exceeded quota: q, requested: cpu=3,pods=1, used: cpu=0,pods=4, limited: cpu=2,pods=4',
    undefined,
  ],
  ['pods is forbidden: exceeded quota: q, requested: pods=1, used: pods=0, limited: pods=0', undefined],
  [
    'services "a" is forbidden: exceeded quota: q, requested: services=1, used: services=1, limited: services=1',
    undefined,
  ],
  ['pods "a" is forbidden: failed quota: q: must specify cpu', undefined],
])('%s: %s', (message, quota) => {
  expect(busyQuotaOf({ message })).toBe(quota);
});
