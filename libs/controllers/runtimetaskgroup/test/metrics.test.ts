import { eventually } from '@tutti/testing';
import { RuntimeTasks } from '../src/api/task.ts';
import { World } from './world.ts';

let world, proxy, manager;
beforeAll(async () => {
  world = await World.start();
  proxy = await world.cluster.startProxy();
  manager = await world.cluster.startManager({ kubeconfig: proxy.kubeconfig });
});
afterAll(() => world.cluster.stop());

async function shows(name, expected) {
  const result = (result) => manager.metric('tutti_runtimetaskgroup_task_results_total', { result });
  await manager.idle();
  await eventually(async () =>
    expect({
      succeeded: await result('succeeded'),
      failed: await result('failed'),
      lost: await result('lost'),
      failedNow: await manager.metric('tutti_runtimetaskgroup_failed_tasks', { name }),
      awaiting: await manager.metric('tutti_object_awaiting_ready', { name }),
    }).toEqual({ succeeded: 0, failed: 0, lost: 0, failedNow: 0, awaiting: 0, ...expected }),
  );
}

test('each result counts once, through retries and a restart, and a failure shows until it is mended', async () => {
  await world.createGroup('manual', { commands: [{ pass: {} }, { pass: {} }] });
  await world.begin('manual-n1');
  await world.reaches('manual', 'Running');
  // At work, for however long: not Ready, and no cause for an alert.
  await shows('manual', {});

  const fault = proxy.respond(
    { method: 'PATCH', path: '/runtimetaskgroups/manual/status', times: 2 },
    { code: 500 },
  );
  await world.finish('manual-n1');
  await world.begin('manual-n2');
  await world.fail('manual-n2', 'broken');
  await world.reaches('manual', 'TaskFailed');
  expect(fault.hits).toBe(2);
  await shows('manual', { succeeded: 1, failed: 1, failedNow: 1, awaiting: 1 });
  expect(await manager.metric('tutti_objects', { kind: 'RuntimeTask', phase: 'Failed' })).toBe(1);

  await manager.restart();
  await shows('manual', { failedNow: 1, awaiting: 1 });

  await world.cluster.client.patch(
    RuntimeTasks,
    { name: 'manual-n2' },
    { spec: { recoveryMode: 'RetryFailedCommand' } },
  );
  await world.begin('manual-n3');
  await world.reaches('manual', 'Running', { succeededNodes: 2 });
  await shows('manual', { succeeded: 1 });

  await world.cluster.client.delete(RuntimeTasks, { name: 'manual-n3' });
  await world.reaches('manual', 'WaitingForCommand');
  await world.finish('manual-n3');
  await world.reaches('manual', 'TaskLost');
  await shows('manual', { succeeded: 1, lost: 1, awaiting: 1 });
});
