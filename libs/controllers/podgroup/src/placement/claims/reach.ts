// From which nodes a volume or a device can be used.
import type { NodeInfo } from '../../cluster/nodes.ts';
import { meets, type Term } from '../node-constraints.ts';

/** The terms of a node selector, of which one must hold. Undefined for all nodes. */
export type Reach = readonly Term[] | undefined;

export function reaches(node: NodeInfo, terms: Reach): boolean {
  return terms?.some((term) => meets(node, term)) ?? true;
}

export function onlyNode(name: string): Reach {
  return [{ matchFields: [{ key: 'metadata.name', operator: 'In', values: [name] }] }];
}

/** The nodes that have the same values for these labels as this one has. */
export function domainOf({ labels }: NodeInfo, keys: readonly string[]): Reach {
  const matchExpressions = Object.entries(labels)
    .filter(([key]) => keys.includes(key))
    .map(([key, value]) => ({ key, operator: 'In', values: [value] }));
  return matchExpressions.length > 0 ? [{ matchExpressions }] : undefined;
}
