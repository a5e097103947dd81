import { keyOf, type Labels, type Pod } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { ClusterView, Occupant } from '../cluster/view.ts';
import type { ClaimFilter, ClaimLedger } from './claim-filter.ts';
import { compareText, groupBy } from './collections.ts';
import type { PlacementRequest } from './request.ts';
import { type Shape, shapesOf } from './shapes.ts';

/** A request, made ready for a search. */
export interface PlacementProblem {
  request: PlacementRequest;
  /** Without the members' own nominations. */
  cluster: ClusterView;
  nominations: readonly Occupant[];
  ledgers: readonly ClaimLedger[];
  shapes: readonly Shape[];
}

export function problemOf(
  request: PlacementRequest,
  view: ClusterView,
  filters: readonly ClaimFilter[],
  members: readonly Pod[] = request.members,
): PlacementProblem {
  const own = request.members.flatMap(({ metadata }) => {
    const occupant = view.occupant(keyOf(metadata));
    return occupant?.uid === metadata.uid ? occupant : [];
  });
  const cluster = own.length > 0 ? view.without(own) : view;
  const ledgers = filters.map((filter) => filter.open(cluster, members));
  return { request, cluster, nominations: own, ledgers, shapes: shapesOf(members, cluster, ledgers) };
}

/** The value of the topology's label where the bound members are, or most of them. */
export function boundDomainOf(
  { bound, topology }: Pick<PlacementRequest, 'bound' | 'topology'>,
  { nodes }: Pick<ClusterView, 'nodes'>,
): string | undefined {
  if (!topology) return undefined;
  const domains = bound.flatMap(({ spec }) => {
    const node = nodes.get(spec.nodeName ?? '');
    return (node && labelOf(node, topology.key)) ?? [];
  });
  const [most] = [...groupBy(domains, String)].sort(
    (a, b) => b[1].length - a[1].length || compareText(a[0], b[0]),
  );
  return most?.[0];
}

/** What the members' `nodeSelector` gains at their release, if they are placed in this domain. */
export function narrowingTo(
  { topology }: Pick<PlacementRequest, 'topology'>,
  domain: string | undefined,
): Labels {
  return topology?.required && domain !== undefined ? { [topology.key]: domain } : {};
}
