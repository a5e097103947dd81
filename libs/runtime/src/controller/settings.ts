import type { InjectionToken } from 'tsyringe';

/** An option of one controller, which the user gives as text. */
export interface Setting<T = unknown> {
  /** In camelCase. Its key in the manager's `settings`. */
  name: string;
  /** One word for what the text is, such as `url`. */
  placeholder: string;
  description: string;
  /** As a user would write it. */
  default: string;
  /** Throws an error that tells the user what to write. */
  parse(this: void, text: string): T;
}

/** Asks for a setting's value in a constructor: `@inject(valueOf(MIRROR)) mirror: string`. */
export function valueOf<T>({ name }: Setting<T>): InjectionToken<T> {
  return `the value of the setting ${name}, which the descriptor must list`;
}
