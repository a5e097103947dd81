// Says why the members that a search left over found no node.
import type { AllocatableNode } from '../cluster/nodes.ts';
import { timesIn } from '../cluster/resources.ts';
import { blockOf } from './shapes.ts';
import { allowedNodes, requestsOn } from './sites.ts';
import type { Found } from './search.ts';
import type { Batch, Trial } from './trial.ts';

const MAX_CAUSES = 3;

export interface Explanation {
  cause: string;
  resources: string[];
  lacksNodes: boolean;
}

interface Causes {
  refusals: string[];
  resources: string[];
  /** No node that might be added could take them either. */
  isHopeless?: boolean;
}

/** `isInScope` tells the nodes that the search could use. */
export function explain(
  { trial, moves }: Found,
  required: number,
  isInScope: (node: AllocatableNode) => boolean,
): Explanation {
  for (const move of moves) trial.place(move);
  const all = [...trial.batches.values()]
    .filter(({ left }) => left > 0)
    .map((batch) => ({ left: batch.left, ...causesOf(trial, batch, isInScope) }));
  trial.rewind();
  const resources = [...new Set(all.flatMap((each) => each.resources))].sort();
  const refusals = [...new Set(all.flatMap((each) => each.refusals))].sort().slice(0, MAX_CAUSES);
  const causes = [...refusals, ...(resources.length > 0 ? [`not enough ${resources.join(', ')}`] : [])];
  const withMoreNodes = all.reduce((sum, each) => sum + (each.isHopeless ? 0 : each.left), moves.length);
  return {
    cause: causes.join('; ') || 'too few members wait for a node',
    resources,
    lacksNodes: withMoreNodes >= required,
  };
}

function causesOf(trial: Trial, batch: Batch, isInScope: (node: AllocatableNode) => boolean): Causes {
  const { shape, affinity } = batch;
  const blocked =
    blockOf(shape) ?? (affinity?.isHopeless() ? 'no pod matches their pod affinity' : undefined);
  if (blocked !== undefined) return { refusals: [blocked], resources: [], isHopeless: true };
  const nodes = allowedNodes(trial.cluster.nodes, shape.rules).filter(isInScope);
  if (nodes.length === 0)
    return { refusals: ['no node passes their selectors and tolerations'], resources: [] };

  const refusalOn = (node: AllocatableNode): string | undefined =>
    trial.conflictOn(batch, node) ?? trial.claimRefusal(batch, node) ?? trial.refusalForNow(batch, node);
  const refusals = new Set<string>();
  const full: AllocatableNode[] = [];
  for (const node of nodes) {
    if (timesIn(trial.freeOn(node), requestsOn(shape, node)) === 0) full.push(node);
    else refusals.add(refusalOn(node) ?? 'no arrangement of them was found');
  }
  // Where other rules keep them off the nodes with room, only the full nodes that those rules allow are to blame.
  const blamed = refusals.size > 0 ? full.filter((node) => refusalOn(node) === undefined) : full;
  return { refusals: [...refusals], resources: scarcest(trial, batch, blamed) };
}

/** What every node lacks for one more pod, or else what any does. */
function scarcest(trial: Trial, { shape }: Batch, nodes: readonly AllocatableNode[]): string[] {
  const lacks = (name: string) => (node: AllocatableNode) =>
    (trial.freeOn(node)[name] ?? 0) < (requestsOn(shape, node)[name] ?? -Infinity);
  const names = nodes.length > 0 ? Object.keys(shape.rules.requests) : [];
  const everywhere = names.filter((name) => nodes.every(lacks(name)));
  return everywhere.length > 0 ? everywhere : names.filter((name) => nodes.some(lacks(name)));
}
