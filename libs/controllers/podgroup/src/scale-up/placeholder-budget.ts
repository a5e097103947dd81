// Placeholders load the scheduler and count against no team's quota, so their number is bounded here.

/** And so for one gang. */
export const MAX_PER_NAMESPACE = 1000;
export const MAX_IN_ALL = 3000;

/** Gives a gang all the placeholders that it needs or none, since a part would bring nodes on which it cannot start. */
export class PlaceholderBudget {
  /** By group id. It counts those that are still being made. */
  private readonly granted = new Map<string, number>();
  /** In the order in which they were first refused. */
  private readonly refused = new Map<string, number>();

  constructor(private readonly namespaceOf: (group: string) => string | undefined) {}

  /** `existing` has the number that each group has now, which a new manager has granted to nobody. */
  take(group: string, count: number, existing: Iterable<[string, number]>): boolean {
    if (count <= (this.granted.get(group) ?? 0)) {
      this.refused.delete(group);
      this.granted.set(group, count);
      return true;
    }
    const taken = new Map([...existing, ...this.granted]);
    // One that has some already is not made to give them up for those that wait.
    const mustQueue = !taken.delete(group);
    let [inAll, inNamespace] = [count, count];
    const add = (other: string, amount: number): void => {
      inAll += amount;
      if (this.namespaceOf(other) === this.namespaceOf(group)) inNamespace += amount;
    };
    for (const [other, amount] of taken) add(other, amount);
    for (const [other, amount] of mustQueue ? this.refused : []) {
      if (other === group) break;
      // One that waits for its own namespace holds up no other.
      if (this.namespaceOf(other) === this.namespaceOf(group)) add(other, amount);
    }
    const fits = inAll <= MAX_IN_ALL && inNamespace <= MAX_PER_NAMESPACE;
    if (fits) this.refused.delete(group);
    (fits ? this.granted : this.refused).set(group, count);
    return fits;
  }

  /** Whether another gang waits for what this one holds. */
  isAwaited(group: string): boolean {
    const inAll = [...this.granted.values()].reduce((sum, count) => sum + count, 0);
    return [...this.refused].some(
      ([other, count]) =>
        other !== group &&
        (this.namespaceOf(other) === this.namespaceOf(group) || inAll + count > MAX_IN_ALL),
    );
  }

  release(group: string): void {
    this.granted.delete(group);
    this.refused.delete(group);
  }
}
