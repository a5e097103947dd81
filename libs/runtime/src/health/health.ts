// The one judgement of an object's health. The metrics and `tutti status` call it, and the checks for Argo CD and Flux
// are generated from the same rules.
import { isDeleting, type KubeObject } from '@tutti/kube';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import type { CustomKind } from '../kinds/custom-kind.ts';
import { readinessOf } from '../observability/kind-metrics.ts';
import type { ReadyClass } from '../reasons/catalogue.ts';
import { readyClassesOf } from '../reasons/lookup.ts';

export const HEALTHS = [
  'healthy',
  'progressing',
  'queued',
  'suspended',
  'blocked',
  'failed',
] as const satisfies readonly ReadyClass[];

/** For an object that is not Ready, where the reason alone does not tell its health. */
export interface HealthOverride {
  /** Any reason when absent. */
  reason?: string;
  /** Fields of the status that must all have these values. */
  status: Readonly<Record<string, string | number>>;
  health: ReadyClass;
}

/** What a kind adds to the classes of its reasons. It is data, so that it can be written in Lua and CEL too. */
export interface KindHealth {
  /** While this annotation is "true" the object is suspended, and its status is not kept up. */
  pauseAnnotation?: string;
  /** The first that matches wins. */
  overrides?: readonly HealthOverride[];
}

export interface HealthRules extends KindHealth {
  /** By the reason of a `Ready` condition that is not true. Any other reason, such as the kubelet's, is `blocked`. */
  classes: ReadonlyMap<string, ReadyClass>;
}

export function healthRulesOf(controller: ControllerDescriptor, { health }: CustomKind): HealthRules {
  return { ...health, classes: readyClassesOf(controller) };
}

export function healthOf(rules: HealthRules, object: KubeObject & { status?: object }): ReadyClass {
  const { pauseAnnotation, overrides = [], classes } = rules;
  if (pauseAnnotation && object.metadata.annotations?.[pauseAnnotation] === 'true') return 'suspended';
  const { ready, reason } = readinessOf(object);
  if (ready) return 'healthy';
  if (reason === 'NotReconciled' || reason === 'Deleting') return 'progressing';
  const status: Record<string, unknown> = { ...object.status };
  const override = overrides.find(
    (each) =>
      (each.reason ?? reason) === reason &&
      Object.entries(each.status).every(([field, value]) => status[field] === value),
  );
  const health = override?.health ?? classes.get(reason) ?? 'blocked';
  // However well it works, it has yet to go.
  return health === 'healthy' && isDeleting(object) ? 'progressing' : health;
}

/** Whether an object may stay in this health for as long as it likes, with no alert. */
export function isIntended(health: ReadyClass): boolean {
  return health === 'healthy' || health === 'queued' || health === 'suspended';
}
