import { settingFlag } from '@tutti/manager';
import type { ControllerDescriptor, Setting } from '@tutti/runtime';

/** A setting that has a chart value. */
export interface ChartChoice extends Required<Pick<Setting, 'description' | 'default' | 'choices'>> {
  /** Under `controllers.<controller>`. */
  key: string;
  flag: string;
}

export function chartChoicesOf({ name: controller, settings = [] }: ControllerDescriptor): ChartChoice[] {
  return settings.flatMap((setting) => {
    const { name, choices } = setting;
    if (!choices) return [];
    const key = name.replace(new RegExp(`^${controller}([A-Z])`), (_, capital: string) =>
      capital.toLowerCase(),
    );
    return { ...setting, choices, key, flag: settingFlag(setting) };
  });
}
