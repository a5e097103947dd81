import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { dask } from '@tutti/dask';
import { CustomResourceDefinitions, Deployments, resourceName } from '@tutti/kube';
import { permissionsOf, withFeatures } from '@tutti/runtime';
import {
  bundlePath,
  eventually,
  MANAGER_USER,
  RELEASE,
  RELEASE_NAMESPACE,
  startTestCluster,
} from '@tutti/testing';
import { parseAllDocuments } from 'yaml';
import { example, expectLog } from '../fixtures.ts';
import { CHART, helmIn, HELMS, looseCrd } from './helm.ts';

const featureNamed = (name) => dask.features.find((feature) => feature.name === name);
const kindsOf = (...names) => names.flatMap((name) => featureNamed(name).kinds.map(resourceName)).sort();
const APIS = dask.features.filter(({ kinds }) => kinds).map(({ name }) => name);
const apisBut = (...names) => APIS.filter((name) => !names.includes(name));
const only = (...names) => Object.fromEntries([...APIS, 'istio'].map((name) => [name, names.includes(name)]));
const ONLY_CHARM = only('charmApi');

const UPSTREAM_CRDS = apisBut('charmApi')
  .flatMap((name) => featureNamed(name).kinds)
  .map(({ group, kind, plural, version }) => looseCrd(group, kind, plural, version));

const settings = (features) => [
  ...['podgroup', 'dsworker'].map((name) => `--set=controllers.${name}.enabled=false`),
  ...Object.entries(features).map(([name, isOn]) => `--set=controllers.dask.${name}=${isOn}`),
];

// The tests follow one release that moves an API at a time, beside the CRDs of upstream operators.
let cluster;
beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['dask'],
    features: { dask: ONLY_CHARM },
    crds: UPSTREAM_CRDS,
  });
});
afterAll(() => cluster.stop());

const crdsOf = (...names) =>
  Promise.all(kindsOf(...names).map((name) => cluster.client.get(CustomResourceDefinitions, { name })));
const ofDask = (resources) =>
  [...new Set(resources)].filter((name) => kindsOf(...APIS).includes(name)).sort();

describe.each(HELMS)('Helm $major', ({ binary }) => {
  const helm = () => helmIn(cluster.plane.sandbox, binary);
  const render = (features, ...args) => helm().render({}, { args: [...settings(features), ...args] });
  const spelt = (group, resource, verbs, names = ['']) =>
    verbs.flatMap((verb) => names.map((name) => `${verb} ${group}/${resource} ${name}`));
  const rulesIn = (objects, name) =>
    objects.filter(({ metadata }) => name.test(metadata.name)).flatMap(({ rules = [] }) => rules);

  test.each([...APIS, 'dominoApi istio', APIS.join(' ')])(
    '%s gives exactly those CRDs and rights',
    async (list) => {
      const names = list.split(' ');
      const features = only(...names);
      const effective = withFeatures(dask, ({ name }) => features[name]);
      const kinds = kindsOf(...names.filter((name) => APIS.includes(name)));
      const needed = permissionsOf(effective).flatMap(({ resource, subresource, verbs, names }) =>
        spelt(resource.group, resource.plural + (subresource ? `/${subresource}` : ''), verbs, names),
      );
      for (const args of [[], ['--set=namespaces={a}']]) {
        const objects = await render(features, ...args);
        const crds = objects.filter(({ kind }) => kind === 'CustomResourceDefinition');
        expect(crds.map(({ metadata }) => metadata.name).sort()).toEqual(kinds);
        const granted = rulesIn(objects, /:dask$/).flatMap(({ apiGroups, resources, verbs, resourceNames }) =>
          spelt(apiGroups, resources, verbs, resourceNames),
        );
        expect(new Set(granted)).toEqual(new Set(needed));
        for (const role of [/aggregate-to-view$/, /aggregate-to-edit$/]) {
          const offered = rulesIn(objects, role).map(
            ({ apiGroups, resources }) => `${resources}.${apiGroups}`,
          );
          expect(ofDask(offered)).toEqual(kinds);
        }
      }
    },
  );

  test('a controller with no API left is refused', async () => {
    await expect(render(only('istio'))).rejects.toThrow(
      /controllers\.dask has nothing left to reconcile: set one of controllers\.dask\.charmApi, .*Api to true/,
    );
  });
});

describe('moving one API at a time', () => {
  const helm = (...args) => cluster.helm([...args, '-n', RELEASE_NAMESPACE, '--set=replicas=0']);
  const upgrade = (features) => helm('upgrade', RELEASE, CHART, ...settings(features));
  const mayList = (resource) =>
    cluster.kubectl(['auth', 'can-i', 'list', resource, `--as=${MANAGER_USER}`]).then(
      () => true,
      (error) => (/\bno\b/.test(error.message) ? false : Promise.reject(error)),
    );

  async function expectPermissionsFor(apis) {
    await eventually(async () => {
      for (const kind of kindsOf(...APIS))
        expect([kind, await mayList(kind)]).toEqual([kind, kindsOf(...apis).includes(kind)]);
    });
  }

  /** The manager asks for, watches and measures these APIs' kinds, and no other's. */
  async function expectServing(manager, apis) {
    const reconcilers = withFeatures(dask, ({ name }) => apis.includes(name)).reconcilers;
    await manager.waitUntil(() =>
      expect(manager.logs.filter(({ msg }) => msg === 'Started reconciling')).toHaveLength(
        reconcilers.length,
      ),
    );
    await eventually(async () => {
      const watches = await cluster.audit.openWatches({ by: manager });
      expect(ofDask(watches.map(({ resource }) => resource))).toEqual(kindsOf(...apis));
    });
    const requests = await cluster.audit.requests({ by: manager });
    expect(ofDask(requests.flatMap(({ resource, name }) => [resource, name]))).toEqual(kindsOf(...apis));
    const metrics = JSON.stringify(await manager.metrics());
    for (const api of APIS)
      expect([api, metrics.includes(featureNamed(api).kinds[0].group)]).toEqual([api, apis.includes(api)]);
  }

  async function startAsDeployed() {
    const { spec } = await cluster.client.get(Deployments, { namespace: RELEASE_NAMESPACE, name: RELEASE });
    const { args } = spec.template.spec.containers[0];
    return cluster.startManager({ args: [...args, `--leader-election-namespace=${RELEASE_NAMESPACE}`] });
  }

  test("with one API on, it works, and the others' CRDs are left alone", async () => {
    const before = await crdsOf(...apisBut('charmApi'));
    await cluster.helm(['uninstall', RELEASE, '-n', RELEASE_NAMESPACE]);
    expect(await helm('install', RELEASE, CHART, ...settings(ONLY_CHARM))).toContain(
      `dask: ${kindsOf('charmApi')}\n`,
    );
    expect(await crdsOf(...apisBut('charmApi'))).toEqual(before);
    await expectPermissionsFor(['charmApi']);

    const manager = await cluster.startManager();
    await cluster.kubectl(['apply', '-f', example('dask')]);
    await eventually(async () =>
      expect(await cluster.client.list(Deployments, { namespace: 'default' })).toHaveLength(1),
    );
    await expectServing(manager, ['charmApi']);
    await manager.stop();
  });

  test("the remedy for a missing CRD prints none of the others' CRDs", async () => {
    const manager = await cluster.startManager();
    const [name] = kindsOf('charmApi');
    await cluster.client.delete(CustomResourceDefinitions, { name });
    await expectLog(manager, /^Skipping/);
    await manager.stop();
    const [, command] = /tutti (crds .*?) \|/.exec(manager.logs.find(({ msg }) => /^Skipping/.test(msg)).msg);
    const printed = await cluster.plane.sandbox.run(process.execPath, [bundlePath(), ...command.split(' ')]);
    expect(parseAllDocuments(printed).map((crd) => crd.toJS().metadata.name)).toEqual([name]);
  });

  test('the next API comes on once its CRD is handed over, and any other stays with its operator', async () => {
    const features = only('charmApi', 'dominoApi');
    const before = await crdsOf(...apisBut('charmApi', 'dominoApi'));
    await expect(upgrade(features)).rejects.toThrow(
      `do not belong to this release: ${kindsOf('dominoApi')}.\n`,
    );
    await cluster.kubectl(
      ['apply', '--server-side', '--force-conflicts', '--field-manager=helm', '-f', '-'],
      await helm('template', RELEASE, CHART, '--show-only=templates/crds.yaml', ...settings(features)),
    );
    await upgrade(features);
    expect(await crdsOf(...apisBut('charmApi', 'dominoApi'))).toEqual(before);
    await expectPermissionsFor(['charmApi', 'dominoApi']);
    const manager = await startAsDeployed();
    await expectServing(manager, ['charmApi', 'dominoApi']);
    await manager.stop();
  });

  test('switching an API off takes its permissions and watches, and keeps its CRD', async () => {
    const [{ metadata }] = await crdsOf('charmApi');
    await upgrade(only('dominoApi'));
    await expectPermissionsFor(['dominoApi']);
    const manager = await startAsDeployed();
    await expectServing(manager, ['dominoApi']);
    await manager.stop();
    const [kept] = await crdsOf('charmApi');
    expect([kept.metadata.uid, kept.metadata.deletionTimestamp]).toEqual([metadata.uid, undefined]);
  });
});
