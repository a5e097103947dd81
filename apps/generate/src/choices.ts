import { settingFlag } from '@tutti/manager';
import type { ControllerDescriptor, Setting } from '@tutti/runtime';

/** A setting that has a chart value. */
export interface ChartChoice extends Required<Pick<Setting, 'description' | 'default' | 'choices'>> {
  /** Under `controllers.<controller>`. */
  key: string;
  flag: string;
}

/** The key of a setting under `controllers.<controller>`. */
export function choiceKeyOf(controller: string, { name }: Setting): string {
  return name.replace(new RegExp(`^${controller}([A-Z])`), (_, capital: string) => capital.toLowerCase());
}

export function chartChoicesOf({ name: controller, settings = [] }: ControllerDescriptor): ChartChoice[] {
  return settings.flatMap((setting) => {
    const { choices } = setting;
    if (!choices) return [];
    return { ...setting, choices, key: choiceKeyOf(controller, setting), flag: settingFlag(setting) };
  });
}
