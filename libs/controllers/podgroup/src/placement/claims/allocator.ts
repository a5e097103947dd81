// Chooses devices for one pod's claims on one node, as the scheduler does: the first that suit, with backtracking.
import type { NodeInfo } from '../../cluster/nodes.ts';
import { groupBy, sumOf } from '../collections.ts';
import type { Budget } from './device-catalog.ts';
import type { Alternative, DeviceRequests } from './device-requests.ts';
import type { Device } from './device-tallies.ts';
import { reaches } from './reach.ts';

export interface Allocated {
  /** The index of its claim. */
  claim: number;
  device: Device;
  by: Alternative;
}

/** The API's limit for one claim. */
const MAX_DEVICES = 32;
/** The search is exponential at worst. */
const MAX_STEPS = 20_000;
/** Enough for everyday claims. Only the steps beyond these are taken from the budget, which all nodes share. */
const FREE_STEPS = 1_000;

/** An alternative on this node. */
interface Option {
  by: Alternative;
  count: number;
  free: readonly Device[];
}

/** A string says what is short. Undefined if the search was given up. */
export function allocate(
  claims: readonly DeviceRequests[],
  node: NodeInfo,
  isInUse: (device: Device) => boolean,
  budget: Budget,
): Allocated[] | string | undefined {
  const requests = claims.flatMap((each, claim) =>
    each.requests.map((alternatives) => ({
      claim,
      alternatives,
      options: alternatives.flatMap((by) => optionOf(by, node, isInUse) ?? []),
    })),
  );
  const short = requests.find(({ options }) => options.length === 0);
  if (short) return shortOf(short.alternatives);
  const all = requests.flatMap(({ alternatives }) => alternatives);
  if (!areEnough(requests.map(({ options }) => options))) return shortOf(all);

  const attributes = [...new Set(claims.flatMap(({ matchAttributes }) => matchAttributes))];
  const mismatch = (): string =>
    shortOf(all) + (attributes.length > 0 ? ` with the same ${attributes.join(' and ')}` : '');
  const canMatch = claims.every(({ matchAttributes }, claim) => {
    const own = requests.filter((request) => request.claim === claim).map(({ options }) => options);
    return matchAttributes.every((name, constraint) => areEnoughAlike(own, name, constraint));
  });
  if (!canMatch) return mismatch();

  const chosen: Allocated[] = [];
  const maxSteps = Math.min(MAX_STEPS, FREE_STEPS + Math.max(budget.steps, 0));
  let steps = 0;
  const suits = (claim: number, by: Alternative, device: Device): boolean => {
    steps++;
    const isTaken = chosen.some(
      (other) => other.device === device && !device.isShareable && (other.claim === claim || !by.adminAccess),
    );
    const agrees = (constraint: number): boolean => {
      const name = claims[claim]?.matchAttributes[constraint] ?? '';
      const first = chosen.find(
        (other) => other.claim === claim && other.by.constraints.includes(constraint),
      );
      const value = attributeOf(device, name);
      return value !== undefined && (!first || value === attributeOf(first.device, name));
    };
    return !isTaken && by.constraints.every(agrees);
  };
  const fill = (index: number): boolean => {
    const request = requests[index];
    if (!request) return true;
    const held = chosen.filter(({ claim }) => claim === request.claim).length;
    return request.options.some(
      ({ by, count, free }) => held + count <= MAX_DEVICES && pick(index, request.claim, by, count, free),
    );
  };
  const pick = (
    index: number,
    claim: number,
    by: Alternative,
    count: number,
    from: readonly Device[],
  ): boolean => {
    if (count === 0) return fill(index + 1);
    const suitable = from.filter((device) => suits(claim, by, device));
    for (const [position, device] of suitable.entries()) {
      if (suitable.length - position < count || steps > maxSteps) break;
      chosen.push({ claim, device, by });
      if (pick(index, claim, by, count - 1, count > 1 ? suitable.slice(position + 1) : [])) return true;
      chosen.pop();
    }
    return false;
  };

  const isFilled = fill(0);
  budget.steps -= Math.max(steps - FREE_STEPS, 0);
  if (isFilled) return chosen;
  return steps > maxSteps ? undefined : mismatch();
}

function optionOf(by: Alternative, node: NodeInfo, isInUse: (device: Device) => boolean): Option | undefined {
  const { byNode, networked, inIncompletePools } = by.selection;
  const devices = [
    ...(byNode.get(node.name) ?? []),
    ...networked.filter(({ reach }) => reaches(node, reach)),
  ];
  const free = by.adminAccess ? devices : devices.filter((device) => !isInUse(device));
  if (by.count === 'all' && devices.some((device) => inIncompletePools.has(device))) return undefined;
  const count = by.count === 'all' ? Math.max(devices.length, 1) : by.count;
  return free.length >= count ? { by, count, free } : undefined;
}

/** Spares the search the common case of requests that each fit, but not together. */
function areEnough(requests: readonly (readonly Option[])[]): boolean {
  const exclusive = requests.filter((options) =>
    options.every(({ by, free }) => !by.adminAccess && !free.some(({ isShareable }) => isShareable)),
  );
  return new Set(exclusive.flat().flatMap(({ free }) => free)).size >= leastOf(exclusive);
}

/** Spares it every order of the requests of one claim, where too few devices have any one value of an attribute. */
function areEnoughAlike(requests: readonly (readonly Option[])[], name: string, constraint: number): boolean {
  const tied = requests.filter((options) => options.every(({ by }) => by.constraints.includes(constraint)));
  const devices = new Set(tied.flat().flatMap(({ free }) => free));
  if (tied.length < 2 || [...devices].some(({ isShareable }) => isShareable)) return true;
  const alike = groupBy(devices, (device) => attributeOf(device, name));
  return [...alike.values()].some(({ length }) => length >= leastOf(tied));
}

function leastOf(requests: readonly (readonly Option[])[]): number {
  return sumOf(requests, (options) => Math.min(...options.map(({ count }) => count)));
}

function shortOf(alternatives: readonly Alternative[]): string {
  const classes = [...new Set(alternatives.map(({ className }) => className))].join(' or ');
  const hasMatch = alternatives.some(
    ({ selection }) => selection.byNode.size + selection.networked.length > 0,
  );
  return hasMatch
    ? `not enough devices of DeviceClass ${classes}`
    : `no ResourceSlice has a device that meets the selectors of DeviceClass ${classes} and of the request`;
}

/** With its type, so that it can be compared as text. A name may leave out the driver's own domain. */
function attributeOf({ attributes = {}, driver }: Device, name: string): string | undefined {
  const short = name.startsWith(`${driver}/`) ? name.slice(driver.length + 1) : name;
  const key = [name, short].find((each) => Object.hasOwn(attributes, each));
  return key === undefined ? undefined : JSON.stringify(attributes[key]);
}
