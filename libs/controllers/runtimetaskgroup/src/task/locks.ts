import { type Node, Nodes } from '@tutti/kube';
import { type Cache, cacheOf, type Index } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { changesNode, type Command } from '../api/commands.ts';
import type { ExecutionMode } from '../api/common.ts';
import { RuntimeTasks, type Task } from '../api/task.ts';
import { isControlPlane, nodeOf } from '../nodes.ts';
import type { Wait } from './preconditions.ts';

/** Two control-plane nodes restarting at once can cost etcd its quorum, and may each skip the add-ons. */
const CONTROL_PLANE = 'control-plane';
const RESERVATION_RECHECK_MS = 500;

/** `others` finds the nodes that commands name. */
export function locksFor(
  node: Node,
  commands: readonly Command[],
  mode: ExecutionMode,
  others: Pick<Cache<Node>, 'get'>,
): string[] {
  const isReal = mode !== 'DryRun' && changesNode(commands);
  const named = isReal
    ? commands.flatMap((each) => (each.kubectlDrain ?? each.kubectlUncordon)?.nodes ?? [])
    : [];
  const locks = [...new Set([node.metadata.name, ...named])].map((name) => `node/${name}`);
  const touched = [node, ...named.flatMap((name) => others.get({ name }) ?? [])];
  return isReal && touched.some(isControlPlane) ? [...locks, CONTROL_PLANE] : locks;
}

/**
 * Two tasks name one lock when the node of the first has left and come back. The one that took it meanwhile
 * goes on, once no command of the other is under way.
 */
export function yieldsTo(task: Task, holder: Task, lock: string): boolean {
  if (!task.status?.locks?.includes(lock) || holder.status?.attempt) return true;
  const rank = ({ status, metadata }: Task): string => `${status?.startTime ?? ''} ${metadata.name}`;
  return rank(task) < rank(holder);
}

const byLock: Index<Task> = ({ status }) => status?.locks ?? [];

/** A lock is held by the task whose status names it. All of a task's are taken at once, so there is no deadlock. */
@injectable()
export class LockTable {
  /** By task name: the locks that are being written, which the cache may not show yet. Only the leader writes. */
  private readonly reservations = new Map<string, readonly string[]>();

  constructor(
    @inject(cacheOf(RuntimeTasks)) private readonly tasks: Cache<Task>,
    @inject(cacheOf(Nodes)) private readonly nodes: Cache<Node>,
  ) {}

  waitFor(task: Task, names: readonly string[]): Wait | undefined {
    const own = task.metadata.name;
    const heldBy = (holder: string, lock: string): Wait => ({
      reason: 'WaitingForNode',
      message: `Task ${holder} has ${lock === CONTROL_PLANE ? 'the control plane' : lock.replace('/', ' ')} until it has ended or is deleted`,
    });
    for (const lock of names) {
      // A node that has left holds up no other.
      const [holder] = this.tasks
        .lookup(byLock, lock)
        .filter((other) => other.metadata.name !== own && this.nodes.get({ name: nodeOf(other) }))
        .filter((other) => yieldsTo(task, other, lock))
        .map(({ metadata }) => metadata.name)
        .sort();
      if (holder !== undefined) return heldBy(holder, lock);
      for (const [other, reserved] of this.reservations) {
        if (other !== own && reserved.includes(lock))
          return { ...heldBy(other, lock), requeueAfterMs: RESERVATION_RECHECK_MS };
      }
    }
    return undefined;
  }

  /** Call it in the same tick as `waitFor`, and before the write. */
  reserve(task: string, names: readonly string[]): void {
    this.reservations.set(task, names);
  }

  /** Call it when the task's next reconcile begins, by when the cache shows what became of the write. */
  unreserve(task: string): void {
    this.reservations.delete(task);
  }
}
