// Reads what a workload's controller reports when the API server refuses its pods.
import { amountOf, type Charge } from './quota-charge.ts';

const MAX_LENGTH = 400;

export interface Refusal {
  /** Without what differs from try to try. */
  message: string;
  /** What one pod asks of a quota that had too little left. Absent for any other cause. */
  requested?: Charge;
}

export function refusalOf(text: string): Refusal {
  const [, quota, amounts] =
    /\bpods "[^"]*" is forbidden: exceeded quota: ([^,]+), requested: (\S+), /.exec(text) ?? [];
  const message = text
    .replace(/^(\(combined from similar events\): )?(Error creating: |create Pod \S+ in .*? error: )?/i, '')
    .replace(/\b(pods?) "[^"]*"/gi, 'the pod')
    .replace(/, used: \S+(?=, limited: )/, '')
    .slice(0, MAX_LENGTH);
  // A new quota refuses every pod until its controller has counted.
  if (text.includes('status unknown for quota')) return { message, requested: {} };
  if (!amounts) return { message };
  const requested = amounts.split(',').map((pair): [string, number] => {
    const [resource = '', quantity] = pair.split('=');
    return [`${quota}/${resource}`, amountOf(resource, quantity)];
  });
  return { message, requested: Object.fromEntries(requested) };
}
