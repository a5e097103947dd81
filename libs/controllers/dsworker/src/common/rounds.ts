/** What one caller's work came to, and whom else it did the work for. */
export interface Round<T> {
  result: T;
  served: readonly string[];
}

/** Callers that start together would crowd the same objects, so one works for all and the others wait for it. */
export class Rounds {
  private readonly running = new Map<string, Promise<readonly string[]>>();

  /** Undefined if another caller's round has served this one. Rounds of one `id` must do the same work. */
  async join<T>(id: string, caller: string, work: () => Promise<Round<T>>): Promise<T | undefined> {
    for (let round = this.running.get(id); round; round = this.running.get(id))
      if ((await round).includes(caller)) return undefined;
    const own = work();
    const served = own.then(
      (round) => round.served,
      () => [],
    );
    this.running.set(
      id,
      served.finally(() => this.running.delete(id)),
    );
    return (await own).result;
  }
}
