import { type KubeObject, type ObjectKey, Pods } from '@tutti/kube';
import type { SuiteCluster } from './cluster.ts';

/** Creates a PodGroup and as many members as it needs. Each runs until `finishMember`, or until it is deleted. */
export async function createPodGroup(
  cluster: SuiteCluster,
  key: Required<ObjectKey>,
  size: number,
): Promise<string[]> {
  await apply(cluster, {
    apiVersion: 'scheduling.x-k8s.io/v1alpha1',
    kind: 'PodGroup',
    metadata: key,
    spec: { minMember: size },
  });
  const members = Array.from({ length: size }, (_, index) => `${key.name}-${index}`);
  for (const member of members) await createMember(cluster, key, member);
  return members;
}

/** `onTerm` is its exit code after SIGTERM. */
export async function createMember(
  cluster: SuiteCluster,
  group: Required<ObjectKey>,
  name: string,
  onTerm = 143,
): Promise<void> {
  const script = `trap 'exit ${onTerm}' TERM; until [ -e /tmp/finish ]; do sleep 0.3; done`;
  await cluster.client.create(Pods, {
    metadata: { namespace: group.namespace, name, labels: { 'scheduling.x-k8s.io/pod-group': group.name } },
    spec: {
      restartPolicy: 'Never',
      containers: [{ name: 'member', image: cluster.target.daskImage, command: ['sh', '-c', script] }],
    },
  });
}

/** Makes a running member exit with 0. */
export async function finishMember(cluster: SuiteCluster, namespace: string, name: string): Promise<void> {
  // The delay lets this command end before its container does.
  const script = '(sleep 1; touch /tmp/finish) >/dev/null 2>&1 &';
  await cluster.kubectl(['exec', '--namespace', namespace, name, '--', 'sh', '-c', script]);
}

export async function apply(cluster: SuiteCluster, object: object): Promise<void> {
  await cluster.kubectl(['apply', '--validate=strict', '--filename=-'], JSON.stringify(object));
}

/** An object of any kind, named as for kubectl. */
export async function read(
  cluster: SuiteCluster,
  kind: string,
  key: ObjectKey,
): Promise<KubeObject & { status?: Record<string, unknown> }> {
  return JSON.parse(
    await cluster.kubectl(['get', ...argumentsFor(kind, key), '--output=json']),
  ) as KubeObject;
}

/** kubectl disregards a condition from an earlier generation. */
export async function waitUntilReady(cluster: SuiteCluster, kind: string, key: ObjectKey): Promise<void> {
  await cluster.kubectl(['wait', ...argumentsFor(kind, key), '--for=condition=Ready', '--timeout=180s']);
}

function argumentsFor(kind: string, { name, namespace }: ObjectKey): string[] {
  return [`${kind}/${name}`, ...(namespace ? ['--namespace', namespace] : [])];
}
