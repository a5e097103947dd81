import { parseQuantity } from '@tutti/kube';
import type { Cause } from '@tutti/runtime';

const REFUSAL =
  /\bpods (?:"[^"]*" )?is forbidden: exceeded quota: ([^,]+), requested: (\S+), used: \S+, limited: (\S+)/;

/** The quota that has refused a pod, if the pod will fit it once others have gone. */
export function busyQuotaOf({ message }: Pick<Cause, 'message'>): string | undefined {
  const [, quota, requested = '', limited = ''] = REFUSAL.exec(message) ?? [];
  const limits = amountsOf(limited);
  return [...amountsOf(requested)].every(([name, amount]) => amount <= (limits.get(name) ?? 0))
    ? quota
    : undefined;
}

/** From a list such as `cpu=500m,pods=1`. */
function amountsOf(list: string): Map<string, number> {
  const pairs = [...list.matchAll(/([^,=]+)=([^,]+)/g)];
  return new Map(pairs.map(([, name = '', amount = '']) => [name, parseQuantity(amount) ?? NaN]));
}
