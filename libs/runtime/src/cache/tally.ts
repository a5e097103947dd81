import type { KubeObject, Projection, Resource } from '@tutti/kube';
import type { InjectionToken } from 'tsyringe';

/** Sees every object of a kind go by, cached or not, and keeps only what it needs of each. */
export interface Tally<T> {
  /** With no object, the key is gone. It may be told the same twice. */
  put(key: string, object: T | undefined): void;
  keys(): Iterable<string>;
  /** Told `true` once it holds a full list, and `false` before it is emptied because the kind is not served. Assume `false` at first. */
  setServed?(served: boolean): void;
}

/** Declare each once, as a constant. */
export interface TallyOf<T extends KubeObject = KubeObject, Kept extends Tally<T> = Tally<T>> {
  name: string;
  resource: Resource<T>;
  /** It sees every namespace, even when the manager serves only some. That takes the right to list and watch them all. */
  allNamespaces?: boolean;
  /** The API server may not serve the kind. The tally, and any cache of the kind, is empty for as long as it does not. */
  optional?: boolean;
  /** All that it reads besides `metadata`. Other fields may then be missing, which saves decoding them. */
  reads?: Projection<T>['fields'];
  create(): Kept;
}

/** Asks for a tally in a constructor: `@inject(tallyOf(USAGE)) usage: Usage`. */
export function tallyOf<T extends KubeObject, Kept extends Tally<T>>({
  name,
}: TallyOf<T, Kept>): InjectionToken<Kept> {
  return `the tally of ${name}, which the descriptor must watch`;
}

interface Mask {
  [name: string]: Mask | true | undefined;
}

/** The fields that any of the tallies reads. Undefined if one may read all. */
export function readsOfAll(tallies: readonly { reads?: object }[]): object | undefined {
  if (tallies.some(({ reads }) => !reads)) return undefined;
  return tallies.reduce<Mask>((sum, { reads }) => union(sum, reads as Mask), {});
}

function union(first: Mask, second: Mask): Mask {
  const sum = { ...first };
  for (const [name, b] of Object.entries(second)) {
    const a = sum[name];
    sum[name] = a === true || b === true || (a && b ? union(a, b) : (a ?? b));
  }
  return sum;
}
