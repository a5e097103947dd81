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
