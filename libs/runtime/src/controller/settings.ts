import type { InjectionToken } from 'tsyringe';

/** A flag of one controller. */
export interface Setting<T = unknown> {
  /** With its value's placeholder, as in `--agent-namespace <name>`. */
  flag: string;
  description: string;
  /** As a user would write it. */
  default: string;
  /** Throws an error that tells the user what to write. */
  parse(this: void, text: string): T;
}

/** Asks for a setting's value in a constructor: `@inject(valueOf(MIRROR)) mirror: string`. */
export function valueOf<T>({ flag }: Setting<T>): InjectionToken<T> {
  return `the value of ${flag}, which the descriptor must list`;
}
