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
  /** All the texts that it takes. With them it gets a chart value: `fooMode` of `foo` gives `controllers.foo.mode`. */
  choices?: readonly string[];
  /** Throws an error that tells the user what to write. */
  parse(this: void, text: string): T;
}

/** A setting that takes one of a few words. */
export function choiceSetting<const Choice extends string>(
  setting: Pick<Setting, 'name' | 'placeholder' | 'description'> & {
    choices: readonly Choice[];
    default: NoInfer<Choice>;
  },
): Setting<Choice> {
  const parse = (text: string): Choice => {
    // A variable that was left empty chooses nothing.
    const choice = text === '' ? setting.default : setting.choices.find((each) => each === text);
    if (choice === undefined) throw new Error(`Use one of ${setting.choices.join(', ')}.`);
    return choice;
  };
  return { ...setting, parse };
}

/** Asks for a setting's value in a constructor: `@inject(valueOf(MIRROR)) mirror: string`. */
export function valueOf<T>({ name }: Setting<T>): InjectionToken<T> {
  return `the value of the setting ${name}, which the descriptor must list`;
}
