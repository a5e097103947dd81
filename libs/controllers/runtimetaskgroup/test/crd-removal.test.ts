import { CustomResourceDefinitions, resourceName } from '@tutti/kube';
import { eventually } from '@tutti/testing';
import { RuntimeTaskGroups } from '../src/api/group.ts';
import { Operations } from '../src/api/operation.ts';
import { RuntimeTasks } from '../src/api/task.ts';
import { groupDraft, World } from './world.ts';

let cluster;
beforeAll(async () => {
  ({ cluster } = await World.start());
});
afterAll(() => cluster.stop());

test('the CRDs can be deleted one after another while a group is unfinished', async () => {
  await cluster.startManager();
  await cluster.client.create(RuntimeTaskGroups, groupDraft('manual-unfinished'));
  await eventually(async () => expect(await cluster.client.list(RuntimeTasks)).toHaveLength(1));
  for (const kind of [Operations, RuntimeTaskGroups, RuntimeTasks]) {
    const key = { name: resourceName(kind) };
    await cluster.client.delete(CustomResourceDefinitions, key);
    await eventually(async () =>
      expect(await cluster.client.find(CustomResourceDefinitions, key)).toBeUndefined(),
    );
  }
});
