import type { Node, PodSpec, Toleration } from './builtin.ts';

export type Taint = NonNullable<NonNullable<Node['spec']>['taints']>[number];

/** What `spec.unschedulable` on a node amounts to. */
export const CORDON: Taint = { key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' };

export function tolerates(
  { key, operator = 'Equal', value = '', effect }: Toleration,
  taint: Taint,
): boolean {
  return (
    (!effect || effect === taint.effect) &&
    (!key || key === taint.key) &&
    (operator === 'Exists' || (operator === 'Equal' && value === (taint.value ?? '')))
  );
}

export function toleratesCordon({ tolerations = [] }: PodSpec): boolean {
  return tolerations.some((toleration) => tolerates(toleration, CORDON));
}
