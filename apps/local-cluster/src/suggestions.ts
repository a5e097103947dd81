import { dirname } from 'node:path';
import { resourceName } from '@tutti/kube';
import { repositoryPath } from '@tutti/testing';
import { quote } from 'shlex';
import type { Example } from './examples.ts';

/** Shell lines to paste. The first points the rest at this cluster and at a kubectl that is sure to exist. */
export function suggestions(kubeconfig: string, kubectl: string, examples: readonly Example[]): string[] {
  const kinds = examples.map(({ resource }) => resourceName(resource));
  const scalable = examples.filter(({ controller }) => controller === 'dask' || controller === 'dsworker');
  return [
    `export KUBECONFIG=${quote(kubeconfig)} PATH=${quote(dirname(kubectl))}:"$PATH"`,
    `kubectl get -A ${kinds.join(',')}`,
    ...scalable.map(
      ({ resource, key }) =>
        `kubectl scale -n ${key.namespace ?? 'default'} ${resourceName(resource)}/${key.name} --replicas=5`,
    ),
    `node ${quote(repositoryPath('dist/tutti.mjs'))} status`,
    'kubectl get -A pods -o wide',
    'kubectl events -A',
  ];
}
