import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import { allowsTraffic, policiesFor, Sandbox } from '@tutti/testing';
import { parse } from 'yaml';
import { CHART, EVERYTHING, helmIn, managerOf, one } from './helm.ts';

const sandbox = new Sandbox();
afterAll(() => sandbox.close());
const { render } = helmIn(sandbox);
const source = (name) => readFileSync(join(CHART, 'monitoring', name), 'utf8');

test('only the Service is there by default', async () => {
  const objects = await render();
  // A CRD's descriptions may mention any of these.
  const others = objects.filter(({ kind }) => kind !== 'CustomResourceDefinition');
  expect(JSON.stringify(others)).not.toMatch(/monitoring\.coreos|prometheus\.io|grafana|NetworkPolicy/);
  expect(one(objects, 'Service', 'tutti-metrics').spec.ports).toEqual([
    { name: 'metrics', port: 8080, targetPort: 'metrics' },
  ]);
  expect(managerOf(objects).ports).toContainEqual({ name: 'metrics', containerPort: 8080 });
});

test("scrape annotations join the user's on the pods", async () => {
  const objects = await render({ metrics: { scrapeAnnotations: true }, podAnnotations: { mine: 'a' } });
  expect(one(objects, 'Deployment').spec.template.metadata.annotations).toEqual({
    'prometheus.io/scrape': 'true',
    'prometheus.io/port': '8080',
    'prometheus.io/path': '/metrics',
    mine: 'a',
  });
});

test("the ServiceMonitor scrapes this release's Service", async () => {
  const endpoint = {
    interval: '1m30s',
    scrapeTimeout: '5s',
    relabelings: [{ targetLabel: 'cluster', replacement: 'a' }],
    metricRelabelings: [{ action: 'drop', sourceLabels: ['__name__'], regex: 'nodejs_.*' }],
  };
  const serviceMonitor = { enabled: true, labels: { release: 'stack' }, ...endpoint };
  const { metadata, spec } = one(
    await render({ metrics: { serviceMonitor } }, { namespace: '7' }),
    'ServiceMonitor',
  );
  expect(metadata.labels.release).toBe('stack');
  expect(spec).toEqual({
    selector: { matchLabels: { 'app.kubernetes.io/name': 'tutti', 'app.kubernetes.io/instance': 'tutti' } },
    namespaceSelector: { matchNames: ['7'] },
    endpoints: [{ port: 'metrics', path: '/metrics', ...endpoint }],
  });
});

test("the PrometheusRule is the rule file, aimed at this release's Service", async () => {
  const values = { metrics: { prometheusRule: { enabled: true, labels: { release: 'stack' } } } };
  const rule = one(await render(values), 'PrometheusRule');
  expect(rule.metadata.labels.release).toBe('stack');
  expect(rule.spec).toEqual(parse(source('alerts.yaml')));

  const objects = await render(values, { release: '1.b', namespace: 'ops' });
  const rules = one(objects, 'PrometheusRule').spec.groups.flatMap((group) => group.rules);
  expect(rules).not.toEqual([]);
  for (const { expr } of rules) {
    expect(expr).toContain(`job="${one(objects, 'Service').metadata.name}",namespace="ops"`);
    expect(expr).not.toMatch(/tutti-system|"tutti-metrics"/);
  }
});

test('scraped by annotation, the alerts need a selector, whose values stay text', async () => {
  const withSelector = (selector) =>
    render({ metrics: { scrapeAnnotations: true, prometheusRule: { enabled: true, selector } } });
  await expect(withSelector({})).rejects.toThrow('set metrics.prometheusRule.selector');
  await expect(withSelector({ 'a.b': 'c' })).rejects.toThrow('is not a Prometheus label name');
  const [{ rules }] = one(await withSelector({ job: 'a: "b"', team: 7 }), 'PrometheusRule').spec.groups;
  expect(rules.map(({ expr }) => expr)).toEqual(
    rules.map(() => expect.stringContaining(String.raw`{job="a: \"b\"",team="7"}`)),
  );
});

test("the dashboard is the file, with the label that Grafana's sidecar looks for", async () => {
  const dashboard = { enabled: true, annotations: { grafana_folder: 'Operators' } };
  const { metadata, data } = one(await render({ metrics: { dashboard } }), 'ConfigMap');
  expect(metadata).toMatchObject({ labels: { grafana_dashboard: '1' }, annotations: dashboard.annotations });
  expect(data).toEqual({ 'tutti.json': source('dashboard.json') });
});

describe('the network policies', () => {
  async function policies(values, args = []) {
    const objects = await render(
      { ...values, networkPolicy: { enabled: true, ...values.networkPolicy } },
      { args },
    );
    const pod = ({ metadata }) => ({ namespace: 'tutti-system', labels: metadata.labels });
    const all = objects
      .filter(({ kind }) => kind === 'NetworkPolicy')
      .map((policy) => ({ ...policy, metadata: { namespace: 'tutti-system', ...policy.metadata } }));
    const allows = (direction) => (own, other, port, protocol) => {
      const { spec } = one(policiesFor(all, own), 'NetworkPolicy');
      expect(spec.policyTypes).toEqual(['Ingress', 'Egress']);
      return allowsTraffic(all, direction, own, other, port, protocol);
    };
    return {
      manager: pod(one(objects, 'Deployment').spec.template),
      tester: pod(one(objects, 'Pod')),
      sends: allows('Egress'),
      admits: allows('Ingress'),
    };
  }
  const [server, outside] = [{ ip: '192.0.2.1' }, { ip: '198.51.100.1' }];

  test('let the manager reach the API server, DNS and any pod, and admit only scrapes', async () => {
    const { manager, sends, admits } = await policies({}, EVERYTHING);
    for (const port of [443, 6443, 53]) expect(sends(manager, server, port)).toBe(true);
    expect(sends(manager, server, 53, 'UDP')).toBe(true);
    expect(sends(manager, { namespace: 'any' }, 8787)).toBe(true);
    expect(sends(manager, outside, 80)).toBe(false);
    expect(admits(manager, { namespace: 'monitoring' }, 8080)).toBe(true);
    expect(admits(manager, { namespace: 'monitoring' }, 8081)).toBe(false);
    expect(admits(manager, outside, 8080)).toBe(false);
  });

  test('narrow to the namespaces, addresses and scrapers given', async () => {
    const { manager, sends, admits } = await policies({
      namespaces: [12345678],
      networkPolicy: {
        apiServerCidrs: ['192.0.2.0/24'],
        apiServerPorts: [16443],
        metricsFrom: [
          { namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': 'monitoring' } } },
        ],
        extraEgress: [{ ports: [{ protocol: 'TCP', port: 3128 }] }],
      },
    });
    expect([server, outside].map((host) => sends(manager, host, 16443))).toEqual([true, false]);
    expect(sends(manager, server, 443)).toBe(false);
    expect(sends(manager, outside, 3128)).toBe(true);
    expect(['12345678', 'other'].map((namespace) => sends(manager, { namespace }, 1235))).toEqual([
      true,
      false,
    ]);
    expect(['monitoring', 'other'].map((namespace) => admits(manager, { namespace }, 8080))).toEqual([
      true,
      false,
    ]);
  });

  test('let helm test through, even when nobody may scrape', async () => {
    const { manager, tester, sends, admits } = await policies({ networkPolicy: { metricsFrom: [] } });
    expect(sends(tester, server, 53, 'UDP')).toBe(true);
    expect(sends(tester, manager, 8080)).toBe(true);
    expect(admits(manager, tester, 8080)).toBe(true);
    expect(admits(manager, { namespace: 'tutti-system' }, 8080)).toBe(false);
  });
});
