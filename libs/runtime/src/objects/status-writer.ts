import {
  formatTime,
  isInvalid,
  isNotFound,
  type JsonPatch,
  type KubeObject,
  type Resource,
} from '@tutti/kube';
import { inject, injectable } from 'tsyringe';
import type { ReconcileContext } from '../controller/reconciler.ts';
import type { CommonStatus } from '../kinds/schemas.ts';
import { type ConditionUpdate, findCondition, mergeConditions } from './conditions.ts';
import { EventRecorder } from './event-recorder.ts';
import { Problem } from './problem.ts';
import { isSameJson } from './compare.ts';

type WithStatus = KubeObject & { status?: CommonStatus };

/** The kind's own status fields. */
export type StatusFields<T extends WithStatus> = Omit<NonNullable<T['status']>, keyof CommonStatus>;

@injectable()
export class StatusWriter {
  constructor(@inject(EventRecorder) private readonly events: EventRecorder) {}

  /**
   * Replaces the status, if that changes it, and fills in `observedGeneration` and the conditions' times.
   * Give every field that the CRD defaults, or the status never compares equal. A stale `object` gives a
   * conflict. Returns the object as stored, or undefined if it has gone.
   */
  async write<T extends WithStatus>(
    { client }: Pick<ReconcileContext, 'client'>,
    kind: Resource<T> & { statusSubresource: boolean },
    object: T,
    fields: StatusFields<T>,
    updates: readonly ConditionUpdate[],
  ): Promise<T | undefined> {
    // Without the subresource each status write raises the generation, so none could ever be observed.
    const observedGeneration = kind.statusSubresource ? object.metadata.generation : undefined;
    const previous = object.status?.conditions ?? [];
    const conditions = mergeConditions(previous, updates, observedGeneration, formatTime(new Date()));
    const status = { ...fields, observedGeneration, conditions };
    if (isSameJson(status, object.status)) return object;

    const patch: JsonPatch = [
      { op: 'replace', path: '/metadata/resourceVersion', value: object.metadata.resourceVersion },
      { op: 'add', path: '/status', value: status },
    ];
    let stored: T;
    try {
      stored = await client.patch(
        kind,
        object.metadata,
        patch,
        kind.statusSubresource ? 'status' : undefined,
      );
    } catch (error) {
      if (isNotFound(error)) return undefined;
      // A stored field of the wrong type breaks the CRD's rules on every write. Then only an Event can tell.
      const warning = isInvalid(error) && updates.find(({ warn }) => warn);
      if (!warning) throw error;
      this.events.warning(object, warning.reason, warning.message);
      // Retrying cannot help before the spec is mended.
      if (warning.reason !== 'InvalidSpec') throw error;
      throw new Problem(warning.reason, warning.message, { terminal: true });
    }
    const told = new Set(previous.map(({ reason, message }) => `${reason ?? ''}\n${message ?? ''}`));
    for (const { type, reason, warn } of updates) {
      const message = findCondition(conditions, type)?.message ?? '';
      if (!warn || told.has(`${reason}\n${message}`)) continue;
      told.add(`${reason}\n${message}`);
      this.events.warning(stored, reason, message);
    }
    return stored;
  }
}
