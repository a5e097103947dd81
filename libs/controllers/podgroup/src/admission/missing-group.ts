import type { Pod } from '@tutti/kube';
import { EventRecorder, isPodLive, ObjectMemory } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { PodGroupApi } from '../apis.ts';
import { isGated } from './gate.ts';

/** A group is often made just after its first pods. */
const GROUP_MS = 3_000;
const REMIND_MS = 30 * 60_000;

@injectable()
export class MissingGroupWarner {
  private readonly reminders = new ObjectMemory(2 * REMIND_MS, () => ({ dueAt: Date.now() + GROUP_MS }));

  constructor(@inject(EventRecorder) private readonly events: EventRecorder) {}

  /** Returns when to look again. */
  warn(api: PodGroupApi, name: string, pods: readonly Pod[]): number | undefined {
    let wait: number | undefined;
    for (const pod of pods.filter((each) => isPodLive(each) && isGated(each))) {
      const note = this.reminders.open(pod);
      if (note.dueAt <= Date.now()) {
        const message = `The pod is held for PodGroup ${name} (${api.kind.group}), which does not exist`;
        this.events.warning(pod, 'PodGroupNotFound', message);
        // An Event is kept for an hour.
        note.dueAt = Date.now() + REMIND_MS;
      }
      wait = Math.min(wait ?? Infinity, note.dueAt - Date.now());
    }
    return wait;
  }
}
