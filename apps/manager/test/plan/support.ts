import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { bundlePath, eventually, findCondition, repositoryPath, type TestCluster } from '@tutti/testing';
import { helmIn, prepareClone } from '../chart/helm.ts';

export const READER = 'system:serviceaccount:default:reader';

const CHILD_KINDS =
  'pods,deployments,statefulsets,services,configmaps,serviceaccounts,networkpolicies,poddisruptionbudgets,horizontalpodautoscalers,roles,rolebindings,jobs';

export function documentedRole(): string {
  const page = readFileSync(repositoryPath('docs/migrate.md'), 'utf8');
  return /^```yaml\n(apiVersion: rbac.*?)^```/ms.exec(page)![1];
}

/** A kubeconfig for a user with the rights that the migration page asks for, and no others. */
export async function readerIn(cluster: TestCluster): Promise<string> {
  await cluster.kubectl(['apply', '-f', '-'], documentedRole());
  await cluster.kubectl(['create', 'serviceaccount', 'reader', '-n=default']);
  await cluster.kubectl([
    'create',
    'clusterrolebinding',
    'reader',
    '--clusterrole=tutti-plan',
    `--user=${READER}`,
  ]);
  await eventually(() => cluster.kubectl(['auth', 'can-i', 'list', 'nodes', `--as=${READER}`]));
  return cluster.serviceAccountKubeconfig({ namespace: 'default', name: 'reader' });
}

export async function runPlan(cluster: TestCluster, kubeconfig: string, ...args: string[]) {
  const child = cluster.plane.sandbox.spawn(process.execPath, [bundlePath(), 'plan', ...args], {
    env: { KUBECONFIG: kubeconfig },
  });
  let [stdout, stderr] = ['', ''];
  child.process.stdout!.on('data', (text) => (stdout += text));
  child.process.stderr!.on('data', (text) => (stderr += text));
  const { code } = await child.exited;
  return { code, stdout, stderr };
}

/** Also asserts that the API server saw nothing but reads. */
export async function planAsReader(cluster: TestCluster, kubeconfig: string, ...args: string[]) {
  const since = await cluster.audit.mark();
  const { code, stdout, stderr } = await runPlan(cluster, kubeconfig, '-o=json', ...args);
  expect(stderr).toBe('');
  const requests = await cluster.audit.requests({ since, user: READER });
  expect([...new Set(requests.map(({ verb }) => verb))].sort()).toEqual(['get', 'list']);
  const plan = JSON.parse(stdout);
  const of = (kind: string, name: string) =>
    plan.objects.find((object) => object.kind === kind && object.name === name);
  const verdicts = Object.fromEntries(
    plan.objects.map(({ kind, name, verdict }) => [`${kind} ${name}`, verdict]),
  );
  return { ...plan, code, stdout, of, verdicts };
}

/** Runs the printed commands as an administrator. The release gets no replica: a test starts the manager itself. */
export async function followSteps(cluster: TestCluster, steps, values = {}): Promise<void> {
  const { sandbox, binaries } = cluster.plane;
  if (!existsSync(join(sandbox.folder, 'deploy'))) prepareClone(sandbox, { replicas: 0, ...values });
  await helmIn(sandbox, binaries.helm, cluster.kubeconfig).shell(
    steps
      .flatMap(({ commands }) => commands)
      .join('\n')
      .replaceAll(/--kubeconfig=\S+/g, `--kubeconfig=${cluster.kubeconfig}`),
  );
}

/** With the flags that the chart would give it. */
export function startManager(cluster: TestCluster) {
  return cluster.startManager({
    args: ['--manager-labels=app.kubernetes.io/name=tutti,app.kubernetes.io/instance=tutti'],
  });
}

export async function snapshot(cluster: TestCluster, namespace: string, kinds: string[]) {
  const { items } = JSON.parse(
    await cluster.kubectl(['get', [CHILD_KINDS, ...kinds].join(), `-n=${namespace}`, '-o=json']),
  );
  return items;
}

/** Each value of an object by its path, less the status and what the plan calls bookkeeping. */
function leavesOf({ metadata: { labels, annotations, ownerReferences }, ...body }): Map<string, string> {
  const visit = (value, path): [string, string][] => {
    const parts = Array.isArray(value)
      ? value.map((item, index) => [`${path}[${item.mountPath ?? item.name ?? index}]`, item])
      : Object.entries(typeof value === 'object' ? (value ?? {}) : {}).map(([name, part]) => [
          `${path}.${name}`,
          part,
        ]);
    if (parts.length > 0) return parts.flatMap(([inner, part]) => visit(part, inner));
    return value === undefined ? [] : [[path.slice(1), JSON.stringify(value)]];
  };
  const leaves = visit(
    { metadata: { labels, annotations, ownerReferences }, ...body, status: undefined },
    '',
  );
  const byKubernetes = /^metadata\.annotations\.deployment\.kubernetes\.io\/revision|^spec\.nodeName/;
  return new Map(
    leaves.filter(([path]) => !/^metadata\.\w+\.tutti\.operator\//.test(path) && !byKubernetes.test(path)),
  );
}

/**
 * Asserts that the difference between two snapshots is the plan: the same pods gone, the same objects made and
 * deleted, the same fields changed, and the same objects invalid. `before` must show Tutti's CRDs' defaults.
 */
export function expectAsPlanned(objects, before, after): void {
  const idOf = ({ kind, name, metadata }) => `${kind} ${name ?? metadata?.name}`;
  const later = new Map(after.map((object) => [object.metadata.uid, object]));
  const earlier = new Set(before.map(({ metadata }) => metadata.uid));
  const gone = before.filter(({ metadata }) => !later.has(metadata.uid));
  const made = after.filter(({ metadata }) => !earlier.has(metadata.uid));
  const isPod = ({ kind }) => kind === 'Pod';
  const changes = objects.flatMap(({ changes }) => changes);
  const planned = (action) =>
    changes
      .filter((change) => change.action === action && !isPod(change))
      .map(idOf)
      .sort();

  const restarted = objects.flatMap(({ restarts }) => restarts.flatMap(({ pods }) => pods));
  expect(
    gone
      .filter(isPod)
      .map(({ metadata }) => metadata.name)
      .sort(),
  ).toEqual(restarted.sort());
  expect(
    made
      .filter((object) => !isPod(object))
      .map(idOf)
      .sort(),
  ).toEqual(planned('create'));
  expect(
    gone
      .filter((object) => !isPod(object))
      .map(idOf)
      .sort(),
  ).toEqual(planned('delete'));
  const isTuttis = ({ metadata }) => !/^(apps|batch)\//.test(metadata.ownerReferences[0].apiVersion);
  expect(made.filter(isPod).filter(isTuttis)).toHaveLength(
    changes.reduce((sum, { count = 0 }) => sum + count, 0),
  );

  const surprises = before.flatMap((object) => {
    if (!later.has(object.metadata.uid)) return [];
    const [old, next] = [leavesOf(object), leavesOf(later.get(object.metadata.uid))];
    const changed = [...new Set([...old.keys(), ...next.keys()])].filter(
      (path) => old.get(path) !== next.get(path),
    );
    const fields = changes
      .filter((change) => idOf(change) === idOf(object))
      .flatMap(({ fields = [] }) => fields);
    const covers = (field, path) => `${path}.`.startsWith(`${field}.`) || path.startsWith(`${field}[`);
    return [
      ...changed
        .filter((path) => !fields.some((field) => covers(field, path) || covers(path, field)))
        .map((path) => `not predicted: ${idOf(object)} ${path}`),
      ...fields
        .filter((field) => !changed.some((path) => covers(field, path)))
        .map((field) => `did not happen: ${idOf(object)} ${field}`),
    ];
  });
  expect(surprises).toEqual([]);

  for (const plan of objects) {
    const stored = after.find(
      (object) => idOf(object) === idOf(plan) && object.apiVersion === plan.apiVersion,
    );
    if (!stored) continue;
    const { status, reason } = findCondition(stored, 'Ready') ?? {};
    const expected = plan.cause ? { status: 'False', reason: plan.cause.reason } : { status: 'True', reason };
    expect({ object: idOf(plan), status, reason }).toEqual({ object: idOf(plan), ...expected });
  }
}
