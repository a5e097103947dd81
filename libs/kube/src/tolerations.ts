import type { Node, PodSpec, Toleration } from './builtin.ts';

export type Taint = NonNullable<NonNullable<Node['spec']>['taints']>[number];

/** The taint that `spec.unschedulable` puts on a node. */
export const CORDON: Taint = { key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' };

export function tolerates({ key, operator, value, effect }: Toleration, taint: Taint): boolean {
  return (
    (!effect || effect === taint.effect) &&
    (!key || key === taint.key) &&
    (operator === 'Exists' || ((!operator || operator === 'Equal') && (value ?? '') === (taint.value ?? '')))
  );
}

/** Accepts null tolerations too, which a pod template in a custom resource may hold. */
export function toleratesCordon({ tolerations }: PodSpec): boolean {
  return tolerations?.some((toleration) => tolerates(toleration, CORDON)) ?? false;
}
