import { expect } from '@jest/globals';
import { type Labels, type Resource } from '@tutti/kube';
import { AGENT_NAMESPACE, isolatedEnvironment } from '@tutti/testing';
import { cluster, NEIGHBOUR, type Run, runsOf, type Stored, testAtOnce, titleOf } from './run.ts';
import { manifest, type Manifest, NO_CHILDREN, type SubjectName, subjectsBut } from './subjects.ts';

/** What these tools put on the objects that they manage. kubectl adds its own. */
const LABELS = {
  'app.kubernetes.io/managed-by': 'Helm',
  'argocd.argoproj.io/instance': 'analytics',
  'kustomize.toolkit.fluxcd.io/name': 'analytics',
  'kustomize.toolkit.fluxcd.io/namespace': 'flux-system',
  'helm.toolkit.fluxcd.io/name': 'analytics',
  'kapp.k14s.io/app': '1700000000000000000',
  'kapp.k14s.io/association': 'v1.0123456789abcdef',
};
const ANNOTATIONS = {
  'argocd.argoproj.io/tracking-id': 'analytics:example.com/Owner:analytics/app',
  'argocd.argoproj.io/sync-wave': '1',
  'kustomize.toolkit.fluxcd.io/prune': 'enabled',
  'kapp.k14s.io/identity': 'v1;analytics/example.com/Owner/app;example.com/v1',
  'meta.helm.sh/release-name': 'analytics',
  'meta.helm.sh/release-namespace': 'analytics',
  'helm.sh/resource-policy': 'keep',
};
const BY_KUBECTL = ['applyset.kubernetes.io/part-of', 'kubectl.kubernetes.io/last-applied-configuration'];

const OFFICIAL = ['Deployment', 'Pod', 'PodDisruptionBudget', 'Service', 'DaskWorkerGroup'];

/** The kinds of children that get the owner's label `team`. The other APIs hand down only what the spec lists. */
const INHERITING: Partial<Record<SubjectName, string[]>> = {
  official: OFFICIAL,
  workergroup: ['Pod', 'PodDisruptionBudget'],
  job: [...OFFICIAL, 'DaskCluster'],
  operation: ['RuntimeTaskGroup', 'RuntimeTask'],
  taskgroup: ['RuntimeTask'],
};

/** The spec of an idle object of each kind. kubectl prunes only the kinds that its ApplySet has. */
function neighbourSpec({ kind }: Resource, id: string): object | undefined {
  const labels = { app: 'notebook' };
  const pod = { containers: [{ name: 'main', image: 'notebook:1' }] };
  const selector = { matchLabels: labels };
  const workload = { replicas: 0, selector, template: { metadata: { labels }, spec: pod } };
  const worker = { replicas: 0, spec: pod };
  const commands = [{ pass: {} }];
  return {
    Pod: { ...pod, schedulingGates: [{ name: 'example.com/never' }] },
    Deployment: workload,
    StatefulSet: { ...workload, serviceName: 'notebook' },
    Service: { selector: labels, ports: [{ port: 8888 }] },
    PodDisruptionBudget: { selector, maxUnavailable: 1 },
    NetworkPolicy: { podSelector: selector },
    HorizontalPodAutoscaler: {
      scaleTargetRef: { apiVersion: 'apps/v1', kind: 'Deployment', name: 'notebook' },
      maxReplicas: 1,
    },
    PodGroup: { minMember: 1 },
    DaskWorkerGroup: { cluster: 'none', worker },
    DaskCluster: {
      scheduler: { spec: { ...pod, schedulingGates: [{ name: 'example.com/never' }] }, service: {} },
      worker,
    },
    RuntimeTaskGroup: {
      nodeNames: [`none-${id}`],
      selector,
      template: { metadata: { labels }, spec: { commands } },
    },
    RuntimeTask: { nodeName: `none-${id}`, commands },
  }[kind];
}

function neighbour(kind: Resource, run: Run): Manifest {
  const name = `${NEIGHBOUR}-${run.name}`;
  const roleRef = { apiGroup: kind.group, kind: 'Role', name };
  return run.place({
    ...manifest(kind, name, neighbourSpec(kind, run.name)),
    ...(kind.kind === 'RoleBinding' && { roleRef }),
  });
}

/** Returns the lines that kubectl prints. */
async function applyAndPrune(run: Run, more: Manifest[]): Promise<string[]> {
  const owners = run.manifests.map(({ metadata, ...rest }) => ({
    ...rest,
    metadata: { ...metadata, labels: { ...metadata.labels, ...LABELS }, annotations: ANNOTATIONS },
  }));
  const { sandbox, binaries, state, kubeconfig } = cluster.plane;
  const output = await sandbox.run(
    binaries.kubectl,
    ['apply', '--prune', '--applyset=team', `--namespace=${run.id}`, '--validate=false', '--filename=-'],
    {
      env: { ...isolatedEnvironment(state, kubeconfig), KUBECTL_APPLYSET: 'true' },
      stdin: JSON.stringify({ apiVersion: 'v1', kind: 'List', items: [...owners, ...more] }),
    },
  );
  return output.trim().split('\n');
}

/** Every label and annotation, also in templates. */
function marksIn(value: unknown): [string, string][] {
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([field, part]) =>
    ['labels', 'annotations'].includes(field) ? Object.entries(part as Labels) : marksIn(part),
  );
}

const neighboursOf = (run: Run): Manifest[] => run.subject.children.map((kind) => neighbour(kind, run));

export function bookkeeping(): void {
  const runs = runsOf('gitops', subjectsBut(NO_CHILDREN));

  testAtOnce('children have none, and ordinary labels flow', runs, async (run) => {
    await run.prepare();
    await applyAndPrune(run, neighboursOf(run));
    await run.settle();
    const { labels, annotations } = (await run.read()).metadata;
    const onOwner: Labels = { ...labels, ...annotations };
    const keys = [...Object.keys({ ...LABELS, ...ANNOTATIONS }), ...BY_KUBECTL];
    expect(Object.keys(onOwner)).toEqual(expect.arrayContaining(keys));

    const children = await run.children();
    const inheriting = children.filter(({ metadata }) => metadata.labels?.team === 'data');
    expect(new Set(inheriting.map(({ kind }) => kind))).toEqual(new Set(INHERITING[run.name]));
    // Domino's children name their operator in this label, and agents have it from the chart's pod template.
    const isOwn = (child: Stored, key: string, value: string): boolean =>
      key === 'app.kubernetes.io/managed-by' &&
      (value !== 'Helm' || child.metadata.namespace === AGENT_NAMESPACE);
    const inherited = children.flatMap((child) =>
      marksIn(child)
        .filter(([key, value]) => keys.includes(key) && !isOwn(child, key, value))
        .map(([key]) => `${titleOf(child)}: ${key}`),
    );
    expect(inherited).toEqual([]);
  });

  testAtOnce('a second kubectl apply --prune --applyset prunes nothing', runs, async (run) => {
    const uids = async (): Promise<string[]> => (await run.children()).map(({ metadata }) => metadata.uid);
    const before = await uids();
    const neighbours = neighboursOf(run);
    const lines = await applyAndPrune(run, neighbours);
    expect(lines.filter((line) => line.endsWith(' pruned'))).toEqual([]);
    expect(lines).toHaveLength(run.manifests.length + neighbours.length);
    expect(await uids()).toEqual(before);

    // kubectl does prune each of these kinds.
    const pruned = (await applyAndPrune(run, [])).filter((line) => line.endsWith(' pruned'));
    expect(pruned).toEqual(neighbours.map(() => expect.stringContaining(`/${NEIGHBOUR}`)));
  });
}
