import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { formatTime, Pods } from '@tutti/kube';
import { eventually, startTestCluster } from '@tutti/testing';
import { CURRENT, LEGACY } from '../src/apis.ts';
import { Gang } from './gang.ts';

let cluster, proxy, manager;
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'] });
  proxy = await cluster.startProxy();
  manager = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
});
afterAll(() => cluster.stop());

test.each([CURRENT, LEGACY])(
  '$name: a wait for Running is measured once, from its stored start',
  async (api) => {
    const waits = async (part) => {
      await manager.idle();
      return manager.metric(`tutti_podgroup_time_to_running_seconds_${part}`, { group: api.kind.group });
    };
    const gang = await Gang.create(cluster, api, 1);
    const start = cluster.nodes.keepPending(({ metadata }) => metadata.namespace === gang.key.namespace);
    const pod = await gang.add('member');
    await gang.reaches({ pending: 1 }, { reason: 'ImagePullBackOff' });
    await gang.patchStatus({ scheduleStartTime: formatTime(new Date(Date.now() - 3_600_000)) });
    await manager.restart();
    expect(await waits('count')).toBe(0);

    const fault = proxy.respond({ method: 'PATCH', path: '/podgroups/', times: 2 }, { code: 500 });
    start();
    await gang.reaches({ phase: 'Running' });
    expect([fault.hits, await waits('count')]).toEqual([2, 1]);
    expect(await waits('sum')).toBeGreaterThanOrEqual(3600);
    expect(await waits('sum')).toBeLessThan(3780);

    // As an old scheduler does. Neither mending that nor finishing is another start.
    await gang.patchStatus({ phase: 'Scheduling' });
    await gang.reaches({ phase: 'Running' });
    await cluster.nodes.succeed(pod);
    await gang.reaches({ phase: 'Finished' });
    expect(await waits('count')).toBe(1);
  },
);

test('a member above the quorum that finds no node makes no alert, and does not prolong the wait', async () => {
  const waits = () => manager.metric('tutti_podgroup_time_to_running_seconds_count');
  const before = await waits();
  const gang = await Gang.create(cluster, CURRENT, 1);
  const spare = await gang.add('spare', { nodeSelector: { absent: 'true' } });
  await gang.reaches({ pending: 1 }, { reason: 'Unschedulable' });
  await gang.add('member');
  await gang.reaches({ phase: 'Running' }, { status: 'False', reason: 'MembersPending' });
  await manager.idle();
  const series = (await manager.metrics()).filter(
    ({ name, labels }) =>
      name === 'tutti_object_awaiting_ready' && Object.values(labels).includes(gang.key.namespace),
  );
  expect([series.map(({ value }) => value), await waits()]).toEqual([[0], before + 1]);

  await cluster.client.delete(Pods, spare.metadata);
  await gang.reaches({ phase: 'Running' }, { status: 'True' });
  await manager.idle();
  expect(await waits()).toBe(before + 1);
});

test("a user's text in a stored status never becomes a label's value", async () => {
  const gang = await Gang.create(cluster, LEGACY, 1);
  await gang.reaches({ phase: 'Pending' });
  const hang = proxy.hang({ method: 'PATCH', path: '/podgroups/' });
  const ready = {
    type: 'Ready',
    status: 'False',
    reason: 'my "own"\ntext',
    message: '',
    lastTransitionTime: formatTime(new Date()),
  };
  await expect(gang.patchStatus({ phase: 'my "own"\ntext' })).rejects.toThrow('Unsupported value');
  await gang.patchStatus({ phase: '', conditions: [ready] });
  await eventually(async () => expect(await manager.metric('tutti_objects', { phase: 'Unknown' })).toBe(1));
  expect(JSON.stringify(await manager.metrics())).not.toContain('my ');
  hang.remove();
});
