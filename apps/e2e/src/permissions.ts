import { readdirSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import {
  type ControllerName,
  CONTROLLERS,
  MANAGER_USER,
  RELEASE_NAMESPACE,
  repositoryPath,
} from '@tutti/testing';
import type { SuiteCluster } from './cluster.ts';
import { builtInTest } from './suite.ts';

const VERBS = ['get', 'list', 'watch', 'create', 'update', 'patch', 'delete', 'deletecollection'];
const SUBRESOURCES = ['', 'status', 'scale', 'finalizers'];
const GROUPS = [
  'system:authenticated',
  'system:serviceaccounts',
  `system:serviceaccounts:${RELEASE_NAMESPACE}`,
];

/** The last tests of a suite that has had one controller, alone, do real work. */
export function testPermissionsAlone(cluster: SuiteCluster, controller: ControllerName): void {
  builtInTest(`${controller} alone got no Forbidden answer`, 'the audit log', async () => {
    const writes = await cluster.audit.writes({ since: cluster.installedAt });
    expect(writes.filter(({ resource }) => kindsOf(controller).includes(resource))).not.toEqual([]);
    expect(await cluster.forbidden()).toEqual([]);
  });

  test(`${controller} alone has no permission on another controller's kinds`, async () => {
    const foreign = CONTROLLERS.filter((other) => other !== controller).flatMap(kindsOf);
    expect(await granted(cluster, kindsOf(controller))).not.toEqual([]);
    // A Dask cluster makes the PodGroup through which it starts as a gang.
    const isForGang = (right: string): boolean =>
      controller === 'dask' && /^(get|create|patch|delete) podgroups\.scheduling\.x-k8s\.io\/ /.test(right);
    expect((await granted(cluster, foreign)).filter((right) => !isForGang(right))).toEqual([]);
  });
}

function kindsOf(controller: ControllerName): string[] {
  const files = readdirSync(repositoryPath('deploy/helm/tutti/generated', controller, 'crds'));
  return files.map((file) => file.replace(/\.yaml$/, ''));
}

/** Asks the API server what the manager may do, in the namespaces where the chart makes roles and so in any. */
async function granted(cluster: SuiteCluster, kinds: readonly string[]): Promise<string[]> {
  const found: string[] = [];
  for (const kind of kinds) {
    const [resource, ...group] = kind.split('.');
    for (const namespace of [RELEASE_NAMESPACE, 'default']) {
      for (const subresource of SUBRESOURCES) {
        await Promise.all(
          VERBS.map(async (verb) => {
            const resourceAttributes = { group: group.join('.'), resource, subresource, namespace, verb };
            const { status } = await cluster.client.request<{ status: { allowed: boolean } }>({
              method: 'POST',
              path: '/apis/authorization.k8s.io/v1/subjectaccessreviews',
              body: { spec: { user: MANAGER_USER, groups: GROUPS, resourceAttributes } },
            });
            if (status.allowed) found.push(`${verb} ${kind}/${subresource} in ${namespace}`);
          }),
        );
      }
    }
  }
  return found;
}
