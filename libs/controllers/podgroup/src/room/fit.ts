import type { Pod } from '@tutti/kube';
import { allows, type Constraints, constraintsOf, type Site } from './constraints.ts';
import { addTo, type Amounts, requestsOf, timesIn } from './resources.ts';

/** Pods that the scheduler cannot tell apart. */
export interface Shape {
  id: string;
  requests: Amounts;
  constraints: Constraints;
}

export interface Slot {
  site: Site;
  free: Amounts;
}

export interface Fit {
  placed: number;
  /** The resources that kept the others out. None, if no node is allowed to them. */
  lacking: string[];
  /** What is left afterwards. */
  room: Room;
}

// Cached pods never change, and each waiting one is looked at in every pass.
const shapes = new WeakMap<Pod, Shape>();

export function shapeOf(pod: Pod): Shape {
  let shape = shapes.get(pod);
  if (!shape) {
    const parts = { requests: requestsOf(pod.spec), constraints: constraintsOf(pod.spec) };
    shapes.set(pod, (shape = { id: JSON.stringify(parts), ...parts }));
  }
  return shape;
}

/** The free room of each node at one moment. */
export class Room {
  private readonly fits = new Map<string, Fit>();

  constructor(
    private readonly slots: readonly Slot[],
    /** By shape: the places in `slots` of the nodes that it may go to. */
    private readonly allowed = new Map<string, number[]>(),
  ) {}

  /** The places of the nodes that any of these pods may go to. */
  nodesFor(pods: readonly Shape[]): Set<number> {
    return new Set([...new Set(pods.map((shape) => this.allowedFor(shape)))].flat());
  }

  /** The resources of which the nodes for these pods have, in sum, less than wanted. */
  shortOf(wanted: Amounts, pods: readonly Shape[]): string[] {
    const names = Object.keys(wanted).sort();
    const nodes = names.length > 0 ? [...this.nodesFor(pods)] : [];
    const sumOf = (name: string): number =>
      nodes.reduce((sum, node) => sum + Math.max(this.slots[node]?.free[name] ?? 0, 0), 0);
    return names.filter((name) => sumOf(name) < (wanted[name] ?? 0));
  }

  /**
   * Exact for like pods, where the order cannot matter. Of unlike ones the choosiest and largest go first, each
   * to the emptiest node, which is what the scheduler prefers too.
   */
  fit(pods: readonly Shape[]): Fit {
    const counts = new Map<string, { shape: Shape; count: number }>();
    for (const shape of pods) counts.set(shape.id, { shape, count: (counts.get(shape.id)?.count ?? 0) + 1 });
    const id = [...counts]
      .map(([each, { count }]) => `${count}${each}`)
      .sort()
      .join();
    const fit = this.fits.get(id) ?? this.place([...counts.values()]);
    this.fits.set(id, fit);
    return fit;
  }

  private place(batches: readonly { shape: Shape; count: number }[]): Fit {
    const slots = [...this.slots];
    const timesOn = (node: number, { requests }: Shape): number => timesIn(slots[node]?.free ?? {}, requests);
    const capacityFor = (shape: Shape): number =>
      this.allowedFor(shape).reduce((sum, node) => sum + timesOn(node, shape), 0);
    const ordered = batches
      .map((batch) => ({ ...batch, capacity: batches.length > 1 ? capacityFor(batch.shape) : 0 }))
      .sort((a, b) => a.capacity - b.capacity || (a.shape.id < b.shape.id ? -1 : 1));

    let placed = 0;
    const lacking = new Set<string>();
    for (const { shape, count } of ordered) {
      const nodes = this.allowedFor(shape);
      const taken = spread(
        nodes.map((node) => timesOn(node, shape)),
        count,
      );
      nodes.forEach((node, index) => {
        const [slot, times] = [slots[node], taken[index]];
        if (!slot || !times) return;
        const free = { ...slot.free };
        addTo(free, shape.requests, -times);
        slots[node] = { ...slot, free };
      });
      const done = taken.reduce((sum, times) => sum + times, 0);
      placed += done;
      if (done < count)
        for (const name of scarcest(
          nodes.flatMap((node) => slots[node] ?? []),
          shape,
        ))
          lacking.add(name);
    }
    return { placed, lacking: [...lacking].sort(), room: new Room(slots, this.allowed) };
  }

  private allowedFor({ constraints, id }: Shape): number[] {
    const nodes =
      this.allowed.get(id) ?? this.slots.flatMap(({ site }, node) => (allows(site, constraints) ? node : []));
    this.allowed.set(id, nodes);
    return nodes;
  }
}

/** How many go to each node, if each pod takes the one with the most places left. */
export function spread(places: readonly number[], count: number): number[] {
  const above = (level: number): number => places.reduce((sum, each) => sum + Math.max(each - level, 0), 0);
  let [low, high] = [0, places.reduce((most, each) => Math.max(most, each), 0)];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (above(middle) <= count) high = middle;
    else low = middle + 1;
  }
  let left = low > 0 ? count - above(low) : 0;
  return places.map((each) => Math.max(each - low, 0) + Number(each >= low && left > 0 && left-- > 0));
}

/** What every node lacks for one more pod, or else what any does. */
function scarcest(slots: readonly Slot[], { requests }: Shape): string[] {
  const lacks =
    (name: string) =>
    ({ free }: Slot) =>
      (free[name] ?? 0) < (requests[name] ?? 0);
  const somewhere = Object.keys(requests).filter((name) => slots.some(lacks(name)));
  const everywhere = somewhere.filter((name) => slots.every(lacks(name)));
  return everywhere.length > 0 ? everywhere : somewhere;
}
