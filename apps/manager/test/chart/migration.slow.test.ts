import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { CustomResourceDefinitions } from '@tutti/kube';
import { eventually, findCondition, repositoryPath, startTestCluster } from '@tutti/testing';
import { createGroup, expectReconciled, LegacyPodGroups, PodGroups } from '../fixtures.ts';
import { CHART, helmIn, HELMS, looseCrd, newerChartIn, prepareClone } from './helm.ts';

const OLD = {
  CRD: 'podgroups.scheduling.x-k8s.io',
  OLD_NAMESPACE: 'old-system',
  OLD_DEPLOYMENT: 'old-operator',
  OLD_RELEASE: 'old',
};

/** Like upstream's, it would prune the conditions. */
function oldCrd({ group }) {
  const field = (name, type) => ({ type: 'object', properties: { [name]: { type } } });
  const properties = { spec: field('minMember', 'integer'), status: field('phase', 'string') };
  const crd = looseCrd(group, 'PodGroup', 'podgroups', 'v1alpha1', { properties });
  crd.metadata.annotations = { 'api-approved.kubernetes.io': 'unapproved, a stand-in' };
  return crd;
}

describe.each(HELMS)('Helm $major', ({ major, binary }) => {
  let cluster, helm, folder;
  beforeAll(async () => {
    cluster = await startTestCluster({ chart: false, controllers: ['podgroup'] });
    ({ folder } = cluster.plane.sandbox);
    helm = helmIn(cluster.plane.sandbox, binary, cluster.kubeconfig);
    prepareClone(cluster.plane.sandbox, { replicas: 0 });
  });
  afterAll(() => cluster.stop());

  /** One CRD is among a chart's templates, where `helm uninstall` would delete it. kubectl applies the other. */
  async function installOldOperator() {
    const chart = join(folder, 'old');
    mkdirSync(join(chart, 'templates'), { recursive: true });
    const create = ['create', 'deployment', OLD.OLD_DEPLOYMENT, '--image=old', '--dry-run=client', '-o=yaml'];
    writeFileSync(join(chart, 'Chart.yaml'), 'apiVersion: v2\nname: old\nversion: 1.0.0\n');
    writeFileSync(join(chart, 'templates/crd.yaml'), JSON.stringify(oldCrd(PodGroups)));
    writeFileSync(join(chart, 'templates/deployment.yaml'), await cluster.kubectl(create));
    await helm.run(['install', OLD.OLD_RELEASE, chart, `-n=${OLD.OLD_NAMESPACE}`, '--create-namespace']);
    await cluster.kubectl(['apply', '-f', '-'], JSON.stringify(oldCrd(LegacyPodGroups)));
  }

  test("the migration page's steps take over existing CRDs and keep their objects", async () => {
    await installOldOperator();
    const stored = [];
    for (const kind of [PodGroups, LegacyPodGroups]) {
      stored.push([kind, await eventually(() => createGroup(cluster, 'default', 'kept', kind))]);
    }
    const step = (heading) => helm.followDocs('migrate.md', heading, OLD);

    const { message } = await step("5. Enable Tutti's controller").catch((error) => error);
    expect(message).toContain(
      `podgroups.scheduling.sigs.k8s.io, ${OLD.CRD} (of the release old in old-system)`,
    );
    expect(message).toMatch(/Do not delete them.*crds\.install=false.*--force-conflicts/s);

    await step('1. Back up');
    expect(readFileSync(join(folder, `${OLD.CRD}.objects.yaml`), 'utf8')).toContain('name: kept');
    await step('2. Stop the old operator');
    await step('3. Remove its webhook configurations');
    await step("4. Apply Tutti's CRDs");
    await step("5. Enable Tutti's controller");
    await step('6. Remove the old release without its CRDs');
    expect(await cluster.kubectl(['get', 'deployments,secrets', `-n=${OLD.OLD_NAMESPACE}`])).toBe('');

    const manager = await cluster.startManager({ kubeconfig: await cluster.serviceAccountKubeconfig() });
    for (const [kind, { metadata }] of stored) {
      await eventually(async () => {
        const group = await cluster.client.get(kind, metadata);
        expect(group).toMatchObject({ metadata: { uid: metadata.uid }, spec: { minMember: 1 } });
        expect(findCondition(group, 'Ready')?.reason).toBe('WaitingForMembers');
      });
    }
    await manager.stop();
    const legacy = await cluster.client.get(CustomResourceDefinitions, {
      name: 'podgroups.scheduling.sigs.k8s.io',
    });
    expect(legacy.spec.versions[0].subresources?.status).toBeUndefined();
  });

  test('a later upgrade changes the CRDs that were taken over, and uninstall keeps them', async () => {
    const chart = newerChartIn(cluster.plane.sandbox);
    const names = [PodGroups, LegacyPodGroups].map(({ group }) => `podgroups.${group}`);
    await helm.run(['upgrade', 'tutti', chart, '-n=tutti-system', '--set=replicas=0']);
    await helm.run(['uninstall', 'tutti', '-n=tutti-system']);
    for (const name of names) {
      expect(JSON.stringify((await cluster.client.get(CustomResourceDefinitions, { name })).spec)).toContain(
        'newField',
      );
      expect(await cluster.kubectl(['get', name, '-o=name'])).toContain('/kept');
    }
  });

  test('CRDs that kubectl applied, as with `tutti crds`, can be handed over and upgraded', async () => {
    const crd = repositoryPath(`crds/${OLD.CRD}.yaml`);
    await cluster.kubectl(['apply', '--server-side', '--force-conflicts', '-f', crd]);
    await helm.followDocs('migrate.md', "4. Apply Tutti's CRDs");
    await helm.followDocs('migrate.md', "5. Enable Tutti's controller");
    const force = major === 4 ? ['--force-conflicts'] : [];
    await helm.run(['upgrade', 'tutti', newerChartIn(cluster.plane.sandbox), '-n=tutti-system', ...force]);
    expect(await cluster.kubectl(['get', 'crd', OLD.CRD, '-o=jsonpath={.spec}'])).toContain('newField');
    await helm.run(['uninstall', 'tutti', '-n=tutti-system']);
  });

  test('two releases lead side by side, and uninstalling the one with the CRDs does not harm the other', async () => {
    const teams = ['team-a', 'team-b'];
    for (const team of teams) await cluster.createNamespace(team);
    // The CRDs are still marked as those of the release that the last test removed.
    const crds = await helm.run(['template', 'team-a', CHART, '-n=tutti-system', '-s=templates/crds.yaml']);
    await cluster.kubectl(
      ['apply', '--server-side', '--force-conflicts', '--field-manager=helm', '-f', '-'],
      crds,
    );
    await helm.followDocs('install.md', 'Several releases');

    const managers = [];
    for (const name of teams) {
      const { spec } = JSON.parse(
        await cluster.kubectl(['get', 'deployment', name, '-n=tutti-system', '-o=json']),
      );
      managers.push(
        await cluster.startManager({
          kubeconfig: await cluster.serviceAccountKubeconfig({ namespace: 'tutti-system', name }),
          args: [...spec.template.spec.containers[0].args, '--leader-election-namespace=tutti-system'],
        }),
      );
      await expectReconciled(cluster, await createGroup(cluster, name, 'first'));
    }
    expect(await cluster.kubectl(['get', 'leases', '-n=tutti-system', '-o=name'])).toMatch(
      /team-a\n.*team-b\n$/,
    );
    const asTeamA = '--as=system:serviceaccount:tutti-system:team-a';
    // For the room check it may list the other team's pods, but neither change them nor read their groups.
    await cluster.kubectl(['get', 'pods', '-n=team-b', asTeamA]);
    for (const command of [
      ['delete', 'pod', 'any'],
      ['get', OLD.CRD],
    ])
      await expect(cluster.kubectl([...command, '-n=team-b', asTeamA])).rejects.toThrow('Forbidden');

    await managers[0].stop();
    await helm.run(['uninstall', 'team-a', '-n=tutti-system']);
    // A start checks every permission anew.
    await managers[1].restart();
    await expectReconciled(cluster, await createGroup(cluster, 'team-b', 'second'));
    await cluster.kubectl(['get', OLD.CRD, 'first', '-n=team-a']);
    const viewer = await cluster.kubectl(['get', 'clusterrole/view', '-o=yaml']);
    expect(viewer).toContain('podgroups');
  });
});
