import type { KubeObject, ObjectKey, Resource } from '@tutti/kube';
import { type ControllerName, CONTROLLERS, repositoryPath, type TestCluster } from '@tutti/testing';

/** The object of an example whose Ready condition says that the example has converged. */
export interface Example {
  controller: ControllerName;
  resource: Resource;
  key: ObjectKey;
}

const MAIN_KINDS: Record<ControllerName, { kind: string; plural: string }> = {
  dask: { kind: 'Cluster', plural: 'clusters' },
  podgroup: { kind: 'PodGroup', plural: 'podgroups' },
  dsworker: { kind: 'DSWorker', plural: 'dsworkers' },
  runtimetaskgroup: { kind: 'RuntimeTaskGroup', plural: 'runtimetaskgroups' },
};

export async function applyExamples(
  cluster: Pick<TestCluster, 'kubectl'>,
  controllers: readonly ControllerName[] = CONTROLLERS,
): Promise<Example[]> {
  const examples: Example[] = [];
  for (const controller of controllers) {
    const file = repositoryPath('deploy', 'examples', `${controller}.yaml`);
    const output = await cluster.kubectl(['apply', '--validate=strict', '--output=json', '--filename', file]);
    const applied = JSON.parse(output) as KubeObject | { items: KubeObject[] };

    const { kind, plural } = MAIN_KINDS[controller];
    const main = ('items' in applied ? applied.items : [applied]).find((object) => object.kind === kind);
    if (!main) throw new Error(`${file} holds no ${kind}`);
    const [group = '', version = ''] = main.apiVersion.split('/');
    const { name, namespace } = main.metadata;
    const resource = { group, version, kind, plural, namespaced: namespace !== undefined };
    examples.push({ controller, resource, key: { name, namespace } });
  }
  return examples;
}
