import { dirname } from 'node:path';
import { resourceName } from '@tutti/kube';
import { repositoryPath } from '@tutti/testing';
import type { Example } from './examples.ts';

export function shellQuote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`;
}

/** Shell lines to paste. The first points the rest at this cluster and at a kubectl that is sure to exist. */
export function suggestions(kubeconfig: string, kubectl: string, examples: readonly Example[]): string[] {
  const kinds = examples.map(({ resource }) => resourceName(resource));
  const scalable = examples.filter(({ controller }) => controller === 'dask' || controller === 'dsworker');
  return [
    `export KUBECONFIG=${shellQuote(kubeconfig)} PATH=${shellQuote(dirname(kubectl))}:"$PATH"`,
    `kubectl get -A ${kinds.join(',')}`,
    ...scalable.map(
      ({ resource, key }) =>
        `kubectl scale -n ${key.namespace ?? 'default'} ${resourceName(resource)}/${key.name} --replicas=5`,
    ),
    `node ${shellQuote(repositoryPath('dist/tutti.mjs'))} status`,
    'kubectl get -A pods -o wide',
    'kubectl events -A',
  ];
}
