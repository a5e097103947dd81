// What a gang says of a quota. No message has an amount that changes as pods come and go.
import type { ResourceQuota } from '@tutti/kube';
import type { Cause } from '@tutti/runtime';
import { byRank, type Contender } from './contest.ts';
import { type Charge, excessOf, limitsOf, partsOf, sumOf } from './quota-charge.ts';

export const WAITING_FOR_QUOTA = 'WaitingForQuota';
export const QUOTA_TOO_SMALL = 'QuotaTooSmall';

/** Why a gang gives its held pods back. */
export interface Yielding {
  /** The gang's id. */
  winner: string;
  winnerName: string;
  /** A key of a `Charge`. */
  key: string;
}

export function firstKeyOf(charge: Charge): string | undefined {
  return Object.keys(charge).sort()[0];
}

/** For a short gang. `others` are the gangs of its namespace. */
export function quotaCauseOf(
  gang: Contender,
  others: readonly Contender[],
  quotas: readonly ResourceQuota[],
): Cause | undefined {
  const { hard, free } = limitsOf(quotas);
  const total = sumOf([gang.holds, gang.needs]);
  const lacks = excessOf(gang.needs, free);
  const beyond = Object.keys(lacks)
    .sort()
    .find((key) => (total[key] ?? 0) > (hard[key] ?? 0));
  if (beyond) {
    const { quota, resource } = partsOf(beyond);
    const [allows, takes] = [hard, total].map((charge) => formatAmount(resource, charge[beyond] ?? 0));
    const message = `ResourceQuota ${quota} allows ${allows} of ${resource}, and the quorum alone takes ${takes}. Raise the quota, or make the gang smaller`;
    return { reason: QUOTA_TOO_SMALL, message };
  }
  const key = firstKeyOf(lacks);
  if (!key) return undefined;
  const [holder] = others.filter(({ id, holds }) => id !== gang.id && holds[key]).sort(byRank);
  return waitingFor(key, holder ? `gang ${holder.name}` : 'pods outside any gang to end');
}

export function yieldingCause({ key, winnerName }: Yielding): Cause {
  return waitingFor(key, `gang ${winnerName}`);
}

function waitingFor(key: string, holder: string): Cause {
  const { quota, resource } = partsOf(key);
  return {
    reason: WAITING_FOR_QUOTA,
    message: `ResourceQuota ${quota} has too little ${resource} left for the quorum: waiting for ${holder}, or for a larger quota`,
  };
}

function formatAmount(resource: string, amount: number): string {
  if (/^(requests\.|limits\.)?cpu$/.test(resource)) return String(amount / 1000);
  if (!/memory$|storage$|hugepages-/.test(resource)) return String(amount);
  const power = [4, 3, 2, 1].find((each) => amount > 0 && amount % 1024 ** each === 0) ?? 0;
  return `${amount / 1024 ** power}${['', 'Ki', 'Mi', 'Gi', 'Ti'][power]}`;
}
