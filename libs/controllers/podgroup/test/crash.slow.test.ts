import { startTestCluster, type TestCluster } from '@tutti/testing';
import { createPriorityClasses } from './contest.ts';
import { AFTERMATHS, type Crash, playCrashes, PREEMPTION, RESERVATION, ROLLBACK } from './crash.ts';

const PROCEDURES = [RESERVATION, PREEMPTION, ROLLBACK];

let cluster: TestCluster;
/** Of each procedure, when nothing interrupts it. */
let writeCounts: number[];
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await createPriorityClasses(cluster);
  writeCounts = await playCrashes(
    cluster,
    PROCEDURES.map((procedure) => ({ procedure, after: Infinity, aftermath: 'nothing changes' })),
  );
});
afterAll(() => cluster.stop());

// One aftermath at a time: with all the arenas at once, a busy machine takes over a minute to get through the last.
test.each(PROCEDURES.flatMap((procedure) => AFTERMATHS.map((aftermath) => ({ procedure, aftermath }))))(
  'a manager killed after any write of $procedure.name leaves no stale reservation and evicts nobody twice, if $aftermath',
  async ({ procedure, aftermath }) => {
    const writes = writeCounts[PROCEDURES.indexOf(procedure)] ?? 0;
    expect(writes).toBeGreaterThan(4);
    const crashes = Array.from({ length: writes }, (_, index): Crash => ({
      procedure,
      after: index + 1,
      aftermath,
    }));
    await playCrashes(cluster, crashes);
  },
);
