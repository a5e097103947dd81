import type { ClusterView } from '../cluster/view.ts';
import { follow } from './assignment.ts';
import type { ClaimFilter } from './claim-filter.ts';
import { checkMinResources } from './min-resources.ts';
import { problemOf } from './problem.ts';
import type { Placement, PlacementRequest } from './request.ts';
import { unjudgedOf } from './unjudged.ts';

/** The placement, if every member that `nodes` names can still have its node, and they are enough. */
export function verify(
  request: PlacementRequest,
  nodes: ReadonlyMap<string, string>,
  cluster: ClusterView,
  filters: readonly ClaimFilter[],
): Placement | undefined {
  const members = request.members.filter(({ metadata }) => nodes.has(metadata.uid));
  if (members.length < Math.max(request.required, nodes.size)) return undefined;
  const problem = problemOf(request, cluster, filters, members);
  const { moves, narrowing } = follow(problem, nodes);
  if (moves.length < members.length) return undefined;
  const { short, unjudged } = checkMinResources(problem, narrowing);
  return short.length > 0
    ? undefined
    : { fits: true, nodes, unjudged: [...unjudgedOf(problem, nodes), ...unjudged] };
}
