import { Pods } from '@tutti/kube';
import { eventsOf, eventually, SimulatedDask, startTestCluster, type TestCluster } from '@tutti/testing';
import { specOf, Subject } from './support/fixture.ts';
import { countOf } from './support/requests.ts';

const dask = new SimulatedDask();
let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [dask] });
  await cluster.startManager();
});
afterAll(() => cluster.stop());

async function holdingResults(runsPreStopHook = false) {
  const subject = await Subject.inNewNamespace(cluster);
  dask.setBehaviour(subject.key, { runsPreStopHook });
  await subject.create(specOf(2));
  const [worker] = await subject.settles(2);
  const scheduler = dask.schedulerOf(subject.key);
  await eventually(() => expect(scheduler.workers).toHaveLength(2));
  scheduler.scatter();
  const warnings = async () =>
    (await eventsOf(cluster.client, await subject.read()))
      .filter(({ reason }) => reason === 'ResultsLost')
      .map(({ type, message }) => `${type}: ${message}`);
  return { subject, worker: worker!, scheduler, warnings };
}

test.concurrent('a worker that goes with its results gives a Warning that counts them', async () => {
  const { worker, warnings } = await holdingResults();
  await cluster.client.delete(Pods, worker.metadata);
  await eventually(async () =>
    expect(await warnings()).toEqual([
      expect.stringMatching(/^Warning: A worker left .* lost for good: 1\./),
    ]),
  );
});

test.concurrent('one that hands over gives none, and a scheduler that stops does', async () => {
  const { subject, worker, scheduler, warnings } = await holdingResults(true);
  await cluster.client.delete(Pods, worker.metadata);
  await eventually(() => expect(countOf(scheduler, 'events')).toBeGreaterThan(0));
  expect(scheduler.lost).toEqual([]);

  // Events are sent in order, so this one shows that no other was on its way.
  const [pod] = await subject.schedulers();
  await cluster.client.delete(Pods, pod!.metadata);
  await eventually(async () =>
    expect(await warnings()).toEqual([
      expect.stringContaining(`The scheduler in pod ${pod!.metadata.name} has stopped`),
    ]),
  );
});
