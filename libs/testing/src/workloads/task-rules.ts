import {
  isDeleting,
  type KubeClient,
  type KubeObject,
  type OwnerReference,
  type Resource,
} from '@tutti/kube';

const API_GROUP = 'operator.kubeadm.x-k8s.io';

export interface TaskStatus {
  phase?: string;
  paused?: boolean;
  startTime?: string;
  completionTime?: string;
  errorReason?: string;
  errorMessage?: string;
  currentCommand?: number;
  commandProgress?: string;
  observedGeneration?: number;
  conditions?: object[];
}

export interface SimulatedTask extends KubeObject {
  spec: {
    nodeName?: string;
    commands: Record<string, { seconds?: number }>[];
    recoveryMode?: string;
    executionMode?: string;
  };
  status?: TaskStatus;
}

interface Group extends KubeObject {
  status?: TaskStatus & { executionMode?: string; operation?: string; progress?: { taskUid?: string }[] };
}

function kind<T extends KubeObject>(name: string): Resource<T> {
  return {
    group: API_GROUP,
    version: 'v1alpha1',
    kind: name,
    plural: `${name.toLowerCase()}s`,
    namespaced: false,
  };
}

export const Tasks = kind<SimulatedTask>('RuntimeTask');
export const Groups = kind<Group>('RuntimeTaskGroup');
export const Operations = kind<KubeObject & { spec?: { paused?: boolean } }>('Operation');

/** The mode in which a task may start a command now; undefined if it may not. */
export async function clearanceOf(client: KubeClient, task: SimulatedTask): Promise<string | undefined> {
  const fallback = await inheritedMode(client, task);
  const mode = fallback && (task.spec.executionMode ?? fallback);
  // Nothing approves a step, so a Controlled task waits.
  return !isDeleting(task) && (mode === 'Auto' || mode === 'DryRun') ? mode : undefined;
}

async function inheritedMode(client: KubeClient, task: SimulatedTask): Promise<string | undefined> {
  const reference = ownerOf(task, Groups);
  if (!reference) {
    const hadParent = hasOperationLabel(task) || task.metadata.annotations?.['tutti.operator/task-group'];
    return hadParent ? undefined : 'Auto';
  }
  const group = await findOwner(client, Groups, reference);
  const { paused, completionTime, errorReason, progress, executionMode, operation } = group?.status ?? {};
  if (!group || paused || completionTime || errorReason === 'InvalidState') return undefined;
  if (!progress?.some(({ taskUid }) => taskUid === task.metadata.uid)) return undefined;

  const above = ownerOf(group, Operations);
  if (!above) return operation || hasOperationLabel(group) ? undefined : executionMode;
  const parent = await findOwner(client, Operations, above);
  return parent && !parent.spec?.paused ? executionMode : undefined;
}

function ownerOf({ metadata }: KubeObject, owner: Resource): OwnerReference | undefined {
  return metadata.ownerReferences?.find((reference) => reference.controller && reference.kind === owner.kind);
}

async function findOwner<T extends KubeObject>(
  client: KubeClient,
  resource: Resource<T>,
  { name, uid }: OwnerReference,
): Promise<T | undefined> {
  const owner = await client.find(resource, { name });
  return owner?.metadata.uid === uid && !isDeleting(owner) ? owner : undefined;
}

function hasOperationLabel({ metadata }: KubeObject): boolean {
  return metadata.labels?.[`${API_GROUP}/operation`] !== undefined;
}

/** A status with the fields that follow from the others filled in. */
export function completeStatus(task: SimulatedTask, status: TaskStatus): TaskStatus {
  const phase = phaseOf(task, status);
  const ready = {
    type: 'Ready',
    status: status.completionTime ? 'True' : 'False',
    reason: phase,
    message: 'This task is simulated and runs no commands',
  };
  return {
    ...status,
    phase,
    commandProgress: `${status.currentCommand ?? 1}/${task.spec.commands.length}`,
    observedGeneration: task.metadata.generation,
    conditions: [ready],
  };
}

function phaseOf(task: SimulatedTask, status: TaskStatus): string {
  if (isDeleting(task)) return 'Deleted';
  if (status.errorReason) return 'Failed';
  if (status.completionTime) return 'Succeeded';
  return status.paused ? 'Paused' : 'Running';
}
