import { isDeepStrictEqual } from 'node:util';
import { type Draft, isDeleting } from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  EventRecorder,
  Finalizers,
  hasFinalizer,
  isControlledBy,
  Ownership,
  patchMetadata,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { ExecutionMode } from '../api/common.ts';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { RuntimeTasks, type Task } from '../api/task.ts';
import { createOnce, whyUnusable } from '../family/create-once.ts';
import { FINALIZER, needsFinalizer } from '../family/finalizer.ts';
import { declaredMode, GROUP_ANNOTATION, INHERITED_MODE_ANNOTATION } from '../family/mode.ts';
import type { Blueprint } from './blueprint.ts';
import { GroupObserver } from './observer.ts';
import type { Plan } from './plan.ts';
import { nodeOf } from './slots.ts';
import { heldTasksByKeeper } from './watches.ts';

/** Every write to a task. None touches its status, which is the dispatcher's. */
@injectable()
export class TaskKeeper {
  constructor(
    @inject(cacheOf(RuntimeTasks)) private readonly tasks: Cache<Task>,
    @inject(GroupObserver) private readonly observer: GroupObserver,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async create(context: ReconcileContext, group: Group, draft: Draft<Task>): Promise<Task> {
    const { name } = draft.metadata;
    const node = draft.spec?.nodeName ?? '';
    const { child, isNew } = await createOnce(context, RuntimeTasks, this.tasks, draft);
    if (isNew) this.events.normal(group, 'TaskCreated', `Created task ${name} for node ${node}`);
    if (isControlledBy(child, group) && nodeOf(child) === node) return child;
    throw new Problem(
      'NameConflict',
      `Cannot create the task for node ${node}: a task named ${name} exists and ${whyUnusable(child)}`,
    );
  }

  /** Adopts those of the candidates that match and releases the others. Returns the adopted ones. */
  async claim(
    context: ReconcileContext,
    group: Group,
    blueprint: Blueprint,
    candidates: Task[],
  ): Promise<Task[]> {
    const { adopted, released } = await this.ownership.claim(context, {
      parentKind: RuntimeTaskGroups,
      parent: group,
      childKind: RuntimeTasks,
      candidates,
      matches: ({ metadata }) => blueprint.selector.matches(metadata.labels),
      finalizers: [FINALIZER],
    });
    for (const { metadata } of adopted)
      this.events.normal(group, 'TaskAdopted', `Adopted task ${metadata.name}`);
    for (const { metadata } of released)
      this.events.normal(group, 'TaskReleased', `Released task ${metadata.name}, which no longer matches`);
    return adopted;
  }

  /**
   * Brings the metadata of a running group's tasks up to date. A task is let go only when the stored status
   * already says all that there is to say about it; until then, the status write brings another pass.
   */
  async tend(context: ReconcileContext, group: Group, tasks: readonly Task[], plan: Plan): Promise<void> {
    // A plan keeps the order of the stored records.
    const stored = group.status?.progress ?? [];
    const unsaved = new Set(
      plan.status.progress
        ?.filter((record, index) => record !== stored[index] && !isDeepStrictEqual(record, stored[index]))
        .map(({ node }) => node),
    );
    for (const task of tasks) {
      if (!isControlledBy(task, group) || unsaved.has(nodeOf(task))) continue;
      if (plan.blueprint?.selector.matches(task.metadata.labels) === false)
        await this.claim(context, group, plan.blueprint, [task]);
      else if (plan.withdraw.includes(task)) await context.client.delete(RuntimeTasks, task.metadata);
      else await this.mark(context, group, task, plan.mode);
    }
  }

  /** The same for a group that has completed, which adopts nothing and holds on to nothing. */
  async retire(context: ReconcileContext, group: Group, blueprint: Blueprint | Problem): Promise<void> {
    for (const task of this.tasks.ownedBy(group)) {
      if (blueprint instanceof Problem || blueprint.selector.matches(task.metadata.labels))
        await this.mark(context, group, task, group.status?.executionMode);
      else await this.claim(context, group, blueprint, [task]);
    }
  }

  /** Frees the tasks under this key that no group tracks: theirs is going or gone, or has orphaned them. */
  async freeUntracked(context: ReconcileContext, isTracked: (task: Task) => boolean): Promise<void> {
    for (const task of this.tasks.lookup(heldTasksByKeeper, context.key.name)) {
      if (isTracked(task)) continue;
      if (!needsFinalizer(task, { tracked: false, busy: await this.observer.isBusy(context, task) }))
        await this.finalizers.remove(context, RuntimeTasks, task, FINALIZER);
    }
  }

  /** Writes on a task what must outlast its owner reference, and sets or removes the finalizer. */
  private async mark(
    context: ReconcileContext,
    group: Group,
    task: Task,
    mode?: ExecutionMode,
  ): Promise<void> {
    const tracked = !group.status?.completionTime;
    const busy = (isDeleting(task) || !tracked) && (await this.observer.isBusy(context, task));
    const held = hasFinalizer(task, FINALIZER);
    const hold = needsFinalizer(task, { tracked, busy }) && (held || !isDeleting(task));
    const annotations = {
      ...(task.metadata.annotations?.[GROUP_ANNOTATION] !== group.metadata.name && {
        [GROUP_ANNOTATION]: group.metadata.name,
      }),
      ...(mode && declaredMode(task) === undefined && { [INHERITED_MODE_ANNOTATION]: mode }),
    };
    if (hold === held && (Object.keys(annotations).length === 0 || !mode)) return;
    const others = task.metadata.finalizers?.filter((finalizer) => finalizer !== FINALIZER) ?? [];
    await patchMetadata(context, RuntimeTasks, task, {
      annotations,
      finalizers: hold ? [...others, FINALIZER] : others,
    });
  }
}
