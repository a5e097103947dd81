import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { permissionsOf, withAllFeatures } from '@tutti/runtime';
import { bundlePath, eventually, startTestCluster, type TestCluster } from '@tutti/testing';
import { parse } from 'yaml';
import { CONTROLLERS } from '../../src/controllers.ts';
import { looseCrd } from '../chart/helm.ts';
import { documentedRole, planAsReader, READER, readerIn, runPlan } from './support.ts';

let cluster: TestCluster;
let reader: string;

beforeAll(async () => {
  const crds = [looseCrd('dask.charmtx.com', 'Cluster', 'clusters', 'v2')];
  cluster = await startTestCluster({ chart: false, crds, nodes: [], kubernetesControllers: false });
  reader = await readerIn(cluster);
});
afterAll(() => cluster.stop());

test("the manager's bundle holds none of the planner", () => {
  const hasPlanner = (path: string) => readFileSync(path, 'utf8').includes('OverlayTransport');
  expect(hasPlanner(bundlePath())).toBe(false);
  expect(hasPlanner(join(bundlePath(), '../tutti-plan.mjs'))).toBe(true);
});

test('absent CRDs leave nothing to take over', async () => {
  const plan = await planAsReader(cluster, reader, '--controllers=*,-dask');
  expect(plan).toMatchObject({ code: 0, objects: [], oldOperators: [], steps: [] });
  expect(new Set(plan.crds.map(({ action }) => action))).toEqual(new Set(['create']));
});

test("a CRD that lacks Tutti's version is no clean plan, and the commands keep the context", async () => {
  const config = parse(readFileSync(reader, 'utf8'));
  const name = "it's; $(production)";
  const path = join(cluster.plane.sandbox.folder, 'two-contexts');
  writeFileSync(
    path,
    JSON.stringify({ ...config, 'current-context': 'gone', contexts: [{ ...config.contexts[0], name }] }),
  );
  const plan = await planAsReader(cluster, path, '--controllers=dask', `--context=${name}`);
  expect(plan.code).toBe(4);
  expect(plan.crds).toContainEqual({
    name: 'clusters.dask.charmtx.com',
    action: 'replace',
    problem: expect.stringContaining('does not serve v1alpha1'),
  });
  const [backUp] = plan.steps.flatMap(({ commands }) => commands);
  const script = `kubectl() { printf '%s' "$1 $2" >&3; }; { ${backUp}; } 3>&1`;
  expect(await cluster.plane.sandbox.run('/bin/sh', ['-ec', script])).toBe(
    `--kubeconfig=${path} --context=${name}`,
  );

  expect(await runPlan(cluster, path, '--context=other')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no context named "other"'),
  });
  expect(await runPlan(cluster, reader, '--controllers=nope')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('unknown controller'),
  });
});

test("the commands name the kubeconfig's current context, though no flag did", async () => {
  const { steps } = await planAsReader(cluster, reader, '--controllers=dask');
  const context = parse(readFileSync(reader, 'utf8'))['current-context'];
  expect(steps[1].commands[0]).toContain(`kubectl --kubeconfig=${reader} --context=${context} `);
});

test('a namespace that does not exist gives no plan', async () => {
  expect(await runPlan(cluster, reader, '--controllers=dask', '--namespaces=default,team-aa')).toEqual({
    code: 1,
    stdout: '',
    stderr: 'error: the cluster has no namespace named team-aa\n',
  });
});

test('the documented role may read all that any controller may', () => {
  const { rules } = parse(documentedRole());
  const reads = CONTROLLERS.flatMap((controller) => permissionsOf(withAllFeatures(controller))).filter(
    ({ verbs }) => verbs.some((verb) => ['get', 'list', 'watch'].includes(verb)),
  );
  const missing = reads.filter(
    ({ resource: { group, plural }, subresource }) =>
      // A subresource such as pods/proxy is a call to a pod, which the plan never makes.
      !subresource &&
      !rules.some(
        ({ apiGroups, resources }) =>
          apiGroups.includes(group) && (resources.includes('*') || resources.includes(plural)),
      ),
  );
  expect(reads.map(({ resource }) => resource.plural)).toContain('events');
  expect(missing.map(({ resource }) => `${resource.plural}.${resource.group}`)).toEqual([]);
});

test('missing permissions are named, and no plan is printed', async () => {
  const patch = [{ op: 'replace', path: '/rules/0/resources', value: ['namespaces'] }];
  await cluster.kubectl([
    'patch',
    'clusterrole/tutti-plan',
    '--type=json',
    `--patch=${JSON.stringify(patch)}`,
  ]);
  await eventually(() =>
    expect(cluster.kubectl(['auth', 'can-i', 'list', 'nodes', `--as=${READER}`])).rejects.toThrow(),
  );
  const { code, stdout, stderr } = await runPlan(cluster, reader, '--controllers=podgroup');
  expect([code, stdout]).toEqual([1, '']);
  expect(stderr).toMatch(
    /^error: cannot make a plan without these permissions: .*list nodes;.*list pods in all namespaces/,
  );
});
