import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CustomResourceDefinitions, messageOf, Pods } from '@tutti/kube';
import { RELEASE_NAMESPACE } from '@tutti/testing';
import type { SuiteCluster } from './cluster.ts';

// No Secret or ConfigMap: the folder is meant to be shared.
const KINDS = [
  'nodes',
  'namespaces',
  'pods',
  'deployments',
  'replicasets',
  'statefulsets',
  'poddisruptionbudgets',
  'services',
  'endpointslices',
  'leases',
];
const TIMEOUT = '--request-timeout=20s';

/** Saves logs, events and objects in `folder`. A part that cannot be read leaves its error in its file. */
export async function saveEvidence(cluster: SuiteCluster, folder: string): Promise<void> {
  mkdirSync(join(folder, 'pods'), { recursive: true });
  const save = async (file: string, args: string[]): Promise<void> =>
    writeFileSync(join(folder, file), await cluster.kubectl([...args, TIMEOUT]).catch(messageOf));

  const crds = await cluster.client.list(CustomResourceDefinitions).catch(() => []);
  const kinds = [...KINDS, ...crds.map(({ metadata }) => metadata.name)];
  await save('objects.yaml', ['get', kinds.join(','), '--all-namespaces', '--output=yaml']);
  await save('events.txt', ['events', '--all-namespaces']);

  for (const { metadata, status } of await cluster.client.list(Pods).catch(() => [])) {
    const { name, namespace = '' } = metadata;
    if (namespace !== RELEASE_NAMESPACE && !namespace.startsWith('e2e-')) continue;
    const logs = ['logs', '--namespace', namespace, name, '--all-containers', '--timestamps'];
    await save(`pods/${namespace}_${name}.log`, logs);
    if (status?.containerStatuses?.some(({ restartCount }) => restartCount > 0)) {
      await save(`pods/${namespace}_${name}.previous.log`, [...logs, '--previous']);
    }
  }

  const { builtIn } = cluster.target;
  if (builtIn) {
    cpSync(builtIn.logFolder, join(folder, 'cluster'), { recursive: true });
    cpSync(builtIn.auditLog, join(folder, 'cluster', 'audit.log'));
  }
}
