import type { GroupPlan } from './plan.ts';

/**
 * The addresses to retire now, by pod uid, over all groups of a cluster. The scheduler hands results to any worker that a
 * call does not name, even one that has only just joined again. So while a doomed pod could inherit them, the pods that
 * can wait do.
 */
export function safeToRetire(plans: readonly Pick<GroupPlan, 'retire' | 'doomed'>[]): GroupPlan['retire'] {
  const wanted = new Map(plans.flatMap(({ retire }) => [...retire]));
  const doomed = new Set(plans.flatMap((plan) => [...plan.doomed]));
  if ([...doomed].every((uid) => wanted.has(uid))) return wanted;
  return new Map([...wanted].filter(([uid]) => doomed.has(uid)));
}
