import { Pods } from '@tutti/kube';
import { startTestCluster, type TestCluster } from '@tutti/testing';
import { Arena, GPU, ONE_GPU } from './arena.ts';
import { COSCHEDULER, startCoscheduler } from './other-schedulers.ts';

let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
  await cluster.startManager();
});
afterAll(() => cluster.stop());

test.concurrent("the coscheduling plug-in's groups are never touched, and their room counts", async () => {
  const arena = await Arena.create(cluster, []);
  startCoscheduler(cluster, arena, await arena.addNode({ capacity: { [GPU]: '4' } }));
  const ungated = { ...ONE_GPU, schedulerName: COSCHEDULER, schedulingGates: [] };
  await arena.group('theirs', { minMember: 3, scheduleTimeoutSeconds: 1 });
  await arena.group('short', { minMember: 3, scheduleTimeoutSeconds: 1 });
  const theirs = [...(await arena.add('short', 2, ungated)), ...(await arena.add('theirs', 3, ungated))];
  await arena.isPlaced('theirs', 3);

  await arena.gang('ours', 2);
  await arena.says('ours', 'WaitingForRoom', 'room for 1 of 2');
  await arena.finish('theirs');
  await arena.isPlaced('ours', 2);
  const names = theirs.map(({ metadata }) => metadata.name);
  expect((await cluster.audit.writes()).filter(({ name = '' }) => names.includes(name))).toEqual([]);
});

test.concurrent('a gated gang starts under the plug-in, though one member must follow another', async () => {
  const arena = await Arena.create(cluster, []);
  startCoscheduler(cluster, arena, await arena.addNode({ capacity: { [GPU]: '2' } }));
  await arena.group('pair', { minMember: 2, scheduleTimeoutSeconds: 600 });
  const spec = { ...ONE_GPU, schedulerName: COSCHEDULER };
  const leader = arena.draft('pair', spec);
  await cluster.client.create(Pods, {
    ...leader,
    metadata: { ...leader.metadata, labels: { ...leader.metadata.labels, role: 'leader' } },
  });
  const term = { topologyKey: 'arena', labelSelector: { matchLabels: { role: 'leader' } } };
  const affinity = { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } };
  await arena.add('pair', 1, { ...spec, affinity });
  await arena.isPlaced('pair', 2);
});
