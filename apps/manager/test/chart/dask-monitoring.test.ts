import { afterAll, describe, expect, test } from '@jest/globals';
import { Sandbox } from '@tutti/testing';
import { helmIn, HELMS, managerOf, matchesSelector, one } from './helm.ts';

const sandbox = new Sandbox();
afterAll(() => sandbox.close());

const withMonitor = (podMonitor = {}, values = {}) => ({
  metrics: { dask: { podMonitor: { enabled: true, ...podMonitor } } },
  ...values,
});
const monitorsOf = (objects) => objects.filter(({ kind }) => kind === 'PodMonitor');
const WITHOUT_DASK = { controllers: { dask: { enabled: false } } };

const POD_LABELS = {
  charm: (role) => ({ 'dask.charmtx.com/cluster': 'a', 'dask.charmtx.com/role': role }),
  domino: (role, name = 'dask') => ({
    'app.kubernetes.io/name': name,
    'app.kubernetes.io/instance': 'a',
    'app.kubernetes.io/component': role,
  }),
  official: (role) => ({ 'dask.org/cluster-name': 'a', 'dask.org/component': role }),
};
const PODS = [
  ...Object.entries(POD_LABELS).flatMap(([api, labelsOf]) =>
    ['scheduler', 'worker', 'job-runner'].map((role) => [`${api} ${role}`, labelsOf(role)]),
  ),
  ['ray worker', POD_LABELS.domino('worker', 'ray')],
];
const selectedBy = ({ spec }) =>
  PODS.filter(([, labels]) => matchesSelector(spec.selector, labels)).map(([name]) => name);

describe.each(HELMS)('Helm $major', ({ binary }) => {
  const { render } = helmIn(sandbox, binary);

  test("each API's PodMonitor selects its schedulers and workers, in every namespace", async () => {
    const objects = await render(withMonitor());
    expect(monitorsOf(objects)).toHaveLength(3);
    for (const api of Object.keys(POD_LABELS)) {
      const monitor = one(objects, 'PodMonitor', `tutti-dask-${api}`);
      expect(monitor.metadata.namespace).toBe('tutti-system');
      expect(selectedBy(monitor)).toEqual([`${api} scheduler`, `${api} worker`]);
      expect(monitor.spec.namespaceSelector).toEqual({ any: true });
    }
    expect(managerOf(objects).args).toEqual(
      expect.arrayContaining(['--dask-pod-monitor=true', '--dask-scrape-annotations=false']),
    );
  });

  test('the PodMonitors follow the namespaces, the APIs and their own values', async () => {
    const endpoint = {
      interval: '1m',
      scrapeTimeout: '59s1000ms',
      metricRelabelings: [{ action: 'drop', sourceLabels: ['__name__'], regex: 'python_.*' }],
    };
    const relabeling = { sourceLabels: ['dask_cluster'], targetLabel: 'job' };
    const objects = await render(
      withMonitor(
        {
          ...endpoint,
          roles: ['scheduler'],
          namespace: 12345678,
          labels: { release: 'stack' },
          podTargetLabels: ['team'],
          relabelings: [relabeling],
        },
        { namespaces: ['a', 7], controllers: { dask: { charmApi: false, dominoApi: false } } },
      ),
    );
    const monitor = one(objects, 'PodMonitor');
    expect(selectedBy(monitor)).toEqual(['official scheduler']);
    expect(monitor).toMatchObject({
      metadata: {
        name: 'tutti-system.tutti-dask-official',
        namespace: '12345678',
        labels: { release: 'stack' },
      },
      spec: { podTargetLabels: ['team'], podMetricsEndpoints: [endpoint] },
    });
    expect(monitor.spec.namespaceSelector).toEqual({ matchNames: ['a', '7'] });
    expect(monitor.spec.podMetricsEndpoints[0].relabelings.at(-1)).toEqual(relabeling);
  });
});

const { render } = helmIn(sandbox);

test('annotations are left to the manager, and need no Prometheus Operator', async () => {
  const objects = await render({ metrics: { dask: { scrapeAnnotations: true } } });
  expect(managerOf(objects).args).toContain('--dask-scrape-annotations=true');
  expect(monitorsOf(objects)).toEqual([]);
});

test.each([
  [withMonitor({}, WITHOUT_DASK), 'podMonitor.enabled needs controllers.dask.enabled'],
  [
    { metrics: { dask: { scrapeAnnotations: true } }, ...WITHOUT_DASK },
    'scrapeAnnotations needs controllers.dask.enabled',
  ],
  [withMonitor({ interval: '1m', scrapeTimeout: '61s' }), 'must not be longer than its interval'],
  [withMonitor({ interval: '15' }), 'interval'],
  [withMonitor({ roles: [] }), 'roles'],
  [withMonitor({ roles: ['workers'] }), 'roles'],
  [withMonitor({ namespace: 'a.b' }), 'namespace'],
])('%j is refused', async (values, message) => {
  await expect(render(values)).rejects.toThrow(message);
});
