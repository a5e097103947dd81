import {
  type Container,
  type Draft,
  type DraftMeta,
  type Event,
  Events,
  formatTime,
  type KubeClient,
  type KubeObject,
  type Pod,
  Pods,
  type PodSpec,
} from '@tutti/kube';

export interface FoundCondition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  observedGeneration?: number;
  lastTransitionTime?: string;
}

/** The condition of that type in any object's status. */
export function findCondition(object: object | undefined, type: string): FoundCondition | undefined {
  const { status } = (object ?? {}) as { status?: { conditions?: FoundCondition[] } };
  return status?.conditions?.find((condition) => condition.type === type);
}

/** The Events about this very object, oldest first, in whichever namespace they are. */
export async function eventsOf(client: KubeClient, object: KubeObject): Promise<Event[]> {
  const events = await client.list(Events, { fieldSelector: `involvedObject.uid=${object.metadata.uid}` });
  return events.sort((a, b) => a.metadata.creationTimestamp.localeCompare(b.metadata.creationTimestamp));
}

/** A valid pod with one container, `main`. The keys of `spec` and `container` replace the defaults. */
export function buildPod(
  metadata: DraftMeta,
  spec: Partial<PodSpec> = {},
  container: Partial<Container> = {},
): Draft<Pod> {
  return { metadata, spec: { containers: [{ name: 'main', image: 'simulated:1', ...container }], ...spec } };
}

/** Makes a pod that is not Ready seem to have been so for this long. Throws until its node has reported on it. */
export async function backdateUnreadiness(
  client: KubeClient,
  { metadata }: Pod,
  seconds: number,
): Promise<void> {
  const { status } = await client.get(Pods, metadata);
  const index = status?.conditions?.findIndex(({ type }) => type === 'Ready') ?? -1;
  if (index < 0) throw new Error(`Pod ${metadata.name} has no Ready condition yet`);
  const value = formatTime(new Date(Date.now() - seconds * 1000));
  const path = `/status/conditions/${index}/lastTransitionTime`;
  await client.patch(Pods, metadata, [{ op: 'replace', path, value }], 'status');
}
