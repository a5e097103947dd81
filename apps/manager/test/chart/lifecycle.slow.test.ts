import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { CustomResourceDefinitions } from '@tutti/kube';
import { eventually, repositoryPath, startTestCluster } from '@tutti/testing';
import { createGroup, createWorkers, DSWorkers, example, expectReady, podsIn } from '../fixtures.ts';
import { CHART, EVERYTHING, helmIn, HELMS, looseCrd, newerChartIn } from './helm.ts';

const RELEASE_LIMIT = 1024 * 1024;
const GROUPS_CRD = 'podgroups.scheduling.x-k8s.io';

// The tests of one Helm follow one release from its install to after its removal.
describe.each(HELMS)('Helm $major', ({ binary }) => {
  let cluster, helm, namespace, newerChart, notes;
  const inRelease = (verb, ...args) => helm.run([verb, 'tutti', ...args, '--namespace=tutti-system']);
  const upgrade = (chart, ...args) =>
    inRelease('upgrade', chart, '--install', '--create-namespace', '--set=replicas=0', ...args);
  const json = async (...args) => JSON.parse(await cluster.kubectl(['get', ...args, '--output=json']));
  const controllersFlag = async () =>
    (await json('deployment/tutti', '--namespace=tutti-system')).spec.template.spec.containers[0].args[0];
  const groupsSchema = async () => JSON.stringify((await json('crd', GROUPS_CRD)).spec);

  /** Every CRD, object and workload, in a form that changes if one is deleted or made again. */
  async function inventory() {
    const { items } = await json('crds,dsworkers,runtimetaskgroups,runtimetasks,pods', `-n=${namespace}`);
    const groups = await json(GROUPS_CRD, `-n=${namespace}`);
    return [...items, ...groups.items].map(({ metadata }) => [metadata.uid, metadata.deletionTimestamp]);
  }

  beforeAll(async () => {
    const crds = ['ServiceMonitor', 'PrometheusRule'].map((kind) =>
      looseCrd('monitoring.coreos.com', kind, `${kind.toLowerCase()}s`, 'v1'),
    );
    cluster = await startTestCluster({ chart: false, crds });
    helm = helmIn(cluster.plane.sandbox, binary, cluster.kubeconfig);
    namespace = await cluster.createNamespace();
    newerChart = newerChartIn(cluster.plane.sandbox);
    notes = await upgrade(CHART, '--set=controllers.dsworker.enabled=false');
  });
  afterAll(() => cluster.stop());

  test('NOTES repeats the two warnings that open the migration page', () => {
    const opening = readFileSync(repositoryPath('docs/migrate.md'), 'utf8').split('\n\n')[1];
    const warnings = [...opening.matchAll(/^> \*\*(.*?)\*\*/gm)].map(([, warning]) => warning);
    expect(warnings).toEqual([
      expect.stringContaining('Deleting a CRD'),
      expect.stringContaining('never run'),
    ]);
    for (const warning of warnings) expect(notes).toContain(`WARNING: ${warning}`);
    expect(notes).toContain('as powerful as cluster-admin');
  });

  test('an upgrade switches controllers on', async () => {
    expect(await controllersFlag()).not.toContain('dsworker');
    await expect(json('dsworkers')).rejects.toThrow('resource type');
    await upgrade(CHART, ...EVERYTHING);
    expect(await controllersFlag()).toMatch(/dsworker.*runtimetaskgroup/);

    const manager = await cluster.startManager({ kubeconfig: await cluster.serviceAccountKubeconfig() });
    await createGroup(cluster, namespace, 'group');
    await expectReady(cluster, DSWorkers, await createWorkers(cluster, namespace, 'etl', 1));
    await cluster.kubectl(['apply', '-f', example('runtimetaskgroup')]);
    await eventually(async () => expect((await json('runtimetasks')).items).toHaveLength(1));
    await manager.stop();
  });

  test('with everything on, the stored release leaves room for three times as much again', async () => {
    const { data } = await json('secret/sh.helm.release.v1.tutti.v2', '--namespace=tutti-system');
    expect(Buffer.from(data.release, 'base64').length).toBeLessThan(RELEASE_LIMIT / 4);
  });

  test('an upgrade changes a CRD; neither that, switching off, rollbacks nor uninstall deletes anything', async () => {
    const before = await inventory();
    const steps = [
      [() => upgrade(newerChart, ...EVERYTHING), /dsworker/, true],
      [() => upgrade(newerChart, '--set=controllers.dsworker.enabled=false'), /dask,podgroup/, true],
      [() => inRelease('rollback', '2'), /dsworker/, false],
      [() => inRelease('rollback', '1'), /dask,podgroup/, false],
      [() => upgrade(CHART, ...EVERYTHING), /dsworker/, false],
      [() => upgrade(newerChart, '--set=crds.install=false'), /dsworker/, false],
      [() => upgrade(CHART, ...EVERYTHING), /dsworker/, false],
    ];
    for (const [step, controllers, hasNewField] of steps) {
      await step();
      expect(await controllersFlag()).toMatch(controllers);
      expect((await groupsSchema()).includes('newField')).toBe(hasNewField);
      expect(await inventory()).toEqual(before);
    }
    await helm.followDocs('install.md', 'Uninstall');
    expect(await cluster.kubectl(['get', 'deployments,clusterroles', '-A', '-o=name'])).not.toContain(
      'tutti',
    );
    expect(await inventory()).toEqual(before);
  });

  test('the documented commands delete objects that still carry a finalizer', async () => {
    const objects = async () => (await json('dsworkers,runtimetaskgroups,runtimetasks', '-A')).items;
    expect((await objects()).map(({ metadata }) => metadata.finalizers.length)).toEqual([1, 1, 1]);
    await cluster.kubectl(['delete', 'dsworker/etl', `-n=${namespace}`, '--wait=false']);
    await helm.followDocs('install.md', 'Objects with a finalizer', { NAME: 'etl', NAMESPACE: namespace });
    expect(await objects()).toEqual([]);
    await eventually(async () => expect(await podsIn(cluster, namespace)).toEqual([]));
  });

  test('a new install picks up the CRDs that were left, and upgrades them', async () => {
    const uids = async () =>
      (await cluster.client.list(CustomResourceDefinitions)).map(({ metadata }) => metadata.uid);
    const before = await uids();
    expect(await upgrade(newerChart, `--set=namespaces={${namespace}}`)).not.toContain('cluster-admin');
    expect(await groupsSchema()).toContain('newField');
    expect(await uids()).toEqual(before);
  });

  test('a CRD that was given back to its operator is neither deleted nor changed', async () => {
    const { group, kind, plural, version } = DSWorkers;
    const upstreams = looseCrd(group, kind, plural, version);
    const CRD = upstreams.metadata.name;
    const off = '--set=controllers.dsworker.enabled=false';
    await upgrade(CHART, off);
    await cluster.kubectl(['replace', '-f', '-'], JSON.stringify(upstreams));
    await expect(upgrade(CHART, off)).rejects.toThrow(`The CRD ${CRD} is leaving this release`);

    await helm.followDocs('install.md', 'One API at a time', { CRD });
    const released = await json('crd', CRD);
    await upgrade(CHART, off);
    expect(await json('crd', CRD)).toEqual(released);
  });
});
