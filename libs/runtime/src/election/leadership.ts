import type { InjectionToken } from 'tsyringe';
import type { Positions } from '../cache/informers.ts';

/** The right to write. */
export interface Leadership {
  /**
   * Resolves on becoming the leader, with how far the previous one's caches had got: empty if it did not
   * say, and undefined if there was none.
   */
  acquire(signal: AbortSignal): Promise<Positions | undefined>;
  /** Aborts when leadership is lost, with a `FatalError` as its reason. */
  readonly lost: AbortSignal;
  /** Throws unless this process may write at this instant. */
  assertLeading(): void;
  /** Hands over at once. Give positions only if the caches show every write that was made. */
  release(positions?: Positions): Promise<void>;
}

export const LEADERSHIP: InjectionToken<Leadership> = Symbol('Leadership');

/** Without an election, the process trusts that it is alone. */
export function soleLeadership(): Leadership {
  return {
    acquire: () => Promise.resolve(undefined),
    lost: new AbortController().signal,
    assertLeading: () => undefined,
    release: () => Promise.resolve(),
  };
}
