import { isDeleting } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  EventRecorder,
  Finalizers,
  isControlledBy,
  isOrphaning,
  type Problem,
  type ReconcileContext,
  type Reconciler,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { FINALIZER, whileDeleting } from '../family/finalizer.ts';
import { pauseEvent, phaseOf } from '../family/lifecycle.ts';
import { TaskMetrics } from '../metrics.ts';
import { blueprintOf, taskFor } from './blueprint.ts';
import { GroupObserver, mergeTasks } from './observer.ts';
import { type Observation, type Plan, planGroup } from './plan.ts';
import { succeeded } from './report.ts';
import { TaskKeeper } from './task-keeper.ts';

@injectable()
export class GroupReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(RuntimeTaskGroups)) private readonly groups: Cache<Group>,
    @inject(GroupObserver) private readonly observer: GroupObserver,
    @inject(TaskKeeper) private readonly keeper: TaskKeeper,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(EventRecorder) private readonly events: EventRecorder,
    @inject(TaskMetrics) private readonly metrics: TaskMetrics,
  ) {}

  async reconcile(context: ReconcileContext): Promise<undefined> {
    const group = this.groups.get(context.key);
    let refusal: Problem | undefined;
    if (!group) await this.keeper.freeUntracked(context, () => false);
    else if (isDeleting(group)) refusal = await this.finalize(context, group);
    else if (group.status?.completionTime) refusal = await this.rest(context, group);
    else refusal = await this.advance(context, group);
    if (refusal) throw refusal;
  }

  private async advance(context: ReconcileContext, group: Group): Promise<Problem | undefined> {
    const seen = await this.observer.observe(context, group);
    const unheld = await attempt('add the finalizer', async () => {
      seen.group = await this.finalizers.add(context, RuntimeTaskGroups, group, FINALIZER);
    });
    const { tasks } = seen;
    const plan = planGroup(seen);
    const refusal = unheld ?? (await this.act(context, seen, plan));

    const { status, conditions } = refusal || seen.tasks !== tasks ? planGroup({ ...seen, refusal }) : plan;
    const stored = await this.status.write(context, RuntimeTaskGroups, seen.group, status, conditions);
    if (stored) this.metrics.observe(seen.group, stored);
    const pause = pauseEvent(group, Boolean(status.paused));
    if (stored && status.completionTime)
      this.events.normal(stored, 'Succeeded', succeeded(status, status.executionMode).message);
    else if (stored && pause) this.events.normal(stored, pause.reason, pause.message);
    return refusal;
  }

  /** Makes the planned writes, up to the first that is refused, and adds their results to `seen`. */
  private async act(context: ReconcileContext, seen: Observation, plan: Plan): Promise<Problem | undefined> {
    const { group, tasks } = seen;
    const { blueprint, mode } = plan;
    const refusal = await attempt('update a task', async () => {
      await this.keeper.tend(context, group, tasks, plan);
      if (blueprint && plan.adopt.length > 0)
        seen.tasks = mergeTasks(tasks, await this.keeper.claim(context, group, blueprint, plan.adopt));
      await this.keeper.freeUntracked(
        context,
        (task) =>
          isControlledBy(task, group) ||
          plan.adopt.some(({ metadata }) => metadata.uid === task.metadata.uid),
      );
    });
    if (refusal || !blueprint || !mode || plan.create.length === 0) return refusal;
    if (!(await this.observer.isCurrent(context, seen))) return undefined;

    for (const node of plan.create) {
      const refused = await attempt(`create the task for node ${node}`, async () => {
        const task = await this.keeper.create(context, group, taskFor(group, blueprint, mode, node));
        seen.tasks = mergeTasks(seen.tasks, [task]);
      });
      if (refused) return refused;
    }
    return undefined;
  }

  /** Completion is final. With no finalizer left, a finished group can be deleted without a manager. */
  private async rest(context: ReconcileContext, group: Group): Promise<Problem | undefined> {
    let current: Group | undefined = group;
    const refusal = await attempt('remove a finalizer', async () => {
      await this.keeper.retire(context, group, blueprintOf(group));
      await this.keeper.freeUntracked(context, (task) => isControlledBy(task, group));
      current = await this.finalizers.remove(context, RuntimeTaskGroups, group, FINALIZER);
    });
    const fields = { ...group.status, phase: phaseOf(group) };
    await this.status.write(context, RuntimeTaskGroups, current, fields, [
      succeeded(fields, fields.executionMode),
    ]);
    return refusal;
  }

  private async finalize(context: ReconcileContext, group: Group): Promise<Problem | undefined> {
    const busy = isOrphaning(group) ? [] : await this.observer.busyTasks(context, [group]);
    let current = group as Group | undefined;
    const refusal = await attempt('remove a finalizer', async () => {
      // The group's other tasks are freed once the garbage collector has deleted or orphaned them.
      await this.keeper.freeUntracked(context, (task) => isControlledBy(task, group) && !isDeleting(task));
      if (busy.length === 0)
        current = await this.finalizers.remove(context, RuntimeTaskGroups, group, FINALIZER);
    });
    if (!current?.metadata.finalizers?.length) return refusal;

    await this.status.write(context, RuntimeTaskGroups, current, { ...group.status, phase: phaseOf(group) }, [
      whileDeleting(current, busy, refusal),
    ]);
    return refusal;
  }
}
