import { type Node, Nodes } from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  isControlledBy,
  isSameInSubstance,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { type Operation, Operations } from '../api/operation.ts';
import { RuntimeTasks, type Task } from '../api/task.ts';
import { isExecuting, stateOf } from '../family/lifecycle.ts';
import { blueprintOf } from './blueprint.ts';
import { selectNodes } from './node-selection.ts';
import { operationReference } from './parent.ts';
import type { Observation } from './plan.ts';
import { nodeOf } from './slots.ts';
import { orphanedTasks, ORPHANS } from './watches.ts';

/** The later copy of a task replaces the earlier one. */
export function mergeTasks(earlier: readonly Task[], later: readonly Task[]): Task[] {
  return [...new Map(earlier.concat(later).map((task) => [task.metadata.uid, task])).values()];
}

/**
 * Reads from the caches, which lag independently of each other. So whatever cannot be taken back (the choice
 * of nodes and mode, a new task, giving up on a node or task) is checked against the API server first.
 */
@injectable()
export class GroupObserver {
  constructor(
    @inject(cacheOf(RuntimeTasks)) private readonly tasks: Cache<Task>,
    @inject(cacheOf(Operations)) private readonly operations: Cache<Operation>,
    @inject(cacheOf(Nodes)) private readonly nodes: Cache<Node>,
  ) {}

  async observe(context: ReconcileContext, group: Group): Promise<Observation> {
    const progress = group.status?.progress;
    const operation = await this.operationOf(context, group);
    const cached = [...this.tasks.ownedBy(group), ...this.tasks.lookup(orphanedTasks, ORPHANS)];
    const lostNodes = new Set<string>();
    const observation = { group, operation, nodes: [], lostNodes, tasks: cached, now: new Date() };
    if (!progress) return { ...observation, ...(await this.beforeStart(context, group, cached)) };

    const recorded: Task[] = [];
    for (const { node, state, task: name, taskUid, nodeLost } of progress) {
      if (state === 'Succeeded') continue;
      if (!this.nodes.get({ name: node }) && (nodeLost || (await this.isGone(context, node))))
        lostNodes.add(node);
      if (name === undefined || taskUid === undefined) continue;
      let task = this.tasks.get({ name });
      if (task?.metadata.uid !== taskUid && state !== 'Lost')
        task = await context.client.find(RuntimeTasks, { name });
      if (task && !cached.includes(task)) recorded.push(task);
    }
    return { ...observation, tasks: recorded.length > 0 ? mergeTasks(cached, recorded) : cached };
  }

  /** Whether the group and its Operation are still as observed. If not, their watches bring another pass. */
  async isCurrent({ client }: ReconcileContext, { group, operation }: Observation): Promise<boolean> {
    const live = await client.findMetadata(RuntimeTaskGroups, group.metadata);
    if (live?.resourceVersion !== group.metadata.resourceVersion) return false;
    if (!operation) return true;
    // A new message alone brings no pass, so it must not stop this one.
    const parent = await client.find(Operations, operation.metadata);
    return parent !== undefined && isSameInSubstance(operation, parent);
  }

  /** Whether a command of this task may be running. None is on a node that has left. */
  async isBusy(context: ReconcileContext, task: Task): Promise<boolean> {
    return isExecuting(task) && !(await this.isGone(context, nodeOf(task)));
  }

  /** The tasks of these groups for which a deletion has to wait. */
  async busyTasks(context: ReconcileContext, groups: readonly Group[]): Promise<Task[]> {
    const busyAmong = async (tasks: Task[]): Promise<Task[]> => {
      const busy: Task[] = [];
      for (const task of tasks) if (await this.isBusy(context, task)) busy.push(task);
      return busy;
    };
    const unfinished = groups
      .flatMap((group) => this.tasks.ownedBy(group))
      .filter((task) => stateOf(task) !== 'Succeeded');
    const busy = await busyAmong(unfinished);
    if (busy.length > 0 || unfinished.length === 0) return busy;
    // One of them may have started without the cache showing it yet.
    const live = await context.client.list(RuntimeTasks);
    return busyAmong(live.filter((task) => groups.some((group) => isControlledBy(task, group))));
  }

  async isGone({ client }: ReconcileContext, name: string): Promise<boolean> {
    return name === '' || (!this.nodes.get({ name }) && !(await client.findMetadata(Nodes, { name })));
  }

  private async operationOf({ client }: ReconcileContext, group: Group): Promise<Operation | undefined> {
    const reference = operationReference(group);
    if (!reference) return undefined;
    const key = { name: reference.name };
    const cached = this.operations.get(key);
    return cached?.metadata.uid === reference.uid && group.status?.executionMode
      ? cached
      : client.find(Operations, key);
  }

  private async beforeStart(
    { client }: ReconcileContext,
    group: Group,
    cached: Task[],
  ): Promise<Partial<Observation>> {
    const blueprint = blueprintOf(group);
    if (blueprint instanceof Problem || selectNodes(blueprint, this.nodes.list()).length === 0) return {};
    const { nodeSelector, selector } = blueprint;
    const nodes = await client.list(Nodes, { labelSelector: nodeSelector.text, metadataOnly: true });
    const matching = await client.list(RuntimeTasks, { labelSelector: selector.text });
    const others = cached.filter(({ metadata }) => !selector.matches(metadata.labels));
    return { nodes, tasks: mergeTasks(others, matching) };
  }
}
