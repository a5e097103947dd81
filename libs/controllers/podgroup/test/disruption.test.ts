import { Pods } from '@tutti/kube';
import { eventsOf, eventually, type Manager, startTestCluster, type TestCluster } from '@tutti/testing';
import { CURRENT, LEGACY } from '../src/apis.ts';
import { ENDED_KEY } from '../src/end-record.ts';
import { Gang } from './gang.ts';

let cluster: TestCluster;
let manager: Manager | undefined;
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'] });
});
afterEach(() => manager?.stop());
afterAll(() => cluster.stop());

describe.each([CURRENT, LEGACY])('$name', (api) => {
  test('takes over the statuses that upstream leaves, and touches no pod', async () => {
    const [cleaned, frozen] = [await Gang.create(cluster, api, 2), await Gang.create(cluster, api, 2)];
    await cleaned.patchStatus({ phase: 'Finished', succeeded: 2, occupiedBy: 'team/job' });
    await frozen.patchStatus({ phase: 'Failed', running: 1, failed: 1 });
    await cluster.nodes.fail(await frozen.add('a'));
    for (const name of ['b', 'c']) await frozen.add(name);

    const since = await cluster.audit.mark();
    manager = await cluster.startManager();
    await cleaned.reaches({ phase: 'Finished', succeeded: 0, occupiedBy: 'team/job' }, { status: 'True' });
    await frozen.reaches({ phase: 'Running', running: 2, failed: 1 }, { status: 'True' });
    expect((await cluster.audit.writes({ since })).filter(({ resource }) => resource === 'pods')).toEqual([]);
  });

  test('neither a stale cache nor a refused write undoes an end phase or repeats an Event', async () => {
    const proxy = await cluster.startProxy();
    manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
    const gang = await Gang.create(cluster, api, 1);
    const pod = await gang.add('a');
    await gang.reaches({ phase: 'Running' });
    await manager.idle();

    const refusal = proxy.respond({ method: 'PATCH', path: '/podgroups/', times: 2 }, { code: 500 });
    const release = proxy.holdWatches({ path: '/podgroups' });
    await cluster.nodes.succeed(pod);
    await gang.reaches({ phase: 'Finished' });
    // A write of its own, after that of the status.
    await eventually(async () => expect((await gang.read()).metadata.annotations?.[ENDED_KEY]).toBeDefined());
    // The manager's copy of the group still says Running, from which no pods would mean Pending.
    const since = await cluster.audit.mark();
    await cluster.client.delete(Pods, pod.metadata);
    await eventually(async () => expect(await cluster.client.find(Pods, pod.metadata)).toBeUndefined());
    release();

    const group = await gang.reaches({ phase: 'Finished', succeeded: 0 });
    await gang.hasEvents('Normal Finished');
    await manager.idle();
    expect(refusal.hits).toBe(2);
    expect(
      (await cluster.audit.writes({ since })).filter(({ resource }) => resource !== 'events'),
    ).toHaveLength(1);
    expect(
      (await eventsOf(cluster.client, group)).filter(({ reason }) => reason === 'Finished'),
    ).toMatchObject([{ count: 1 }]);
  });
});
