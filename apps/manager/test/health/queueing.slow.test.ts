import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { formatTime, Pods, ResourceQuotas } from '@tutti/kube';
import {
  buildPod,
  ensurePromtool,
  eventually,
  type Manager,
  repositoryPath,
  type Series,
  SimulatedDask,
  startTestCluster,
  sumOf,
  type TestCluster,
} from '@tutti/testing';
import { stringify } from 'yaml';
import {
  Autoscaler,
  Charm,
  create,
  DASK,
  DaskJob,
  Domino,
  Official,
  POD_GROUPS,
  PodGroup,
  reaches,
  type Shape,
  type Subject,
} from './subjects.ts';

const HOURS = 3;

let cluster: TestCluster;
let manager: Manager;
beforeAll(async () => {
  const nodes = [{ name: 'only', capacity: { cpu: '10' } }];
  cluster = await startTestCluster({
    controllers: ['dask', 'podgroup'],
    nodes,
    workloads: [new SimulatedDask()],
  });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

async function createGangs(namespace: string, kinds: typeof DASK, shape: Shape): Promise<Subject[]> {
  const subjects = [];
  for (const kind of kinds) subjects.push(await create(cluster, namespace, kind, { ...shape, gang: true }));
  return subjects;
}

/** A namespace with a quota of four pods, of which other pods have `taken`. */
async function withQuota(taken: number): Promise<string> {
  const namespace = await cluster.createNamespace();
  const key = { namespace, name: 'pods' };
  await cluster.client.create(ResourceQuotas, { metadata: key, spec: { hard: { pods: '4' } } });
  await eventually(async () =>
    expect((await cluster.client.get(ResourceQuotas, key)).status?.used).toBeDefined(),
  );
  for (let index = 0; index < taken; index++)
    await cluster.client.create(
      Pods,
      buildPod({ namespace, name: `other-${index}` }, { restartPolicy: 'Never' }),
    );
  return namespace;
}

/**
 * Has promtool run all the chart's rules on the manager's real series for some hours, and fails unless exactly the
 * alerts about these objects fire. Gauges keep their value, and each minute the counters grow as they did since `before`.
 */
async function expectAlerts(before: Series[], objects: Record<string, string>[]): Promise<void> {
  const selector = (name: string, labels: object): string =>
    `${name}{${Object.entries({ job: 'tutti-metrics', namespace: 'tutti-system', ...labels })
      .map(([key, value]) => `${key}=${JSON.stringify(value)}`)
      .join(',')}}`;
  const input_series = (await manager.metrics())
    .filter(({ name }) => !/^(nodejs|process)_|_bucket$/.test(name))
    .map(({ name, labels, value }) => {
      const growth = name.endsWith('_total') ? value - sumOf(before, name, labels) : 0;
      return {
        series: selector(name, labels),
        values: `${value.toFixed(3)}+${growth.toFixed(3)}x${HOURS * 60}`,
      };
    });
  const alert = { alertname: 'TuttiObjectNotReady', alertstate: 'firing', severity: 'warning' };
  const exp_samples = objects.map((labels) => ({ labels: selector('', { ...alert, ...labels }), value: 1 }));
  const check = {
    expr: `max_over_time(ALERTS{alertstate="firing"}[${HOURS}h])`,
    eval_time: `${HOURS}h`,
    exp_samples,
  };
  const rule_files = [repositoryPath('deploy/helm/tutti/monitoring/alerts.yaml')];
  const tests = [{ interval: '1m', input_series, promql_expr_test: [check] }];
  const file = join(cluster.plane.sandbox.folder, 'alerts-test.yaml');
  writeFileSync(file, stringify({ rule_files, tests }));
  expect(await cluster.plane.sandbox.run(await ensurePromtool(), ['test', 'rules', file])).toContain(
    'SUCCESS',
  );
}

/** The series from which two more reconciles of the Dask gangs, which poll, are measured. */
async function afterPolls(): Promise<Series[]> {
  const before = await manager.metrics();
  const labels = { controller: 'dask_charm_cluster' };
  const name = 'controller_runtime_reconcile_total';
  await eventually(async () =>
    expect(await manager.metric(name, labels)).toBeGreaterThan(sumOf(before, name, labels) + 1),
  );
  return before;
}

test('no alert fires for gangs that wait for room, their turn or quota', async () => {
  const [running] = await createGangs(await cluster.createNamespace(), [PodGroup], { cpu: '4' });
  await reaches(cluster, running!, 'Running');
  const [first] = await createGangs(await cluster.createNamespace(), [PodGroup], { cpu: '5' });
  await reaches(cluster, first!, 'WaitingForRoom');
  const groups = [
    [await createGangs(await cluster.createNamespace(), POD_GROUPS, { cpu: '500m' }), 'Queued'],
    [await createGangs(await cluster.createNamespace(), POD_GROUPS, { cpu: '4' }), 'WaitingForRoom'],
    [await createGangs(await cluster.createNamespace(), DASK, { cpu: '4' }), 'WaitingForGang'],
  ] as [Subject[], string][];
  // With room in the quota for a part of the gang, and for none of it.
  for (const taken of [3, 4]) {
    for (const kind of POD_GROUPS)
      groups.push([await createGangs(await withQuota(taken), [kind], {}), 'WaitingForQuota']);
    for (const kinds of [[Charm], [Domino], [Official, Autoscaler], [DaskJob]])
      groups.push([await createGangs(await withQuota(taken), kinds, {}), 'WaitingForGang']);
  }
  for (const [subjects, reason] of groups)
    for (const subject of subjects) await reaches(cluster, subject, reason);

  const scheduleStartTime = formatTime(new Date(Date.now() - 30 * 86_400_000));
  await cluster.client.patch(PodGroup, first!.key, { status: { scheduleStartTime } }, 'status');
  await eventually(async () => expect(await manager.metric('tutti_object_awaiting_ready')).toBe(0));
  await expectAlerts(await afterPolls(), []);
  expect((await reaches(cluster, first!, 'WaitingForRoom')).status).toMatchObject({ scheduleStartTime });
  const queued = { kind: 'PodGroup', group: 'scheduling.sigs.k8s.io', health: 'queued' };
  expect(await manager.metric('tutti_objects_by_health', queued)).toBe(4);
}, 400_000);

test('gangs that can never start do alert', async () => {
  const namespace = await cluster.createNamespace();
  const [group, dask] = await createGangs(namespace, [PodGroup, Charm], { cpu: '11' });
  const [tooMany] = await createGangs(await withQuota(0), [PodGroup], { size: 5 });
  const ownGroup = { kind: PodGroup, key: { namespace, name: 'charm-gang' } };
  await reaches(cluster, group!, 'DoesNotFit');
  await reaches(cluster, dask!, 'GangBlocked');
  await reaches(cluster, tooMany!, 'QuotaTooSmall');
  await expectAlerts(
    await afterPolls(),
    [group!, dask!, ownGroup, tooMany!].map(({ kind: { group, kind }, key }) => ({
      group,
      kind,
      object_namespace: key.namespace ?? '',
      name: key.name,
    })),
  );
});
