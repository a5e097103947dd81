import { randomUUID } from 'node:crypto';
import { isForAgent } from '@tutti/agent';
import { isDeleting, type Node, Nodes } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  EventRecorder,
  Finalizers,
  hasFinalizer,
  type ReconcileContext,
  type Reconciler,
  type Result,
  StatusWriter,
  valueOf,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { type Operation, Operations } from '../api/operation.ts';
import { RuntimeTasks, type Task } from '../api/task.ts';
import { hasError, isExecuting, pauseEvent } from '../family/lifecycle.ts';
import { operationReference } from '../group/parent.ts';
import { nodeOf } from '../group/slots.ts';
import { ALLOWED_COMMANDS } from '../settings.ts';
import { AgentPods, type Agents, NO_AGENTS } from './agent-pods.ts';
import { groupNameOf, type Lineage } from './clearance.ts';
import { Drainer } from './drain/drainer.ts';
import { LockTable } from './locks.ts';
import { planTask, type TaskObservation } from './plan.ts';

/** From a task's first attempt: its deletion waits for a running command, and undoes its cordon. */
export const TASK_FINALIZER = 'tutti.operator/node-work';

/** Decides when each of a task's commands may start, and records how it ended. */
@injectable()
export class Dispatcher {
  constructor(
    @inject(cacheOf(RuntimeTasks)) private readonly tasks: Cache<Task>,
    @inject(cacheOf(RuntimeTaskGroups)) private readonly groups: Cache<Group>,
    @inject(cacheOf(Operations)) private readonly operations: Cache<Operation>,
    @inject(cacheOf(Nodes)) private readonly nodes: Cache<Node>,
    @inject(valueOf(ALLOWED_COMMANDS)) private readonly allowedCommands: readonly string[],
    @inject(LockTable) private readonly locks: LockTable,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  /** With no drainer, the manager has no rights on nodes. */
  async dispatch(context: ReconcileContext, agents: Agents, drainer?: Drainer): Promise<Result | undefined> {
    this.locks.settle(context.key.name);
    let task = this.tasks.get(context.key);
    if (!task) {
      await agents.dismiss(context);
      return undefined;
    }
    if (task.spec?.recoveryMode && !hasError(task)) {
      const patch = {
        metadata: { resourceVersion: task.metadata.resourceVersion },
        spec: { recoveryMode: null },
      };
      task = await context.client.patch(RuntimeTasks, task.metadata, patch);
    }

    const seen = await this.observe(context, task, agents, drainer);
    let plan = planTask(seen);
    if (plan.issues) {
      // An attempt may be past recall at once, so it does not rest on caches that may lag.
      const refusal = await attempt('add the finalizer', async () => {
        seen.task = await this.finalizers.add(context, RuntimeTasks, seen.task, TASK_FINALIZER);
      });
      if (refusal) return this.status.giveUp(context, RuntimeTasks, task, refusal);
      plan = planTask({ ...seen, ...(await this.liveLineage(context, seen.task)) });
      if (plan.issues) this.locks.claim(task.metadata.name, plan.status.locks ?? []);
    }

    // Before the write, so that a refusal is part of it. A claim that overtakes the write must keep its agent.
    const obstacle =
      plan.wantsAgent && seen.node ? await agents.provide(context, task, seen.node) : undefined;
    const ready = obstacle && !hasError(plan) ? { ...plan.ready, ...obstacle } : plan.ready;
    const stored = await this.status.write(context, RuntimeTasks, seen.task, plan.status, [ready]);
    if (!stored) return { requeueAfterMs: 0 };
    await agents.dismiss(context, plan.wantsAgent ? stored : undefined);

    const pause = stored.status?.completionTime ? undefined : pauseEvent(task, Boolean(plan.status.paused));
    const event = plan.event ?? pause;
    if (event) this.events[plan.event?.warn ? 'warning' : 'normal'](stored, event.reason, event.message);
    await this.release(context, stored, drainer);
    // A claim is settled by the next pass, which must come even if nothing else changes.
    const requeueAfterMs = plan.issues ? 0 : (obstacle?.requeueAfterMs ?? plan.requeueAfterMs);
    return requeueAfterMs === undefined ? undefined : { requeueAfterMs };
  }

  private async observe(
    context: ReconcileContext,
    task: Task,
    agents: Agents,
    drainer?: Drainer,
  ): Promise<TaskObservation> {
    const { attempt: open, completionTime } = task.status ?? {};
    const name = nodeOf(task);
    const node =
      this.nodes.get({ name }) ??
      (name && !completionTime ? await context.client.find(Nodes, { name }) : undefined);
    const group = this.groups.get({ name: groupNameOf(task) ?? '' });
    const operation = group && this.operations.get({ name: operationReference(group)?.name ?? '' });
    const isOurs = open && !isForAgent(open) && node;
    const cached = { task, group, operation };
    const isMissing =
      (groupNameOf(task) !== undefined && !group) || (group && operationReference(group) && !operation);
    return {
      ...(isMissing && !completionTime ? await this.liveLineage(context, task) : cached),
      node,
      nodes: this.nodes,
      agent: completionTime ? {} : await agents.observe(context, task, node),
      allowedCommands: this.allowedCommands,
      lockHold: (locks) => this.locks.holdOn(task, locks),
      standing: isOurs ? await (drainer?.step(context, task, open) ?? NO_RIGHTS) : undefined,
      newId: randomUUID(),
      now: new Date(),
    };
  }

  private async liveLineage({ client }: ReconcileContext, task: Task): Promise<Lineage> {
    const name = groupNameOf(task);
    const group = name === undefined ? undefined : await client.find(RuntimeTaskGroups, { name });
    const reference = group && operationReference(group);
    return { task, group, operation: reference && (await client.find(Operations, { name: reference.name })) };
  }

  /** A task that has succeeded may leave a cordon on purpose, for a later one to undo. */
  private async release(context: ReconcileContext, task: Task, drainer?: Drainer): Promise<void> {
    const isAbandoned = isDeleting(task) && !isExecuting(task) && !task.status?.completionTime;
    if (!hasFinalizer(task, TASK_FINALIZER) || !(isAbandoned || task.status?.completionTime)) return;
    if (isAbandoned) await drainer?.undoCordons(context, task);
    await this.finalizers.remove(context, RuntimeTasks, task, TASK_FINALIZER);
  }
}

const NO_RIGHTS = {
  result: 'Interrupted',
  message: 'The agent was switched off while the command ran',
} as const;

@injectable()
export class AgentlessTaskReconciler implements Reconciler {
  constructor(@inject(Dispatcher) private readonly dispatcher: Dispatcher) {}

  reconcile(context: ReconcileContext): Promise<Result | undefined> {
    return this.dispatcher.dispatch(context, NO_AGENTS);
  }
}

@injectable()
export class TaskReconciler implements Reconciler {
  constructor(
    @inject(Dispatcher) private readonly dispatcher: Dispatcher,
    @inject(AgentPods) private readonly agents: AgentPods,
    @inject(Drainer) private readonly drainer: Drainer,
  ) {}

  reconcile(context: ReconcileContext): Promise<Result | undefined> {
    return this.dispatcher.dispatch(context, this.agents, this.drainer);
  }
}
