import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { CustomResourceDefinitions, Deployments, Pods, PodTemplates, resourceName } from '@tutti/kube';
import { allow, leasePermissions, permissionsOf, withFeatures } from '@tutti/runtime';
import {
  eventually,
  MANAGER_USER,
  RELEASE,
  RELEASE_NAMESPACE,
  repositoryPath,
  startTestCluster,
} from '@tutti/testing';
import { CONTROLLERS } from '../src/controllers.ts';
import { createGroup, expectReconciled, grantedTo } from './fixtures.ts';

const CHART = repositoryPath('deploy/helm/tutti');
const FOR_PLACEHOLDERS = [
  allow(Pods, ['get', 'create', 'delete'], { namespace: RELEASE_NAMESPACE }),
  allow(PodTemplates, ['get'], { namespace: RELEASE_NAMESPACE, names: [`${RELEASE}-placeholder`] }),
];
let cluster;
beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['podgroup'], nodes: [] });
});
afterAll(() => cluster.stop());

const only = (name) =>
  CONTROLLERS.map((controller) => `--set=controllers.${controller.name}.enabled=${controller.name === name}`);
const upgrade = (...args) =>
  cluster.helm(['upgrade', RELEASE, CHART, '-n', RELEASE_NAMESPACE, '--set=replicas=0', ...args]);
const installedCrds = async () =>
  (await cluster.client.list(CustomResourceDefinitions)).map(({ metadata }) => metadata.name);

const grantedIn = (namespace) => grantedTo(cluster, MANAGER_USER, namespace);

const spelt = (permissions) =>
  new Set(
    permissions.flatMap(({ resource, subresource, verbs, names = [''] }) =>
      verbs.flatMap((verb) =>
        names.map(
          (name) =>
            `${verb} ${resource.group}/${resource.plural}${subresource ? `/${subresource}` : ''} ${name}`,
        ),
      ),
    ),
  );

test('only the chosen controller has its CRDs installed', async () => {
  expect(await installedCrds()).toEqual([
    'podgroups.scheduling.sigs.k8s.io',
    'podgroups.scheduling.x-k8s.io',
  ]);
});

test.each(CONTROLLERS.map((controller) => withFeatures(controller)))(
  '$name alone gets its CRDs and exactly its permissions, and starts on them',
  async (controller) => {
    await upgrade(...only(controller.name));
    const permissions = [
      ...permissionsOf(controller),
      ...leasePermissions({ namespace: RELEASE_NAMESPACE, name: RELEASE }),
      ...(controller.name === 'podgroup' ? FOR_PLACEHOLDERS : []),
    ];
    for (const namespace of ['default', 'kube-system', RELEASE_NAMESPACE]) {
      const expected = spelt(
        permissions.filter((permission) => (permission.namespace ?? namespace) === namespace),
      );
      await eventually(async () => expect(await grantedIn(namespace)).toEqual(expected));
      expect([...expected].filter((right) => /\*|secrets|escalate|bind /.test(right))).toEqual([]);
    }
    expect(await installedCrds()).toEqual(expect.arrayContaining(controller.kinds.map(resourceName)));

    const { spec } = await cluster.client.get(Deployments, { namespace: RELEASE_NAMESPACE, name: RELEASE });
    const args = [
      ...spec.template.spec.containers[0].args,
      `--leader-election-namespace=${RELEASE_NAMESPACE}`,
    ];
    expect(args).toContain(`--controllers=${controller.name}`);
    const manager = await cluster.startManager({ args });
    await manager.waitUntil(() =>
      expect(manager.logs.filter(({ msg }) => msg === 'Started reconciling')).toHaveLength(
        controller.reconcilers.length,
      ),
    );
    expect(await manager.stop()).toBe(0);
  },
);

test('switching a controller off leaves its CRDs', async () => {
  await upgrade(...only('dask'));
  expect(await installedCrds()).toContain('podgroups.scheduling.x-k8s.io');
});

test('with namespaces, only the room check may read elsewhere, and switching it off takes that away', async () => {
  const namespace = await cluster.createNamespace();
  const args = ['--controllers=*', `--namespaces=${namespace}`];
  const elsewhere = async () =>
    [...(await grantedIn('default'))].filter((right) => !right.includes('/customresourcedefinitions')).sort();
  // Dask reads nodes, to move workers off those that are cordoned.
  const ofDask = ['get /nodes ', 'list /nodes ', 'watch /nodes '];
  await upgrade(`--set=namespaces={${namespace}}`);
  await eventually(async () => {
    const rights = await elsewhere();
    expect(rights).toEqual(expect.arrayContaining(['list /pods ', 'watch /pods ', 'watch /nodes ']));
    expect(rights.filter((right) => !/^(list|watch) /.test(right))).toEqual(['get /nodes ']);
  });
  const manager = await cluster.startManager({ args });
  await expectReconciled(cluster, await createGroup(cluster, namespace, 'group'));
  await manager.stop();

  await upgrade(`--set=namespaces={${namespace}}`, '--set=controllers.podgroup.roomCheck=false');
  await eventually(async () => expect(await elsewhere()).toEqual(ofDask));
  const refused = await cluster.startManager({ args, waitUntilReady: false });
  expect((await refused.exited).code).toBe(1);
  await eventually(() =>
    expect(refused.logs.at(-1).msg).toMatch(
      /list, watch pods in all namespaces.*switch off --podgroup-room-check, or leave/,
    ),
  );
  await cluster.startManager({ args: [...args, '--podgroup-room-check=false'] });
  await expectReconciled(cluster, await createGroup(cluster, namespace, 'unchecked'));
});

test.each([
  [['--set=controllers.dusk.enabled=true'], 'dusk'],
  [['--set=gangPolicy.namespaces={a}'], 'serves no MutatingAdmissionPolicy'],
  [['--set=gangPolicy.namespaces={a}', '--set=namespaces={b}'], 'a is not in namespaces'],
  [
    ['--set=gangPolicy.namespaces={a}', '--set=controllers.podgroup.admission=false'],
    'nothing else removes the gate',
  ],
  [only('none'), 'no controller is enabled'],
  [[...only('runtimetaskgroup'), '--set=namespaces={a}'], 'cannot be enabled together with namespaces'],
])('%j is refused', async (args, message) => {
  await expect(cluster.helm(['template', CHART, ...args])).rejects.toThrow(message);
});
