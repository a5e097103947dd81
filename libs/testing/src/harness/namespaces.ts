import { type KubeClient, Namespaces } from '@tutti/kube';
import { eventually, type EventuallyOptions } from '../eventually.ts';

/**
 * Deletes a namespace and waits until it has gone. While pods are left, its controller looks again only after half
 * their longest grace period, or 5 s after the namespace has changed. So this keeps changing it.
 */
export async function deleteNamespace(
  client: KubeClient,
  name: string,
  options?: EventuallyOptions,
): Promise<void> {
  await client.delete(Namespaces, { name });
  await eventually(async () => {
    if (!(await client.find(Namespaces, { name }))) return;
    const annotations = { 'tutti.operator/nudge': String(Math.floor(Date.now() / 2000)) };
    await client.patch(Namespaces, { name }, { metadata: { annotations } });
    throw new Error(`Namespace ${name} is still terminating`);
  }, options);
}
