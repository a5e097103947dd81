import { isDeepStrictEqual } from 'node:util';
import { type Draft, isDeleting } from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  confirmLive,
  EventRecorder,
  Finalizers,
  isControlledBy,
  Ownership,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { type Operation, Operations } from '../api/operation.ts';
import { createOnce, whyUnusable } from '../family/create-once.ts';
import { STEP_FINALIZER } from './blueprint.ts';
import type { Decision } from './plan.ts';
import { isSelected, type Roster } from './slots.ts';
import { isOver } from './steps.ts';
import { heldGroupsByKeeper } from './watches.ts';

/** Every write to a group. None touches its spec or status. */
@injectable()
export class GroupKeeper {
  constructor(
    @inject(cacheOf(RuntimeTaskGroups)) private readonly groups: Cache<Group>,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async create(context: ReconcileContext, operation: Operation, draft: Draft<Group>): Promise<Group> {
    await confirmLive(context.client, Operations, operation.metadata);
    const { name } = draft.metadata;
    const { child, isNew } = await createOnce(context, RuntimeTaskGroups, this.groups, draft);
    if (isNew) this.events.normal(operation, 'GroupCreated', `Created group ${name}`);
    if (isControlledBy(child, operation)) return child;
    throw new Problem(
      'NameConflict',
      `Cannot create group ${name}: one of that name exists and ${whyUnusable(child)}`,
    );
  }

  /**
   * Adopts, releases, and sets or removes the finalizer. A group is let go only when the stored status already
   * says all that there is to say about it; until then, the status write brings another pass.
   */
  async tend(context: ReconcileContext, roster: Roster, { adopt, status }: Decision): Promise<void> {
    const { operation, charter, groups } = roster;
    const strays: Group[] = [];
    for (const group of groups.filter((each) => isControlledBy(each, operation))) {
      const [stored, step] = [charter.plan, status.plan].map((plan) =>
        plan?.find((each) => each.group === group.metadata.name),
      );
      if (!isDeepStrictEqual(stored, step && JSON.parse(JSON.stringify(step)))) continue;
      // With no plan to disturb, a group may borrow an Operation's mode and pause.
      if (!isSelected(charter, group) && charter.plan.length > 0) strays.push(group);
      else if (step?.groupUid === group.metadata.uid && !isOver(step) && !isDeleting(group))
        await this.finalizers.add(context, RuntimeTaskGroups, group, STEP_FINALIZER);
      else await this.free(context, group);
    }
    const { adopted, released } = await this.ownership.claim(context, {
      parentKind: Operations,
      parent: operation,
      childKind: RuntimeTaskGroups,
      candidates: [...strays, ...adopt],
      matches: (group) => isSelected(charter, group),
      finalizers: [STEP_FINALIZER],
    });
    for (const { metadata } of adopted)
      this.events.normal(operation, 'GroupAdopted', `Adopted group ${metadata.name}`);
    for (const { metadata } of released)
      this.events.normal(
        operation,
        'GroupReleased',
        `Released group ${metadata.name}, which no longer matches`,
      );
  }

  /** Frees the groups under this key that `tracker` does not own: theirs has ended, or has orphaned them. */
  async freeUntracked(context: ReconcileContext, tracker?: Operation): Promise<void> {
    for (const group of this.groups.lookup(heldGroupsByKeeper, context.key.name))
      if (!tracker || !isControlledBy(group, tracker)) await this.free(context, group);
  }

  private async free(context: ReconcileContext, group: Group): Promise<void> {
    await this.finalizers.remove(context, RuntimeTaskGroups, group, STEP_FINALIZER);
  }
}
