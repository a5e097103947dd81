import type { DaskWorker } from '../../scheduler-rpc/answers.ts';

/** What the workers of one pod are doing. */
export interface Activity {
  /** Its place in the scheduler's own order of removal. */
  rank: number;
  /** No task is assigned to it. */
  isIdle: boolean;
  /** How many of its workers take no new task. `unsupported`: this version of Dask cannot be told to stop. */
  closing: 'none' | 'some' | 'all' | 'unsupported';
  /** Its removal would start no task again. */
  hasFinished: boolean;
  /** Why it has to go on working: the scheduler vetoes its removal, as in a shuffle, or it holds an actor. */
  neededFor?: 'shuffle' | 'actor';
}

/** One look at a scheduler. */
export interface Listing {
  workers: readonly DaskWorker[];
  order: readonly string[];
  idle: readonly string[];
}

/** The first heartbeat may be from before the worker was closed, and the second may have been on its way. */
const QUIET_HEARTBEATS = 3;

/** Turns one scheduler's listings into each worker's activity. A manager that starts without it only waits longer. */
export class ActivityTracker {
  /** The addresses of workers that were last seen to hold an actor. */
  readonly actors = new Set<string>();
  /** By address, the heartbeats in a row in which a closing worker ran nothing. */
  private quiet = new Map<string, Set<number>>();

  observe({ workers, order, idle }: Listing): Map<string, Activity> {
    const ranks = new Map(order.map((address, rank) => [address, rank]));
    const idlers = new Set(idle);
    const earlier = this.quiet;
    this.quiet = new Map();
    const activities = new Map<string, Activity>();
    for (const { address, isClosing, executing, lastSeen } of workers) {
      // Tasks that are queued on a closing worker never start there, so it may never be idle.
      const beats = isClosing && executing === 0 ? (earlier.get(address) ?? new Set<number>()) : undefined;
      if (beats) this.quiet.set(address, beats.size < QUIET_HEARTBEATS ? beats.add(lastSeen) : beats);
      const isIdle = idlers.has(address);
      const vetoed = ranks.has(address) ? undefined : 'shuffle';
      activities.set(address, {
        rank: ranks.get(address) ?? order.length,
        isIdle,
        closing: isClosing === undefined ? 'unsupported' : isClosing ? 'all' : 'none',
        hasFinished: isClosing !== false && (isIdle || beats?.size === QUIET_HEARTBEATS),
        neededFor: this.actors.has(address) ? 'actor' : vetoed,
      });
    }
    for (const address of this.actors) if (!activities.has(address)) this.actors.delete(address);
    return activities;
  }
}

/** Of two workers in one pod. */
export function combined(a: Activity, b: Activity): Activity {
  return {
    rank: Math.max(a.rank, b.rank),
    isIdle: a.isIdle && b.isIdle,
    closing: a.closing === b.closing ? a.closing : 'some',
    hasFinished: a.hasFinished && b.hasFinished,
    neededFor: a.neededFor === 'actor' ? 'actor' : (b.neededFor ?? a.neededFor),
  };
}

export function isClosing({ closing }: Activity): boolean {
  return closing === 'some' || closing === 'all';
}
