import { ensure } from '../collections.ts';
import type { CompileSelector, DeviceSelector } from './device-selector.ts';
import type { Device, SliceInfo } from './device-tallies.ts';
import type { Summaries } from './summaries.ts';

/** The devices that meet some selectors, free or not. */
export interface Selection {
  byNode: ReadonlyMap<string, readonly Device[]>;
  /** Those that several nodes reach. */
  networked: readonly Device[];
  /** Those of pools whose slices are not all there. */
  inIncompletePools: ReadonlySet<Device>;
  unjudged: readonly string[];
}

/** The steps that one search may still take. */
export interface Budget {
  steps: number;
}

interface Matches {
  devices: readonly Device[];
  unjudged: readonly string[];
}

interface Entry {
  selectors: readonly (DeviceSelector | undefined)[];
  bySlice: WeakMap<SliceInfo, Matches>;
  last?: { version: number; selection: Selection };
}

const MAX_ENTRIES = 256;
const NOT_EVALUATED = 'a CEL selector that Tutti cannot evaluate';
const FAILS = 'a CEL selector that reads an attribute or capacity which some devices lack';

/** Finds the devices that selectors mean, and remembers it for each slice until that changes. */
export class DeviceCatalog {
  /** The one that was used longest ago comes first. */
  private readonly entries = new Map<string, Entry>();

  constructor(
    private readonly slices: Summaries<SliceInfo>,
    private readonly compile: CompileSelector,
  ) {}

  select(expressions: readonly string[], budget: Budget): Selection {
    const entry = this.entryFor(expressions);
    const { version } = this.slices;
    if (entry.last?.version === version) return entry.last.selection;

    const byNode = new Map<string, Device[]>();
    const networked: Device[] = [];
    const inIncompletePools = new Set<Device>();
    const unjudged = new Set<string>();
    for (const slice of this.slices.byKey.values()) {
      const pool = this.slices.indexed(slice.pool);
      if (pool.some(({ generation }) => generation > slice.generation)) continue;
      const isComplete =
        pool.filter(({ generation }) => generation === slice.generation).length === slice.slicesInPool;
      const matches = matchesIn(slice, entry, budget);
      for (const note of matches.unjudged) unjudged.add(note);
      for (const device of matches.devices) {
        if (!isComplete) inIncompletePools.add(device);
        if (device.node === undefined) networked.push(device);
        else ensure(byNode, device.node, () => []).push(device);
      }
    }
    // Whether the scheduler allocates from one depends on its version.
    if (inIncompletePools.size > 0) unjudged.add('a pool of devices that is being updated');
    const selection = { byNode, networked, inIncompletePools, unjudged: [...unjudged] };
    if (budget.steps > 0) entry.last = { version, selection };
    return selection;
  }

  private entryFor(expressions: readonly string[]): Entry {
    const key = JSON.stringify(expressions);
    const entry = this.entries.get(key) ?? {
      selectors: expressions.map(this.compile),
      bySlice: new WeakMap(),
    };
    this.entries.delete(key);
    this.entries.set(key, entry);
    const [oldest = key] = this.entries.keys();
    if (this.entries.size > MAX_ENTRIES) this.entries.delete(oldest);
    return entry;
  }
}

/** A device that cannot be judged is taken to match. */
function matchesIn(slice: SliceInfo, { selectors, bySlice }: Entry, budget: Budget): Matches {
  const known = bySlice.get(slice);
  if (known) return known;
  const unjudged = new Set<string>();
  const devices = slice.devices.filter((device) => {
    const notes = [...(device.unjudged ?? [])];
    for (const selector of selectors) {
      budget.steps -= selector?.cost ?? 0;
      const outcome = selector && budget.steps > 0 ? selector.test(device) : 'unknown';
      if (outcome === 'unknown') notes.push(NOT_EVALUATED);
      // The scheduler never allocates this device, and gives up on the pod if it comes across it.
      if (outcome === 'fails') unjudged.add(FAILS);
      if (outcome === 'fails' || !outcome) return false;
    }
    for (const note of notes) unjudged.add(note);
    return true;
  });
  const matches = { devices, unjudged: [...unjudged] };
  if (budget.steps > 0) bySlice.set(slice, matches);
  return matches;
}
