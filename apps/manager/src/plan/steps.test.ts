import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { expect, test } from '@jest/globals';
import { migrationSteps, OPERATOR_KINDS } from './steps.ts';
import { kubeconfigsOf, Tools } from './tools.ts';

const helmRelease = { name: 'old', namespace: 'ops', shared: false };
const workload = {
  kind: 'Deployment',
  namespace: 'ops',
  name: 'op',
  live: true,
  selector: 'a=b',
  helmRelease,
};
const part = (controller, fields = {}) => ({
  controller,
  planned: false,
  installed: false,
  hasObjects: false,
  ...fields,
});

function stepsOf(operator = {}, plan = {}, namespaces: string[] = []) {
  const old = {
    name: 'it',
    controller: 'dask',
    planned: true,
    workloads: [workload],
    unconfirmed: [],
    advice: [],
  };
  const steps = migrationSteps(
    {
      server: '',
      release: { name: 'tutti', namespace: 'tutti-system' },
      parts: [part('dask', { planned: true })],
      crds: [{ name: 'clusters.example.com', action: 'replace' }],
      objects: [],
      webhooks: [],
      oldOperators: [{ ...old, ...operator }],
      ...plan,
    },
    new Tools([], undefined),
    namespaces,
  );
  return {
    titles: steps.map(({ title }) => title),
    commands: steps.flatMap(({ commands }) => commands),
    notes: steps.flatMap(({ notes }) => notes).join('\n'),
  };
}

test('a list in KUBECONFIG is carried over whole, unless a flag replaces it', () => {
  const env = { KUBECONFIG: 'prod.yaml:/b' };
  expect(new Tools(kubeconfigsOf(undefined, env), 'prod').helm('list')).toBe(
    `env KUBECONFIG=${resolve('prod.yaml')}:/b helm --kube-context=prod list`,
  );
  expect(kubeconfigsOf('/c', env)).toEqual(['/c']);
});

test('a match by name alone is a note, and no command', () => {
  const { notes, commands } = stepsOf({ workloads: [], unconfirmed: [workload] });
  expect(notes).toContain('Check Deployment ops/op');
  expect(commands.join('\n')).not.toMatch(/deployment|delete/);
});

test('Helm enables nothing that was left out, and keeps what the release runs', () => {
  const parts = [
    part('dask', { planned: true }),
    part('dask', { feature: 'dominoApi' }),
    part('podgroup', { installed: true }),
    part('dsworker'),
  ];
  const helm = stepsOf({}, { parts }, ['team']).commands.filter((line) =>
    /^helm (template|upgrade)/.test(line),
  );
  const values =
    'controllers.dask.enabled=true,controllers.dask.dominoApi=false,controllers.podgroup.enabled=true,controllers.dsworker.enabled=false';
  expect(helm).toEqual([expect.stringContaining(values), expect.stringContaining(values)]);
  expect(helm.join()).not.toContain('namespaces=');
  expect(stepsOf({}, {}, ['team']).commands.join()).toContain('--set-json=namespaces=["team"]');
});

test('Tutti is started whenever objects would otherwise have no operator', () => {
  const crds = [{ name: 'clusters.example.com', action: 'keep' }];
  const stopped = { workloads: [{ ...workload, live: false }] };
  const parts = (fields) => [part('dask', { planned: true, hasObjects: true, ...fields })];
  expect(stepsOf(stopped, { crds }).titles).toContain('Start Tutti');
  expect(stepsOf({}, { crds, oldOperators: [], parts: parts({}) }).titles).toContain('Start Tutti');
  expect(stepsOf(stopped, { crds, parts: parts({ installed: true }) }).titles).not.toContain('Start Tutti');
});

test('an operator that must stay is stopped, and not removed', () => {
  const { commands, notes } = stepsOf({ staysBecause: 'Its scheduler must run.' });
  expect(commands).toContainEqual(expect.stringContaining('scale deployment/op'));
  expect(commands.join('\n')).not.toMatch(/kubectl delete|helm get/);
  expect(notes).toContain('Its scheduler must run.');
});

/** Runs the last command with a kubectl that prints its arguments. */
function removalOf(objects: string[]): string {
  const folder = mkdtempSync(join(tmpdir(), 'tutti-steps-'));
  try {
    writeFileSync(join(folder, 'kubectl'), '#!/bin/sh\necho "kubectl $*"\n', { mode: 0o755 });
    writeFileSync(join(folder, 'old-objects.ops.old.txt'), `${objects.join('\n')}\n`);
    const env = { PATH: `${folder}:/usr/bin:/bin` };
    return execFileSync('/bin/sh', ['-ec', stepsOf().commands.at(-1)!], {
      cwd: folder,
      env,
      encoding: 'utf8',
    });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const OWN = [
  'deployment.apps/op',
  'service/op',
  'serviceaccount/op',
  'clusterrolebinding.rbac.authorization.k8s.io/op',
];

test('a release of nothing but the operator is removed', () => {
  expect(removalOf(OWN)).toBe(
    `kubectl delete --namespace=ops ${OWN.join(' ')}\nkubectl delete secrets --namespace=ops --selector=owner=helm,name=old\n`,
  );
});

test.each([
  'statefulset.apps/postgresql',
  'persistentvolumeclaim/data',
  'daemonset.apps/logs',
  'deployment.apps/op-ui',
  'secret/password',
  'service.serving.knative.dev/web',
  'raycluster.ray.io/train',
])('nothing is deleted from a release that also holds %s', (other) => {
  const output = removalOf([...OWN, other]);
  expect(output).toContain(`${other}\nNothing was deleted`);
  expect(output).not.toContain('kubectl');
});

test('the manual step allows the same kinds', () => {
  expect(readFileSync(new URL('../../../../docs/migrate.md', import.meta.url), 'utf8')).toContain(
    `KINDS='${OPERATOR_KINDS}'`,
  );
});
