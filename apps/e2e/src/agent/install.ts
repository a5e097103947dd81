import type { SuiteCluster } from '../cluster.ts';

/**
 * Installs runtimetaskgroup alone, with an agent that takes `hostRoot` for the node's root. Returns the agent's
 * namespace, which is one of the suite's, since the chart never deletes its own.
 */
export async function installWithAgent(
  cluster: SuiteCluster,
  hostRoot: string,
  values: Record<string, unknown> = {},
): Promise<string> {
  const namespace = await cluster.createNamespace();
  await cluster.kubectl(['label', 'namespace', namespace, 'pod-security.kubernetes.io/enforce=privileged']);
  await cluster.installChart({
    controllers: ['runtimetaskgroup'],
    values: { 'agent.enabled': true, 'agent.namespace': namespace, 'agent.hostRoot': hostRoot, ...values },
  });
  return namespace;
}
