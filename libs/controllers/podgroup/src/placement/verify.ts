import type { ClusterView } from '../cluster/view.ts';
import { follow } from './assignment.ts';
import type { ClaimFilter } from './claim-filter.ts';
import { checkMinResources } from './min-resources.ts';
import { problemOf } from './problem.ts';
import type { Placement, PlacementRequest } from './request.ts';
import type { Move } from './trial.ts';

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
  const { moves, narrowing } = follow(problem, ({ metadata }) => nodes.get(metadata.uid));
  if (moves.length < members.length) return undefined;
  const { short, unjudged } = checkMinResources(problem, narrowing);
  return short.length > 0 ? undefined : { fits: true, nodes, unjudged: [...unjudgedOf(moves), ...unjudged] };
}

export function unjudgedOf(moves: readonly Move[]): string[] {
  const shapes = [...new Set(moves.map(({ shape }) => shape))];
  return [...new Set(shapes.flatMap(({ claims }) => claims.flatMap(({ needs }) => needs.unjudged)))].sort();
}
