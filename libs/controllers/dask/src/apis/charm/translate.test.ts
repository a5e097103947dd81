import type { Container } from '@tutti/kube';
import type { DaskCluster, Template } from '../../engine/model.ts';
import { schedulerRevision } from '../../engine/scheduler/revision.ts';
import type { CharmCluster, CharmSpec } from './kind.ts';
import { translate } from './translate.ts';

const named = (name: string) => ({ metadata: { name, namespace: 'ns' } }) as CharmCluster;
const modelOf = (spec: CharmSpec) => translate(named('calc'), spec) as DaskCluster;

function workerOf(container: Partial<Container> = {}, port = 8786, replicas = 1): Template {
  const template = {
    spec: { restartPolicy: 'Always', containers: [{ name: 'worker', ...container }, { name: 'side' }] },
  };
  return modelOf({ workers: { replicas, template } }).workerGroups[0]!.template(port) as Template;
}

test('a worker gets its ports and probes, and a sidecar gets nothing', () => {
  const httpGet = { path: '/health', port: 'http-dashboard' };
  expect(workerOf().pod.spec).toEqual({
    restartPolicy: 'Always',
    containers: [
      {
        name: 'worker',
        env: expect.any(Array),
        ports: [
          { name: 'tcp-comm', containerPort: 9000, protocol: 'TCP' },
          { name: 'http-dashboard', containerPort: 9001, protocol: 'TCP' },
        ],
        readinessProbe: { httpGet, initialDelaySeconds: 5, periodSeconds: 10 },
        livenessProbe: { httpGet, initialDelaySeconds: 15, periodSeconds: 20 },
      },
      { name: 'side' },
    ],
  });
});

test("our variables come first and in a fixed order, so that the user's can refer to them", () => {
  const env = [
    { name: 'MINE', value: '$(DASK_WORKER_NAME)' },
    { name: 'DASK_WORKER_PORT', value: '1' },
  ];
  expect(workerOf({ env }, 1234).pod.spec.containers[0]?.env).toEqual([
    { name: 'DASK_SCHEDULER_ADDRESS', value: 'tcp://calc-scheduler.ns.svc:1234' },
    { name: 'DASK_WORKER_NAME', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
    { name: 'DASK_WORKER_ADDRESS', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } },
    { name: 'DASK_DASHBOARD_PORT', value: '9001' },
    ...env,
  ]);
});

test("the user's ports and probes win by name, and our selector wins over the user's", () => {
  const own = { ports: [{ name: 'tcp-comm', containerPort: 1 }], livenessProbe: { tcpSocket: { port: 1 } } };
  const [container] = workerOf(own).pod.spec.containers;
  expect(container?.ports?.map(({ containerPort }) => containerPort)).toEqual([1, 9001]);
  expect(container?.livenessProbe).toEqual(own.livenessProbe);

  const service = {
    ports: [{ name: 'tcp-comm', port: 1 }],
    selector: { a: 'b', 'dask.charmtx.com/role': 'x' },
  };
  expect(modelOf({ scheduler: { service } }).scheduler.service).toEqual({
    ports: [
      ...service.ports,
      { name: 'http-dashboard', port: 8787, protocol: 'TCP', targetPort: 'http-dashboard' },
    ],
    selector: { a: 'b', 'dask.charmtx.com/cluster': 'calc', 'dask.charmtx.com/role': 'scheduler' },
  });
});

test("a worker's revision follows its template and the scheduler's port, and not the replicas", () => {
  const revisions = [workerOf(), workerOf({ image: 'b' }), workerOf({}, 1)].map(({ revision }) => revision);
  expect(new Set(revisions).size).toBe(3);
  expect(workerOf({}, 8786, 5).revision).toBe(revisions[0]);
});

// If these change, an upgrade of Tutti replaces every scheduler and worker.
test('revisions never change', () => {
  const template = { spec: { containers: [{ name: 'scheduler' }] } };
  const scheduler = modelOf({ scheduler: { template } }).scheduler.template as Template;
  expect([scheduler.releasedRevision?.(), workerOf().releasedRevision?.()]).toEqual([
    'b9d8d0973e',
    'd0bd69a108',
  ]);
  expect([schedulerRevision(scheduler, undefined), workerOf().revision]).toEqual([
    '2aa625ca51',
    'd0bd69a108',
  ]);
});

test.each(['a.b', 'a'.repeat(54)])('the name %s gives no Service name', (name) => {
  expect(translate(named(name), {})).toMatchObject({ reason: 'InvalidName', terminal: true });
});
