import { FIELD_MANAGER, type KubeClient, type Node, Nodes } from '@tutti/kube';
import type { Task } from '../../api/task.ts';

/** Written together with a cordon of ours: the name of the task. */
export const CORDON_ANNOTATION = 'tutti.operator/cordoned-by';

/** The task whose cordon the node has. Give it a node read past the cache, which has its managed fields. */
export function cordonerOf({ metadata, spec }: Node): string | undefined {
  // Somebody may have undone ours and cordoned the node again, which leaves the annotation.
  const isOurs = (metadata.managedFields ?? []).some(
    (entry) =>
      JSON.stringify(entry).includes('"f:unschedulable"') &&
      (entry as { manager?: string }).manager === FIELD_MANAGER,
  );
  return spec?.unschedulable && isOurs ? metadata.annotations?.[CORDON_ANNOTATION] : undefined;
}

/** A node that is cordoned already is left as it is. */
export async function cordon(client: KubeClient, node: Node, { metadata }: Task): Promise<void> {
  if (!node.spec?.unschedulable) await write(client, node, metadata.name, true);
}

/** Returns whether the cordon was ours, and so has been undone. */
export async function uncordon(client: KubeClient, node: Node): Promise<boolean> {
  const isOurs = cordonerOf(node) !== undefined;
  if (isOurs || node.metadata.annotations?.[CORDON_ANNOTATION] !== undefined)
    await write(client, node, null, isOurs ? null : undefined);
  return isOurs;
}

async function write(
  client: KubeClient,
  { metadata }: Node,
  task: string | null,
  unschedulable: true | null | undefined,
): Promise<void> {
  await client.patch(Nodes, metadata, {
    metadata: { resourceVersion: metadata.resourceVersion, annotations: { [CORDON_ANNOTATION]: task } },
    spec: { unschedulable },
  });
}
