import { isAscii } from 'node:buffer';
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { dask } from '@tutti/dask';
import { repositoryPath } from '@tutti/testing';
import { parse, parseAllDocuments } from 'yaml';
import { featureFlag } from '../src/flags.ts';

const DASK_OFF = dask.features.map(({ name }) => `${featureFlag('dask', name)}=false`);

/** With no kubeconfig within reach, so that nothing here can contact a cluster. */
function tutti(args, env = {}) {
  const options = { encoding: 'utf8', env: { HOME: repositoryPath('dist'), ...env } } as const;
  return spawnSync(process.execPath, [repositoryPath('dist/tutti.mjs'), ...args], options);
}

test('--help names every controller, and gives every flag a variable', () => {
  const { status, stdout } = tutti(['--help']);
  expect(status).toBe(0);
  for (const name of ['dask', 'podgroup', 'dsworker', 'runtimetaskgroup'])
    expect(stdout).toMatch(new RegExp(`^  ${name} +\\w`, 'm'));
  const flags = [...stdout.matchAll(/^ {2}--([a-z-]+) [<[]/gm)].map(([, name]) => name);
  expect(flags).toEqual(
    expect.arrayContaining([
      'controllers',
      'kubeconfig',
      'namespaces',
      'dask-charm-api',
      'leader-elect',
      'kube-api-qps',
    ]),
  );
  for (const name of flags) expect(stdout).toContain(`TUTTI_${name.toUpperCase().replaceAll('-', '_')})`);
});

test('the bundle is ASCII, which Node holds in half the memory', () => {
  expect(isAscii(readFileSync(repositoryPath('dist/tutti.mjs')))).toBe(true);
});

test('the version is the same in the command, the package and the chart', () => {
  const { version } = JSON.parse(readFileSync(repositoryPath('package.json'), 'utf8'));
  expect(tutti(['--version']).stdout).toBe(`${version}\n`);
  expect(parse(readFileSync(repositoryPath('deploy/helm/tutti/Chart.yaml'), 'utf8')).appVersion).toBe(
    version,
  );
});

test.each([
  [
    ['--controllers=dusk'],
    {},
    'unknown controller "dusk" in --controllers; the controllers are dask, podgroup, dsworker, runtimetaskgroup',
  ],
  [[], { TUTTI_CONTROLLERS: 'dusk' }, 'unknown controller "dusk"'],
  [['--controllers=runtimetaskgroup', '--namespaces=a'], {}, 'cannot run with --namespaces'],
  [['--leader-elct'], {}, 'Did you mean --leader-elect?'],
  [['--log-level=loud'], {}, 'Allowed choices are debug, info, warn, error'],
  [[], { TUTTI_RECONCILE_TIMEOUT: '10' }, "from env 'TUTTI_RECONCILE_TIMEOUT' is invalid"],
  [[], { TUTTI_DASK_CHARM_API: 'no' }, "from env 'TUTTI_DASK_CHARM_API' is invalid"],
  [['--manager-labels=app'], {}, '"app" is not a valid label'],
  [DASK_OFF, {}, 'dask has nothing left to reconcile: switch on one of --dask-charm-api'],
  [['crds', ...DASK_OFF], {}, 'dask has nothing left to reconcile'],
  [['cdrs'], {}, 'too many arguments'],
])('%j with %j exits 2 and says why', (args, env, message) => {
  expect(tutti(args, env)).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
});

test.each([
  [[], /^no kubeconfig found/],
  [['--kubeconfig=/absent/config'], /^cannot read kubeconfig \/absent\/config: ENOENT/],
  [[`--kubeconfig=${repositoryPath('LICENSE')}`], /^cannot read kubeconfig .*LICENSE: /],
])('%j exits 1 with one JSON line', (args, message) => {
  const { status, stderr } = tutti(args);
  expect([status, JSON.parse(stderr)]).toEqual([
    1,
    { level: 'error', time: expect.any(String), msg: expect.stringMatching(message) },
  ]);
});

test('--log-format=text writes for a person', () => {
  expect(tutti(['--log-format=text']).stderr).toMatch(/^\[[\d:.]+\] ERROR: no kubeconfig found[^\n]*\n$/);
});

test('crds prints the committed CRDs of the chosen controllers, and a flag wins over its variable', () => {
  const printed = (args, env?) =>
    parseAllDocuments(tutti(['crds', ...args], env).stdout).map((document) => document.toJS());
  const committed = readdirSync(repositoryPath('crds')).map((file) =>
    parse(readFileSync(repositoryPath('crds', file), 'utf8')),
  );
  expect(new Set(printed([]))).toEqual(new Set(committed));
  expect(
    printed(['--controllers=podgroup'], { TUTTI_CONTROLLERS: 'dask' })
      .map(({ metadata }) => metadata.name)
      .sort(),
  ).toEqual(['podgroups.scheduling.sigs.k8s.io', 'podgroups.scheduling.x-k8s.io']);
});
