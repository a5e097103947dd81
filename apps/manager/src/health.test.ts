import { expect, test } from '@jest/globals';
import { dask, GANG_REASONS } from '@tutti/dask';
import { podgroup } from '@tutti/podgroup';
import { readyClassesOf } from '@tutti/runtime';

// Neither controller imports the other, so only a test can keep them in step.
test('a Dask cluster whose gang is held is as healthy as its PodGroup', () => {
  const ofDask = readyClassesOf(dask);
  const waits = [...readyClassesOf(podgroup)].filter(
    ([reason, health]) => (health === 'queued' || health === 'progressing') && reason !== 'MembersStarting',
  );
  expect(new Map(Object.entries(GANG_REASONS).map(([reason, own]) => [reason, ofDask.get(own)]))).toEqual(
    new Map(waits),
  );
});
