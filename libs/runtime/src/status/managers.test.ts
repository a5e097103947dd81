import { afterEach, expect, jest, test } from '@jest/globals';
import { withRecord } from '../election/lease-record.ts';
import { findManagers } from './managers.ts';

const held = (holderIdentity, renewTime) =>
  withRecord(
    {
      metadata: { namespace: 'system', name: 'tutti' },
      spec: { holderIdentity, renewTime, leaseDurationSeconds: 15 },
    },
    { controllers: {}, namespaces: [] },
  );
const EXPIRED = held('old_1', '2020-01-01T00:00:00Z');

afterEach(() => jest.useRealTimers());

test.each([
  ['is unchanged', EXPIRED, [{ state: 'Expired', leader: 'old' }]],
  [
    'was renewed by a slow clock',
    held('old_1', '2020-01-01T00:00:02Z'),
    [{ state: 'Leading', leader: 'old' }],
  ],
  ['was taken over', held('new_2', '2020-01-01T00:00:16Z'), [{ state: 'Leading', leader: 'new' }]],
  ['was deleted', undefined, []],
])('a Lease that looked expired, and %s at the second look', async (_, later, expected) => {
  jest.useFakeTimers();
  const managers = findManagers({ list: async () => [EXPIRED], find: async () => later });
  await jest.runAllTimersAsync();
  expect(await managers).toMatchObject(expected);
});
