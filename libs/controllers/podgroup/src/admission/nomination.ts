import { isNotFound, type KubeClient, type Pod, Pods } from '@tutti/kube';
import { inParallel } from '@tutti/runtime';
import type { Nodes } from '../queue/verdict.ts';

/**
 * Gives each of these pods the nomination that `nodes` has for it, or none. The field is the scheduler's own once a
 * pod has lost its gates, so a pod that has changed since it was read gives a conflict.
 */
export async function nominate(
  client: KubeClient,
  pods: readonly Pod[],
  nodes: Nodes = new Map(),
): Promise<void> {
  const differing = pods.filter(
    ({ metadata, status }) => status?.nominatedNodeName !== nodes.get(metadata.uid),
  );
  await inParallel(differing, async ({ metadata }) => {
    const patch = {
      metadata: { resourceVersion: metadata.resourceVersion },
      status: { nominatedNodeName: nodes.get(metadata.uid) ?? null },
    };
    await client.patch(Pods, metadata, patch, 'status').catch((error: unknown) => {
      if (!isNotFound(error)) throw error;
    });
  });
}
