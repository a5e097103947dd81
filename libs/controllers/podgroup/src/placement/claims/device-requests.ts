// A claim's spec, with its classes looked up and its selectors evaluated.
import type { Selection } from './device-catalog.ts';
import { type DeviceClassInfo, type DeviceSpec, expressionsOf } from './device-tallies.ts';

/** A request, or one of its `firstAvailable`. */
export interface Alternative {
  className: string;
  selection: Selection;
  count: number | 'all';
  /** It may have devices that are in use, and keeps them from nobody. */
  adminAccess: boolean;
  /** The indices of the claim's `matchAttributes` that apply to it. */
  constraints: readonly number[];
}

export interface DeviceRequests {
  /** For each request, the alternatives in the order of preference. */
  requests: readonly (readonly Alternative[])[];
  matchAttributes: readonly string[];
  unjudged: readonly string[];
}

/** A string says why the claim can never be allocated. */
export function deviceRequestsOf(
  spec: DeviceSpec,
  classes: ReadonlyMap<string, DeviceClassInfo>,
  select: (expressions: readonly string[]) => Selection,
): DeviceRequests | string {
  const matching = (spec.constraints ?? []).filter(({ matchAttribute }) => matchAttribute);
  const unjudged =
    matching.length < (spec.constraints?.length ?? 0) ? ['distinct attributes of devices'] : [];
  const requests: Alternative[][] = [];
  for (const { name, exactly, firstAvailable = [] } of spec.requests ?? []) {
    const alternatives: Alternative[] = [];
    for (const each of exactly ? [{ ...exactly, name: '' }] : firstAvailable) {
      const deviceClass = classes.get(each.deviceClassName);
      if (!deviceClass) return `DeviceClass ${each.deviceClassName} does not exist`;
      const selection = select([...deviceClass.expressions, ...expressionsOf(each.selectors)]);
      unjudged.push(...selection.unjudged, ...(each.capacity ? ['the consumable capacity of devices'] : []));
      const isNamed = (names: string[]): boolean =>
        names.length === 0 || names.includes(name) || names.includes(`${name}/${each.name}`);
      alternatives.push({
        className: deviceClass.name,
        selection,
        count: each.allocationMode === 'All' ? 'all' : (each.count ?? 1),
        adminAccess: exactly?.adminAccess ?? false,
        constraints: matching.flatMap((constraint, index) =>
          isNamed(constraint.requests ?? []) ? [index] : [],
        ),
      });
    }
    if (alternatives.length > 0) requests.push(alternatives);
    else unjudged.push('a device request of an unknown kind');
  }
  return { requests, matchAttributes: matching.map(({ matchAttribute = '' }) => matchAttribute), unjudged };
}
