import { createHash } from 'node:crypto';

/** Choices that depend on the seed alone. */
export class Dice {
  private throws = 0;

  constructor(private readonly seed: string) {}

  /** Dice of their own, so that work done side by side does not depend on who throws first. */
  fork(label: string | number): Dice {
    return new Dice(`${this.seed}/${label}`);
  }

  /** A whole number from 0 to `limit - 1`. */
  below(limit: number): number {
    return createHash('sha256').update(`${this.seed}#${this.throws++}`).digest().readUInt32BE() % limit;
  }

  pick<T>(items: readonly T[]): T {
    const item = items[this.below(items.length)];
    if (item === undefined) throw new Error('There is nothing to pick from');
    return item;
  }

  shuffle<T>(items: readonly T[]): T[] {
    const left = [...items];
    return items.flatMap(() => left.splice(this.below(left.length), 1));
  }
}
