import { once } from 'node:events';
import { chownSync, copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { abortable, KubeClient, loadClusterAccess } from '@tutti/kube';
import {
  chartArguments,
  CONTROLLERS,
  imageValues,
  MANAGER_IMAGE,
  type RealNodeCluster,
  RELEASE,
  RELEASE_NAMESPACE,
  Sandbox,
  startRealNodeCluster,
} from '@tutti/testing';
import { quote } from 'shlex';
import { showConvergence } from './convergence.ts';
import { applyExamples, type Example } from './examples.ts';
import type { RunOptions } from './run.ts';
import { suggestions } from './suggestions.ts';

const NOTICE = `The node, its containers and Dask are real. The images are made here, since the cluster cannot reach a
registry. The DSWorker example is left out: there is no DolphinScheduler image. The node agent is real,
but takes a folder of the cluster for the node's root, and never sees this machine's own.
`;

const COMPUTATION =
  'from distributed import Client; print("Sum:", Client("example-scheduler:8786").submit(sum, range(101)).result())';

/** Like `run`, on the cluster of the end-to-end tests. */
export async function runOnRealNode(options: RunOptions): Promise<void> {
  const { signal, print } = options;
  print(NOTICE);
  const cluster = await startRealNodeCluster({ progress: print, signal });
  const client = KubeClient.connect(loadClusterAccess(cluster.kubeconfig));
  const handover = new Sandbox();
  try {
    const ended = AbortSignal.any([signal, cluster.ended]);
    print('Installing the chart with Helm');
    const { hostRoot } = cluster;
    const values = { ...imageValues(MANAGER_IMAGE), 'agent.enabled': true, 'agent.hostRoot': hostRoot };
    const install = [...chartArguments(CONTROLLERS, values), '--wait'];
    await abortable(cluster.helm(install), ended);

    print('Applying deploy/examples');
    const examples = await abortable(applyExamples(cluster, ['dask', 'podgroup', 'runtimetaskgroup']), ended);
    await showConvergence(client, examples, print, ended);
    print('All examples have converged.');

    if (!options.once) {
      print(await invitation(cluster, handover, examples));
      if (!ended.aborted) await once(ended, 'abort');
      if (!signal.aborted) cluster.ended.throwIfAborted();
      print('');
    }
  } finally {
    client.close();
    await Promise.all([cluster.stop(), handover.close()]);
  }
  print('Stopped the cluster and removed its files.');
}

async function invitation(
  cluster: RealNodeCluster,
  { folder }: Sandbox,
  examples: Example[],
): Promise<string> {
  // Under sudo, the user's own shell can read neither the cluster's folder nor root's cache.
  const kubeconfig = join(folder, 'kubeconfig');
  const kubectl = join(folder, 'kubectl');
  writeFileSync(kubeconfig, await cluster.kubectl(['config', 'view', '--flatten']), { mode: 0o600 });
  copyFileSync(cluster.binaries.kubectl, kubectl);
  const { SUDO_UID, SUDO_GID } = process.env;
  if (SUDO_UID && SUDO_GID) {
    for (const path of [kubeconfig, kubectl, folder]) chownSync(path, Number(SUDO_UID), Number(SUDO_GID));
  }

  const lines = [
    ...suggestions(kubeconfig, kubectl, examples),
    `kubectl exec deployment/example-scheduler -- python -c ${quote(COMPUTATION)}`,
    `kubectl logs -n ${RELEASE_NAMESPACE} deployment/${RELEASE} --all-pods`,
  ];
  return `
Kubeconfig:   ${kubeconfig}
Node's logs:  ${cluster.logFolder}

Try these in another terminal:

${lines.map((line) => `  ${line}`).join('\n')}

Press Ctrl-C to stop.`;
}
