import { expect, test } from '@jest/globals';
import { Problem } from '@tutti/runtime';
import { withScrapeAnnotations } from './scraping.ts';

function clusterOf(template) {
  const role = { name: 'calc', labels: {}, container: 'dask' };
  return {
    scheduler: { ...role, portNames: { comm: 'tcp-comm', dashboard: 'http-dashboard' }, template },
    workerGroups: [{ ...role, template: () => template }],
  };
}

function templateOf(container = {}, annotations?) {
  const sidecar = { name: 'sidecar', args: ['--dashboard-address=:1'] };
  const spec = { containers: [sidecar, { name: 'dask', ...container }] };
  return { pod: { metadata: { labels: { a: 'b' }, annotations }, spec }, revision: 'r1' };
}

function decorated(template, ...features) {
  const { scheduler, workerGroups } = withScrapeAnnotations(clusterOf(template), new Set(features));
  return [scheduler.template, workerGroups[0].template(8786)];
}

const annotationsOf = (template, feature) =>
  decorated(template, feature).map(({ pod }) => pod.metadata.annotations);
const run = (line, more = {}) => ({ args: line.split(' '), ...more });
const named = { ports: [{ name: 'http-dashboard', containerPort: 9001 }] };
const probed = (path) => ({ readinessProbe: { httpGet: { path, port: 8787 } } });

test.each([
  ['no port', {}, '8787/metrics', undefined],
  ['only another port', { ports: [{ name: 'tcp-comm', containerPort: 8786 }] }, '8787/metrics', undefined],
  ['a named port', named, '9001/metrics', '9001/metrics'],
  ['a bare number', run('--dashboard-address 8788'), '8788/metrics', '8788/metrics'],
  ['an IPv6 address', run('--dashboard-address=[::]:80'), '80/metrics', '80/metrics'],
  ['a list', run('--dashboard-address=localhost:1,:2'), '2/metrics', '2/metrics'],
  [
    'variables',
    run('--dashboard-address=$(IP):$(PORT)', { env: [{ name: 'PORT', value: '7' }] }),
    '7/metrics',
    '7/metrics',
  ],
  ['a variable from elsewhere', run('--dashboard-address=:$(PORT)'), undefined, undefined],
  ['a random port', run('--dashboard-address=:0'), undefined, undefined],
  ['loopback only', run('--dashboard-address=127.0.0.1:9001', named), undefined, undefined],
  ['a prefix', run('--dashboard-prefix=team/a/', named), '9001/team/a/metrics', '9001/metrics'],
  [
    'a prefix that only the probe shows',
    run('--dashboard-prefix=$(P)', probed('/p/health')),
    '8787/p/metrics',
    undefined,
  ],
])('with %s, it finds the metrics of a scheduler and a worker', (_, container, ...expected) => {
  for (const [feature, prefix] of [
    ['podMonitor', 'tutti.operator/metrics-'],
    ['scrapeAnnotations', 'prometheus.io/'],
  ]) {
    const scrape = feature === 'scrapeAnnotations' && { 'prometheus.io/scrape': 'true' };
    expect(annotationsOf(templateOf(container), feature)).toEqual(
      expected.map((endpoint) => {
        const [, port, path] = /(\d+)(.*)/.exec(endpoint ?? '') ?? [];
        return endpoint ? { ...scrape, [`${prefix}port`]: port, [`${prefix}path`]: path } : {};
      }),
    );
  }
});

test("the user's values win, and another port gets no path of Dask's", () => {
  const own = { 'prometheus.io/scrape': 'false', 'prometheus.io/path': '/mine' };
  const [optedOut] = annotationsOf(templateOf(named, own), 'scrapeAnnotations');
  expect(optedOut).toEqual({ ...own, 'prometheus.io/port': '9001' });

  const port = { 'prometheus.io/port': '9100' };
  const wanted = { ...port, 'prometheus.io/scrape': 'true' };
  expect(annotationsOf(templateOf(run('--dashboard-prefix=/p'), port), 'scrapeAnnotations')).toEqual([
    wanted,
    wanted,
  ]);
});

test('nothing but annotations changes, and nothing at all by default', () => {
  const template = templateOf(named);
  const { pod, revision } = template;
  const wanted = {
    revision,
    pod: { ...pod, metadata: { ...pod.metadata, annotations: expect.any(Object) } },
  };
  expect(decorated(template, 'podMonitor', 'scrapeAnnotations')).toEqual([wanted, wanted]);
  expect(decorated(template, 'officialApi')).toEqual([templateOf(named), templateOf(named)]);
});

test('a template that cannot be made stays a problem', () => {
  const problem = new Problem('InvalidSpec', 'no container');
  expect(decorated(problem, 'podMonitor')).toEqual([problem, problem]);
});
