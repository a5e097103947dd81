import { Problem, type ReconcileContext, REVISION_KEY } from '@tutti/runtime';
import type { DaskCluster, Template } from '../model.ts';
import type { SchedulerWork } from './contact.ts';
import { type RunningScheduler, SchedulerEdits } from './edit.ts';

const ports = [{ port: 8786 }];
const podOf = (image: string) => ({
  metadata: { labels: {} },
  spec: { containers: [{ name: 'dask', image }] },
});

function review(template: Template | Problem, work: SchedulerWork) {
  const parts = [{ get: () => ({ spec: { ports } }) }, { workOf: () => work }, {}, {}];
  const edits = new SchedulerEdits(...(parts as unknown as ConstructorParameters<typeof SchedulerEdits>));
  const cluster = {
    ...{ owner: { metadata: { name: 'calc' } }, ownerKind: {}, workerGroups: [] },
    scheduler: { template, container: 'dask', service: {} },
  };
  const workload = {
    metadata: { annotations: { [REVISION_KEY]: 'old' } },
    spec: { selector: {}, template: podOf('dask:1') },
  };
  const found = { workload, pods: [] } as unknown as RunningScheduler;
  return edits.review({} as ReconcileContext, cluster as unknown as DaskCluster, found);
}

test.each([true, false])(
  'an edit waits, and warns unless the relay is starting: %s',
  async (isConnecting) => {
    const work = { state: 'unreachable', problem: new Problem('Any', ''), isConnecting } as const;
    const { replace, waiting } = await review({ pod: podOf('dask:2'), revision: 'new' }, work);
    expect([replace, waiting?.reason, waiting?.warn]).toEqual([
      undefined,
      'SchedulerEditWaiting',
      !isConnecting,
    ]);
  },
);

test('a template that cannot be used holds the workers and the ports back', async () => {
  expect(await review(new Problem('InvalidSpec', 'No container'), { state: 'idle' })).toMatchObject({
    waiting: { reason: 'InvalidSpec' },
    behind: { ports, running: { image: 'dask:1' } },
  });
});
