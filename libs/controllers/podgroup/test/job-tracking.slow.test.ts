// Members fail when they lose a peer, so their Job must have stopped counting all of them by then.
import { eventually, startTestCluster, type TestCluster } from '@tutti/testing';
import { Arena } from './arena.ts';
import { createPriorityClasses, deletedByManager, ranked } from './contest.ts';
import { addJob, refuseBindings, withRefusingNode } from './workloads.ts';

/** More than the manager writes at once. */
const SIZE = 24;

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await Promise.all([createPriorityClasses(cluster), refuseBindings(cluster), cluster.startManager()]);
});
afterAll(() => cluster.stop());

async function expectNoPatchAfterADeletion(arena: Arena): Promise<void> {
  const deleted = await eventually(async () => {
    const names = new Set(await deletedByManager(cluster, arena));
    expect(names.size).toBe(SIZE);
    return names;
  });
  const verbs = (await cluster.audit.writes())
    .filter(({ resource, name = '', code }) => resource === 'pods' && deleted.has(name) && code === 200)
    .map(({ verb }) => verb);
  expect(verbs.lastIndexOf('patch')).toBe(verbs.indexOf('delete') - 1);
}

test('a rollback takes the finalizer off every member before it deletes one', async () => {
  const [arena] = await withRefusingNode(cluster, SIZE / 2);
  await arena.group('g', { minMember: SIZE, scheduleTimeoutSeconds: 5 });
  await addJob(cluster, arena, 'g', { parallelism: SIZE });
  await expectNoPatchAfterADeletion(arena);
});

test('so does a preemption', async () => {
  const arena = await Arena.withGpus(cluster, SIZE);
  await arena.group('victim', { minMember: SIZE });
  await addJob(cluster, arena, 'victim', { parallelism: SIZE, pod: ranked('low') });
  await arena.isPlaced('victim', SIZE);
  await arena.gang('urgent', 1, ranked('high'));
  await expectNoPatchAfterADeletion(arena);
});
