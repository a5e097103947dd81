import { startTestCluster, type TestCluster } from '@tutti/testing';
import { createPriorityClasses } from './contest.ts';
import { AFTERMATHS, type Crash, playCrashes, PREEMPTION, RESERVATION, ROLLBACK } from './crash.ts';

let cluster: TestCluster;
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await createPriorityClasses(cluster);
});
afterAll(() => cluster.stop());

test.each([RESERVATION, PREEMPTION, ROLLBACK])(
  'a manager killed after any write of $name leaves no stale reservation and evicts nobody twice',
  async (procedure) => {
    const [writes = 0] = await playCrashes(cluster, [
      { procedure, after: Infinity, aftermath: 'nothing changes' },
    ]);
    expect(writes).toBeGreaterThan(4);
    const crashes = AFTERMATHS.flatMap((aftermath) =>
      Array.from({ length: writes }, (_, index): Crash => ({ procedure, after: index + 1, aftermath })),
    );
    await playCrashes(cluster, crashes);
  },
);
