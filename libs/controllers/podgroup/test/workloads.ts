// The controllers that make a gang's pods, in an arena.
import { Deployments, type Job, Jobs, type Pod, type PodSpec, StatefulSets } from '@tutti/kube';
import { isPodLive } from '@tutti/runtime';
import { eventually, type TestCluster } from '@tutti/testing';
import { Arena, GPU, ONE_GPU } from './arena.ts';

function templateOf(arena: Arena, group: string, pod: Partial<PodSpec>, restartPolicy: string) {
  const { metadata, spec } = arena.draft(group, pod);
  return { metadata: { labels: metadata.labels }, spec: { ...spec, restartPolicy } };
}

export function addJob(
  cluster: TestCluster,
  arena: Arena,
  group: string,
  { name = group, pod = ONE_GPU, ...spec }: Partial<Job['spec']> & { name?: string; pod?: Partial<PodSpec> },
): Promise<Job> {
  return cluster.client.create(Jobs, {
    metadata: { namespace: arena.namespace, name },
    spec: { completions: spec.parallelism, ...spec, template: templateOf(arena, group, pod, 'Never') },
  });
}

export async function addReplicas(
  cluster: TestCluster,
  arena: Arena,
  group: string,
  kind: 'Deployment' | 'StatefulSet',
  replicas: number,
): Promise<void> {
  const template = templateOf(arena, group, ONE_GPU, 'Always');
  const metadata = { namespace: arena.namespace, name: group };
  const spec = { replicas, selector: { matchLabels: template.metadata.labels }, template };
  if (kind === 'Deployment') await cluster.client.create(Deployments, { metadata, spec });
  else
    await cluster.client.create(StatefulSets, {
      metadata,
      spec: { ...spec, serviceName: group, podManagementPolicy: 'Parallel' },
    });
}

/** Waits until exactly this many of the group's pods are alive, and all of them run. */
export function running(arena: Arena, group: string, count: number): Promise<Pod[]> {
  return eventually(async () => {
    const live = (await arena.pods(group)).filter(isPodLive);
    expect(live.map(({ status }) => status?.phase)).toEqual(Array(count).fill('Running'));
    return live;
  });
}

/** Has the API server refuse every binding to a node whose name ends with "-refuses", which no plan can foresee. */
export async function refuseBindings(cluster: TestCluster): Promise<void> {
  const head = { apiVersion: 'admissionregistration.k8s.io/v1', metadata: { name: 'refuse-bindings' } };
  const rule = { apiGroups: [''], apiVersions: ['v1'], operations: ['CREATE'], resources: ['pods/binding'] };
  const items = [
    {
      ...head,
      kind: 'ValidatingAdmissionPolicy',
      spec: {
        matchConstraints: { resourceRules: [rule] },
        validations: [{ expression: "!object.target.name.endsWith('-refuses')" }],
      },
    },
    {
      ...head,
      kind: 'ValidatingAdmissionPolicyBinding',
      spec: { policyName: head.metadata.name, validationActions: ['Deny'] },
    },
  ];
  await cluster.kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  const probe = {
    apiVersion: 'v1',
    kind: 'Binding',
    metadata: { name: 'probe' },
    target: { name: 'x-refuses' },
  };
  await eventually(() =>
    expect(
      cluster.client.request({
        method: 'POST',
        path: '/api/v1/namespaces/default/pods/probe/binding',
        body: probe,
      }),
    ).rejects.toThrow('refuse-bindings'),
  );
}

/** Two nodes with this many GPUs each. The second takes no pod; its name is returned. */
export async function withRefusingNode(cluster: TestCluster, gpus: number): Promise<[Arena, string]> {
  const arena = await Arena.withGpus(cluster, gpus);
  const name = `${arena.namespace}-refuses`;
  await cluster.nodes.add({ name, capacity: { [GPU]: String(gpus) }, labels: { arena: arena.namespace } });
  return [arena, name];
}
