import type { KubeObject, ObjectMeta } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import type { Group } from '../src/api/group.ts';
import type { Operation } from '../src/api/operation.ts';
import type { Task } from '../src/api/task.ts';
import { type GroupObservation, stepGroup } from '../src/group/step.ts';

export const TIME = '2024-01-01T00:00:00Z';
export const RUNNING = { startTime: TIME, currentCommand: 1 };
export const DONE = { ...RUNNING, completionTime: TIME };
export const FAILED = { ...RUNNING, errorReason: 'ExecutionError', errorMessage: 'disk full' };
export const DELETING = { deletionTimestamp: TIME };
export const ORPHAN = { ownerReferences: [] };

export function object(kind: string, name: string, metadata: Partial<ObjectMeta> = {}): KubeObject {
  return {
    apiVersion: 'operator.kubeadm.x-k8s.io/v1alpha1',
    kind,
    metadata: { name, uid: `uid-${name}`, resourceVersion: '1', creationTimestamp: TIME, ...metadata },
  };
}

export function group(spec: object = {}, status?: Group['status'], metadata?: Partial<ObjectMeta>): Group {
  const labels = { app: 'a' };
  const template = { metadata: { labels }, spec: { commands: [{ pass: {} }] } };
  return {
    ...object('RuntimeTaskGroup', 'g', metadata),
    spec: { selector: { matchLabels: labels }, template, ...spec },
    status,
  };
}

/** A task of `group()`, without a mode unless `spec` gives one. */
export function task(
  nodeName: string,
  status?: Task['status'],
  metadata?: Partial<ObjectMeta>,
  spec?: object,
): Task {
  const defaults = { labels: { app: 'a' }, ownerReferences: [controllerReference(group())] };
  return {
    ...object('RuntimeTask', metadata?.name ?? `g-${nodeName}`, { ...defaults, ...metadata }),
    spec: { nodeName, commands: [{ pass: {} }], ...spec },
    status,
  };
}

export function operation(
  spec: object = {},
  status?: Operation['status'],
  metadata?: Partial<ObjectMeta>,
): Operation {
  return { ...object('Operation', 'op', metadata), spec, status };
}

export const UNDER_OPERATION = { ownerReferences: [controllerReference(operation())] };

export const nodes = (...names: string[]): KubeObject[] => names.map((name) => object('Node', name));

interface Observation extends Omit<GroupObservation, 'parent' | 'children'> {
  group: Group;
  tasks: Task[];
}

/** A group's decision, with the nodes in place of the tasks to create. */
type Plan = Omit<ReturnType<typeof stepGroup>, 'create'> & { create: unknown[] };

export function plan({ group: parent = group(), tasks: children = [], ...more }: Partial<Observation>): Plan {
  const defaults = { nodes: nodes('n1', 'n2', 'n3'), lostNodes: new Set<string>(), now: new Date(TIME) };
  const { create = [], ...decision } = stepGroup({ parent, children, ...defaults, ...more });
  return { ...decision, create: create.map(({ wanted }) => wanted.spec?.nodeName) };
}

/** Plans once for each set of changes, storing the status in between, and then until an intent would be due. */
export function settle(first: Partial<Observation>, ...later: Partial<Observation>[]): Plan {
  let observation = { group: group(), ...first };
  let result = plan(observation);
  for (const changes of [...later, {}, {}]) {
    if (result.status.completionTime) break;
    observation = { ...observation, ...changes };
    observation.group = { ...observation.group, status: result.status };
    result = plan(observation);
  }
  return result;
}

export const reasonOf = ({ conditions }: Plan): string | undefined => conditions[0]?.reason;
