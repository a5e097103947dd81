import type { KubeObject } from '@tutti/kube';
import { healthOf, type HealthRules } from '../health/health.ts';
import type { CustomKind } from '../kinds/custom-kind.ts';
import type { CommonStatus } from '../kinds/schemas.ts';
import { findCondition } from '../objects/conditions.ts';
import type { Cause } from '../objects/problem.ts';
import { readinessOf } from '../observability/kind-metrics.ts';
import type { ReadyClass } from '../reasons/catalogue.ts';

export interface NotReadyObject extends Cause {
  group: string;
  kind: string;
  namespace?: string;
  name: string;
  /** Whether somebody has to act, among other things. */
  health: ReadyClass;
  /** When it stopped being Ready, or else when it was created. */
  since?: string;
}

type Stored = KubeObject & { status?: CommonStatus };

/**
 * Why an object is not Ready; undefined if it is. `unserved` says why no manager works on it. Its own condition then
 * proves nothing: it is out of date, or another operator's.
 */
export function notReady(
  { group, kind }: CustomKind,
  rules: HealthRules,
  object: Stored,
  unserved?: Cause,
): NotReadyObject | undefined {
  const { ready, reason } = readinessOf(object);
  if (ready && !unserved) return undefined;
  const { metadata, status } = object;
  const condition = Array.isArray(status?.conditions) ? findCondition(status.conditions, 'Ready') : undefined;
  const cause = unserved ?? { reason, message: messageFor(reason, object, condition) };
  const health = unserved ? 'blocked' : healthOf(rules, object);
  const lastChange =
    condition?.status === 'True'
      ? (metadata.deletionTimestamp ?? lastEditOf(object))
      : condition?.lastTransitionTime;
  const since = lastChange ?? metadata.creationTimestamp;
  return { group, kind, namespace: metadata.namespace, name: metadata.name, health, ...cause, since };
}

function messageFor(reason: string, { metadata }: Stored, condition?: Partial<Cause>): string {
  if (reason === condition?.reason) return typeof condition.message === 'string' ? condition.message : '';
  if (metadata.deletionTimestamp)
    return `It waits for the finalizers ${metadata.finalizers?.join(', ') ?? ''}`;
  return condition ? 'No manager has reported on the latest spec yet' : 'No manager has reported on it yet';
}

function lastEditOf({ metadata }: Stored): string | undefined {
  const edits = metadata.managedFields?.filter(({ subresource }) => subresource !== 'status') ?? [];
  return edits
    .map(({ time }) => time ?? '')
    .sort()
    .at(-1);
}
