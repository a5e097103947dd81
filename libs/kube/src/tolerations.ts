import type { Node, PodSpec, Toleration } from './builtin.ts';

export type Taint = NonNullable<NonNullable<Node['spec']>['taints']>[number];

/** What `spec.unschedulable` on a node amounts to. */
export const CORDON: Taint = { key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' };

export function tolerates({ key, operator, value, effect }: Toleration, taint: Taint): boolean {
  return (
    (!effect || effect === taint.effect) &&
    (!key || key === taint.key) &&
    (operator === 'Exists' || ((!operator || operator === 'Equal') && (value ?? '') === (taint.value ?? '')))
  );
}

/** Also for a template in a custom resource, where a null is stored as it came. */
export function toleratesCordon({ tolerations }: PodSpec): boolean {
  return tolerations?.some((toleration) => tolerates(toleration, CORDON)) ?? false;
}
