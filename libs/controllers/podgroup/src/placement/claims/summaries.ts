import { isDeepStrictEqual } from 'node:util';
import type { KubeObject, Resource } from '@tutti/kube';
import type { Tally, TallyOf } from '@tutti/runtime';
import { ensure } from '../collections.ts';

/** What a ledger reads of one kind. */
export interface Summaries<Summary> {
  readonly byKey: ReadonlyMap<string, Summary>;
  /** Only of an optional kind. */
  readonly isServed: boolean;
  /** Grows with each change. */
  readonly version: number;
  /** Those for which `indexKeys` gave this key. */
  indexed(key: string): readonly Summary[];
}

interface Reading<T, Summary> {
  /** Undefined for an object that does not matter. */
  summarize(object: T): Summary | undefined;
  indexKeys?(summary: Summary): readonly string[];
}

/** Keeps a summary of each object, and tells only when a summary has changed. */
export class SummaryTally<T, Summary> implements Tally<T>, Summaries<Summary> {
  onChange = (): void => undefined;
  readonly byKey = new Map<string, Summary>();
  isServed = false;
  version = 0;
  private readonly index = new Map<string, Summary[]>();

  constructor(private readonly reading: Reading<T, Summary>) {}

  keys(): Iterable<string> {
    return this.byKey.keys();
  }

  indexed(key: string): readonly Summary[] {
    return this.index.get(key) ?? [];
  }

  setServed(served: boolean): void {
    if (served === this.isServed) return;
    this.isServed = served;
    this.changed();
  }

  put(key: string, object: T | undefined): void {
    const [before, after] = [this.byKey.get(key), object && this.reading.summarize(object)];
    if (isDeepStrictEqual(before, after)) return;
    if (before) this.removeFromIndex(before);
    if (after) this.addToIndex(after);
    if (after) this.byKey.set(key, after);
    else this.byKey.delete(key);
    this.changed();
  }

  private addToIndex(summary: Summary): void {
    for (const key of this.reading.indexKeys?.(summary) ?? [])
      ensure(this.index, key, () => []).push(summary);
  }

  private removeFromIndex(summary: Summary): void {
    for (const key of this.reading.indexKeys?.(summary) ?? []) {
      const others = this.indexed(key).filter((each) => each !== summary);
      if (others.length > 0) this.index.set(key, others);
      else this.index.delete(key);
    }
  }

  private changed(): void {
    this.version++;
    this.onChange();
  }
}

export function summariesOf<T extends KubeObject, Summary>(
  resource: Resource<T>,
  { allNamespaces, optional, ...reading }: Reading<T, Summary> & Pick<TallyOf, 'allNamespaces' | 'optional'>,
): TallyOf<T, SummaryTally<T, Summary>> {
  return {
    name: resource.plural,
    resource,
    allNamespaces,
    optional,
    create: () => new SummaryTally(reading),
  };
}
