import { Pods } from '@tutti/kube';
import { AGENT_NAMESPACE, eventually, expectNoWritesAtRest, type Manager, restore } from '@tutti/testing';
import { APPROVED_ANNOTATION } from '@tutti/runtime';
import { RuntimeTaskGroups } from '../src/api/group.ts';
import { Operations } from '../src/api/operation.ts';
import { RuntimeTasks } from '../src/api/task.ts';
import { approve, areAdopted, backUpWork, cordoned, EACH_ONCE, lose, says, stopMidway } from './restores.ts';
import { World } from './world.ts';

let world: World;
let manager: Manager;
beforeAll(async () => {
  world = await World.start();
  manager = await world.cluster.startManager();
});
afterEach(() => world.freeNodes());
afterAll(() => world.cluster.stop());

test('finished work stays finished, however it is restored, and runs again only as a new object', async () => {
  const { client } = world.cluster;
  const once = ['n1:1', 'n2:1', 'n3:1'];
  await world.createOperation('done');
  await says(world, Operations, 'done', 'Succeeded');
  const backup = (await backUpWork(world, 'done')).filter(({ kind }) => kind !== Pods);
  for (const [items, asVelero] of [
    [backup, true],
    [backup.toReversed(), false],
    [backup.slice(0, 1), false],
  ] as const) {
    await lose(world, backup);
    await restore(client, items, { asVelero });
    for (const { kind, object } of items)
      expect(await says(world, kind, object.metadata.name, 'Succeeded')).toContain('before it was restored');
    await areAdopted(world, items);
    expect(await says(world, Operations, 'done', 'Succeeded')).toContain('in 1 of 1 groups');
    expect(world.ran('done')).toEqual(once);
  }

  await lose(world, backup);
  await world.createOperation('done');
  await says(world, Operations, 'done', 'Succeeded');
  expect(world.ran('done')).toEqual([...once, ...once]);
});

test('unfinished work waits for a new approval, and then runs only what no node has run', async () => {
  const { client } = world.cluster;
  const release = await stopMidway(world, 'half');
  await world.cluster.kubectl(['annotate', 'operation', 'half', `${APPROVED_ANNOTATION}=true`]);
  const backup = await backUpWork(world, 'half');
  const releaseLast = world.cluster.agents.hold(({ task }) => task === 'half-n3');
  release();
  await eventually(() => expect(world.ran('half')).toContain('n3:1'));
  await manager.kill();
  releaseLast();
  await eventually(async () => expect((await world.task('half-n3')).status?.report?.result).toBeDefined());
  await lose(world, await backUpWork(world, 'half'));
  await restore(client, backup);
  await manager.restart();

  await areAdopted(world, backup);
  await says(world, RuntimeTasks, 'half-n1', 'Succeeded');
  await says(world, RuntimeTaskGroups, 'half', 'WaitingForApproval');
  await says(world, RuntimeTasks, 'half-n2', 'WaitingForApproval');
  await eventually(async () => expect(await client.list(Pods, { namespace: AGENT_NAMESPACE })).toEqual([]));
  // As `kubectl replace` does with the original manifest.
  await client.patch(
    Operations,
    { name: 'half' },
    { metadata: { annotations: null, labels: { 'velero.io/restore-name': null } } },
  );
  await eventually(async () =>
    expect((await client.get(Operations, { name: 'half' })).metadata.annotations).toBeDefined(),
  );
  await expectNoWritesAtRest(world.cluster, manager);
  expect(world.ran('half')).toEqual(EACH_ONCE.slice(0, 7));
  expect(await cordoned(world)).toEqual([]);

  await approve(world, Operations, 'half');
  await says(world, Operations, 'half', 'Succeeded');
  expect(world.ran('half')).toEqual(EACH_ONCE);
  expect((await world.task('half-n2')).status?.history).toMatchObject([
    { command: 'kubectlDrain', message: expect.stringContaining('Not run again') },
    { number: 3, message: expect.stringContaining('Not run again') },
    { number: 4, message: expect.stringContaining('Not run again') },
    { command: 'kubectlUncordon' },
  ]);
  expect(await cordoned(world)).toEqual([]);
});
