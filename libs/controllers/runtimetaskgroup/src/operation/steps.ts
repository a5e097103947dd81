import type { Step } from '../api/operation.ts';

/** A shorter list is repeated, for the reader's sake. */
const MIN_SHARED_NODES = 100;

export function isOver({ state }: Step): boolean {
  return state === 'Succeeded' || state === 'Skipped';
}

/** The one step whose group may run commands. */
export function turnOf(plan: readonly Step[] = []): Step | undefined {
  return plan.find((step) => !isOver(step));
}

export function nodesOf(step: Step, plan: readonly Step[]): string[] {
  return step.nodes ?? plan.find(({ group }) => group === step.sameNodesAs)?.nodes ?? [];
}

/** Stores each long list of nodes once, so that an upgrade in rounds fits into one object. */
export function withSharedNodes(steps: readonly Step[]): Step[] {
  const holders = new Map<string, string>();
  return steps.map((step) => {
    const { nodes = [], ...rest } = step;
    if (nodes.length < MIN_SHARED_NODES) return step;
    const sameNodesAs = holders.get(nodes.join());
    if (sameNodesAs !== undefined) return { ...rest, sameNodesAs };
    holders.set(nodes.join(), step.group);
    return step;
  });
}
