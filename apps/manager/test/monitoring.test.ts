import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { ensurePromtool, repositoryPath, Sandbox } from '@tutti/testing';
import { parse, stringify } from 'yaml';

const CASES = 'apps/manager/test/alert-cases.yaml';
const ALERTS = 'deploy/helm/tutti/monitoring/alerts.yaml';

const read = (path) => readFileSync(repositoryPath(path), 'utf8');
const rules = parse(read(ALERTS)).groups.flatMap((group) => group.rules);
const { panels } = JSON.parse(read('deploy/helm/tutti/monitoring/dashboard.json'));
const queries = panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => expr));

const sandbox = new Sandbox();
afterAll(() => sandbox.close());
const promtool = async (...args) => sandbox.run(await ensurePromtool(), args);

/** Each use of a metric, with what follows its name. */
const selectorsIn = (query) =>
  [
    ...query.matchAll(/\b((?:tutti|controller_runtime|workqueue|rest_client|process|nodejs)_\w+)(\{.*?\})?/g),
  ].map(([, name, labels]) => ({ name, labels }));

test("the alerts pass promtool's unit tests", async () => {
  expect(await promtool('test', 'rules', repositoryPath(CASES))).toContain('SUCCESS');
});

test.each(rules)('$alert is shown firing and not firing, and has a runbook entry', ({ alert }) => {
  const checks = parse(read(CASES)).tests.flatMap((one) => one.alert_rule_test);
  const firing = checks
    .filter(({ alertname }) => alertname === alert)
    .map((one) => one.exp_alerts.length > 0);
  expect(new Set(firing)).toEqual(new Set([true, false]));
  expect(read('docs/monitoring.md')).toMatch(new RegExp(`^### ${alert}\n\n[^#]{80}`, 'm'));
});

test.each([
  ['alert', rules.map(({ expr }) => expr), '{job="tutti-metrics",namespace="tutti-system"}'],
  ['dashboard query', queries, '{namespace="$namespace",job="$job"}'],
])('each %s reads documented metrics, of one release only', (_, expressions, labels) => {
  const selectors = expressions.flatMap(selectorsIn);
  expect(new Set(selectors.map((selector) => selector.labels))).toEqual(new Set([labels]));
  const docs = read('docs/metrics.md');
  const ours = selectors.map(({ name }) => name).filter((name) => !/^(process|nodejs)_/.test(name));
  expect(
    ours.filter((name) => !docs.includes(`| \`${name.replace(/_(bucket|sum|count)$/, '')}\` |`)),
  ).toEqual([]);
});

test("the dashboard's queries parse, and its panels use the chosen data source", async () => {
  const asRules = queries.map((query, index) => ({
    record: `query_${index}`,
    expr: query.replaceAll('$__rate_interval', '1m'),
  }));
  const file = join(sandbox.folder, 'queries.yaml');
  writeFileSync(file, stringify({ groups: [{ name: 'dashboard', rules: asRules }] }));
  expect(await promtool('check', 'rules', file)).toContain(`${queries.length} rules found`);
  const sources = panels.filter(({ targets }) => targets).map(({ datasource }) => datasource.uid);
  expect(new Set(sources)).toEqual(new Set(['${datasource}']));
});
