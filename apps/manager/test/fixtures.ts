import { expect } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { eventually, findCondition, repositoryPath } from '@tutti/testing';

const kind = (group, kind, plural) => ({ group, version: 'v1alpha1', kind, plural, namespaced: true });
export const PodGroups = kind('scheduling.x-k8s.io', 'PodGroup', 'podgroups');
export const LegacyPodGroups = kind('scheduling.sigs.k8s.io', 'PodGroup', 'podgroups');
export const DSWorkers = kind('ds.apache.dolphinscheduler.dev', 'DSWorker', 'dsworkers');

export const example = (controller) => repositoryPath(`deploy/examples/${controller}.yaml`);

export function createGroup(cluster, namespace, name, groups = PodGroups) {
  return cluster.client.create(groups, { metadata: { namespace, name }, spec: { minMember: 1 } });
}

export function expectReconciled(cluster, { metadata }, groups = PodGroups) {
  return eventually(async () =>
    expect((await cluster.client.get(groups, metadata)).status?.phase).toBe('Pending'),
  );
}

export function createWorkers(cluster, namespace, name, replicas) {
  const datasource = { drive_name: 'driver', url: 'jdbc:test', username: 'user', password: 'password' };
  return cluster.client.create(DSWorkers, { metadata: { namespace, name }, spec: { replicas, datasource } });
}

export function expectReady(cluster, resource, { metadata }) {
  return eventually(async () => {
    const object = await cluster.client.get(resource, metadata);
    expect(findCondition(object, 'Ready')).toMatchObject({
      status: 'True',
      observedGeneration: object.metadata.generation,
    });
  });
}

export const podsIn = (cluster, namespace) => cluster.client.list(Pods, { namespace });

export function expectLog(manager, pattern) {
  return manager.waitUntil(() =>
    expect(manager.logs.map(({ msg }) => msg)).toContainEqual(expect.stringMatching(pattern)),
  );
}

/** What the API server says that a user may do in a namespace, as "verb resource [name]". */
async function rightsOf(cluster, user, namespace) {
  const review = JSON.stringify({
    apiVersion: 'authorization.k8s.io/v1',
    kind: 'SelfSubjectRulesReview',
    spec: { namespace },
  });
  const path = '/apis/authorization.k8s.io/v1/selfsubjectrulesreviews';
  const { status } = JSON.parse(
    await cluster.kubectl(['create', `--as=${user}`, '--raw', path, '-f', '-'], review),
  );
  return status.resourceRules.flatMap(({ verbs, apiGroups, resources, resourceNames = [''] }) =>
    verbs.flatMap((verb) => resourceNames.map((name) => `${verb} ${apiGroups}/${resources} ${name}`)),
  );
}

/** The same, less what every service account may do. */
export async function grantedTo(cluster, user, namespace) {
  const everybodys = await rightsOf(cluster, 'system:serviceaccount:default:default', namespace);
  return new Set((await rightsOf(cluster, user, namespace)).filter((right) => !everybodys.includes(right)));
}
