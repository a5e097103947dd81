import {
  type Container,
  type Draft,
  type DraftMeta,
  type Event,
  Events,
  type KubeClient,
  type KubeObject,
  type Pod,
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
