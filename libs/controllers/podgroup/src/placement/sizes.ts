// Each size of pod costs a look at every node, so a gang of very many sizes is planned as if it had fewer.
import type { Pod } from '@tutti/kube';
import { raiseTo, type ResourceList } from '../cluster/resources.ts';
import { groupBy } from './collections.ts';
import { type PodRules, rulesOf, withRequests } from './pod-rules.ts';

/** Sizes times nodes. */
const MAX_LOOKS = 100_000;
/** Sizes are told apart by at most this many leading binary digits, which is to within 1%. */
const MAX_DIGITS = 8;

/** A member's rules, where near sizes all ask for the largest of them. What fits so, fits as it is. */
export function rulesAmong(members: readonly Pod[], nodes: number): (pod: Pod) => PodRules {
  const most = MAX_LOOKS / nodes;
  if (members.length <= most) return rulesOf;
  const all = [...new Map(members.map(rulesOf).map((rules) => [rules.id, rules])).values()];
  let classes = groupBy(all, ({ requests }) => JSON.stringify(requests));
  if (classes.size <= most) return rulesOf;
  for (let digits = MAX_DIGITS; digits > 0 && classes.size > most; digits--)
    classes = groupBy(all, ({ requests }) => classOf(requests, digits));

  const rounded = new Map<string, PodRules>();
  for (const alike of classes.values()) {
    const largest: Record<string, number> = {};
    for (const { requests } of alike) raiseTo(largest, requests);
    for (const rules of alike) rounded.set(rules.id, withRequests(rules, largest));
  }
  return (pod) => rounded.get(rulesOf(pod).id) ?? rulesOf(pod);
}

function classOf(requests: ResourceList, digits: number): string {
  return JSON.stringify(
    Object.entries(requests).map(([name, amount]) => {
      const step = 2 ** (Math.floor(Math.log2(amount)) + 1 - digits);
      return [name, Math.ceil(amount / step) * step];
    }),
  );
}
