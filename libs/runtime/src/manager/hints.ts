import type { InjectionToken } from 'tsyringe';
import type { EffectiveController } from '../controller/features.ts';

/** How messages name what the user can change. A program with a configuration of its own gives its own words. */
export interface Hints {
  /** Given the name of one of the manager's options. */
  option(this: void, name: string): string;
  feature(this: void, controller: string, feature: string): string;
  /** Completes "Install it ...", said of one of the controller's CRDs. */
  installCrds(this: void, controller: EffectiveController): string;
  /** Completes "Grant them, ...", said of missing permissions. */
  grantPermissions: string;
}

export const HINTS: InjectionToken<Hints> = Symbol('Hints');

export const DEFAULT_HINTS: Hints = {
  option: (name) => `\`${name}\``,
  feature: (controller, feature) => `\`features.${controller}.${feature}\``,
  installCrds: () => 'by applying what crdsOf() returns',
  grantPermissions: 'by applying what rbacOf() returns',
};
