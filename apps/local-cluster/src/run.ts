import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { COMMAND_NAMES } from '@tutti/agent';
import { abortable } from '@tutti/kube';
import {
  type Manager,
  RELEASE_NAMESPACE,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { showConvergence } from './convergence.ts';
import { applyExamples, type Example } from './examples.ts';
import { suggestions } from './suggestions.ts';

export interface RunOptions {
  once: boolean;
  /** Ctrl-C. `run` resolves if the examples had converged by then, and rejects if not. */
  signal: AbortSignal;
  print: (line: string) => void;
}

const NODES = [
  { name: 'control-plane', labels: { 'node-role.kubernetes.io/control-plane': '' } },
  'worker-1',
  'worker-2',
];

const NOTICE = `The control plane and the manager are real. Nodes and pods are simulated: no container starts,
and pods have loopback addresses only. Tasks go through the node agent's real loop, but its commands
are simulated too: none ever runs on this machine.
`;

export async function run(options: RunOptions): Promise<void> {
  const { signal, print } = options;
  print(NOTICE);
  const cluster = await startTestCluster({
    nodes: NODES,
    agent: { allowedCommands: COMMAND_NAMES },
    workloads: [new SimulatedDask(), new SimulatedWorkers()],
    progress: print,
    signal,
  });
  try {
    await demonstrate(cluster, options);
  } catch (error) {
    // Often the shutdown knows the cause, such as a missing permission, so show both.
    await cluster.stop().catch((problem: unknown) => print((problem as Error).message));
    throw error;
  }
  await cluster.stop();
  print('Stopped the cluster and removed its files.');
}

async function demonstrate(cluster: TestCluster, { once, signal, print }: RunOptions): Promise<void> {
  print("Starting the manager under the chart's service account");
  const log = join(cluster.plane.sandbox.folder, 'manager.log');
  const onOutput = (line: string): void => appendFileSync(log, `${line}\n`);
  const args = ['--log-level=info', '--leader-elect', `--leader-election-namespace=${RELEASE_NAMESPACE}`];
  const manager = await abortable(cluster.startManager({ args, onOutput }), signal);
  const ended = AbortSignal.any([signal, manager.ended]);

  print('Applying deploy/examples');
  const examples = await abortable(applyExamples(cluster), ended);
  await showConvergence(cluster.client, examples, print, ended);
  print('All examples have converged.');
  if (once) return;

  print(await invitation(cluster, manager, log, examples));
  await abortable(manager.exited, signal).catch(() => undefined);
  if (!signal.aborted) manager.ended.throwIfAborted();
  print('');
}

async function invitation(
  cluster: TestCluster,
  manager: Manager,
  log: string,
  examples: Example[],
): Promise<string> {
  const lines = suggestions(cluster.kubeconfig, cluster.plane.binaries.kubectl, examples);
  return `
Kubeconfig:   ${cluster.kubeconfig}
Metrics:      ${await manager.url('metrics')}/metrics
Manager log:  ${log}

Try these in another terminal:

${lines.map((line) => `  ${line}`).join('\n')}

Press Ctrl-C to stop.`;
}
