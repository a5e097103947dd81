// What the tests of preemption and of crashes set up and look for.
import { isDeleting, type Pod, Pods, type PodSpec } from '@tutti/kube';
import { eventually, findCondition, type TestCluster } from '@tutti/testing';
import { type Arena, asking, GPU } from './arena.ts';

const CLASSES = { low: 1, middle: 5, high: 10 };
export type Rank = keyof typeof CLASSES | 'high-but-never';

export async function createPriorityClasses(cluster: TestCluster): Promise<void> {
  const items = [
    ...Object.entries(CLASSES).map(([name, value]) => ({ metadata: { name }, value })),
    { metadata: { name: 'high-but-never' }, value: CLASSES.high, preemptionPolicy: 'Never' },
  ].map((item) => ({ apiVersion: 'scheduling.k8s.io/v1', kind: 'PriorityClass', ...item }));
  await cluster.kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
}

export function gpus(count: number): { capacity: Record<string, string> } {
  return { capacity: { [GPU]: String(count) } };
}

export function ranked(priorityClassName: Rank, count = 1, more: Partial<PodSpec> = {}): Partial<PodSpec> {
  return { ...asking({ [GPU]: String(count) }), priorityClassName, ...more };
}

/** Pods of no group, once they run. */
export async function runPods(
  cluster: TestCluster,
  arena: Arena,
  count: number,
  spec: Partial<PodSpec>,
  labels: Record<string, string> = {},
): Promise<Pod[]> {
  return Promise.all(
    Array.from({ length: count }, async () => {
      const draft = arena.draft(undefined, spec);
      const { metadata } = await cluster.client.create(Pods, {
        ...draft,
        metadata: { ...draft.metadata, labels },
      });
      return eventually(async () => {
        const pod = await cluster.client.get(Pods, metadata);
        expect(findCondition(pod, 'Ready')?.status).toBe('True');
        return pod;
      });
    }),
  );
}

export function namesOf(pods: readonly Pod[]): string[] {
  return pods.map(({ metadata }) => metadata.name).sort();
}

export async function livePods(cluster: TestCluster, { namespace }: Arena): Promise<Pod[]> {
  return (await cluster.client.list(Pods, { namespace })).filter((pod) => !isDeleting(pod));
}

/** The name in each of the managers' deletions of a pod, by the API server's own record. */
export async function deletedByManager(cluster: TestCluster, arena: Arena): Promise<string[]> {
  return (await cluster.audit.writes())
    .filter(
      ({ verb, resource, namespace }) =>
        verb === 'delete' && resource === 'pods' && namespace === arena.namespace,
    )
    .map(({ name = '' }) => name)
    .sort();
}
