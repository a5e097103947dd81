import { formatTime, type KubeObject } from '@tutti/kube';

export const REPAIRS_KEY = 'tutti.operator/repairs';

const MAX_REPAIRS = 5;
/** Changes that are further apart come from people, not from a controller. */
const FORGET_AFTER_MS = 10 * 60_000;

/**
 * Counts on a child how often Tutti has lately put its fields back. Past the limit it gives way until the owner's spec
 * is edited, so no other controller can draw it into a fight, and a new leader does not start one again.
 */
export class Repairs {
  private constructor(
    /** As stored: the count, the owner's generation and the time of the last repair. */
    readonly text: string | undefined,
    private readonly count: number,
    private readonly generation: number,
  ) {}

  static of(child: KubeObject, owner: KubeObject): Repairs {
    const text = child.metadata.annotations?.[REPAIRS_KEY];
    const [count, generation, time = ''] = text?.split(' ') ?? [];
    const present = owner.metadata.generation ?? 0;
    const isRecent = Number(count) >= MAX_REPAIRS || Date.now() - Date.parse(time) < FORGET_AFTER_MS;
    return isRecent && present <= Number(generation)
      ? new Repairs(text, Number(count), Number(generation))
      : new Repairs(text, 0, present);
  }

  /** For a child that has just got this owner, whose generations start anew. */
  static none({ metadata }: KubeObject): Repairs {
    return new Repairs(undefined, 0, metadata.generation ?? 0);
  }

  get areLeft(): boolean {
    return this.count < MAX_REPAIRS;
  }

  withOneMore(): string {
    return [this.count + 1, this.generation, formatTime(new Date())].join(' ');
  }
}
