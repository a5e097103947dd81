import type { Pod } from '@tutti/kube';
import { allows, type Constraints, constraintsOf, type NodeInfo } from './constraints.ts';
import { addTo, type ResourceList, requestsOf, timesIn } from './resources.ts';

/** Pods that the scheduler cannot tell apart. */
export interface PodShape {
  id: string;
  /** Equal for pods that may go to the same nodes. */
  placement: string;
  requests: ResourceList;
  constraints: Constraints;
}

export interface NodeCapacity {
  info: NodeInfo;
  free: ResourceList;
}

interface Batch {
  shape: PodShape;
  count: number;
}

export interface Fit {
  placed: number;
  /** The resources that kept the others out. None, if no node is allowed to them. */
  lacking: string[];
}

// Cached pods never change, and each waiting one is looked at in every pass.
const shapes = new WeakMap<Pod, PodShape>();

export function shapeOf(pod: Pod): PodShape {
  let shape = shapes.get(pod);
  if (!shape) {
    const parts = { requests: requestsOf(pod.spec), constraints: constraintsOf(pod.spec) };
    shapes.set(
      pod,
      (shape = { id: JSON.stringify(parts), placement: JSON.stringify(parts.constraints), ...parts }),
    );
  }
  return shape;
}

/** The free room of each node at one moment. */
export class Capacity {
  private readonly fits = new Map<string, Fit>();

  constructor(
    private readonly slots: readonly NodeCapacity[],
    /** By placement: the places in `slots` of the nodes that it may go to. */
    private readonly allowed = new Map<string, number[]>(),
  ) {}

  /** The places of the nodes that any of these pods may go to. */
  nodesFor(pods: readonly PodShape[]): Set<number> {
    return new Set([...new Set(pods.map((shape) => this.allowedFor(shape)))].flat());
  }

  /** The resources of which the nodes for these pods have, in sum, less than wanted. */
  shortOf(wanted: ResourceList, pods: readonly PodShape[]): string[] {
    const names = Object.keys(wanted)
      .filter((name) => (wanted[name] ?? 0) > 0)
      .sort();
    const nodes = names.length > 0 ? [...this.nodesFor(pods)] : [];
    const sumOf = (name: string): number =>
      nodes.reduce((total, node) => total + Math.max(this.slots[node]?.free[name] ?? 0, 0), 0);
    return names.filter((name) => sumOf(name) < (wanted[name] ?? 0));
  }

  /**
   * Exact for like pods, where the order cannot matter. Of unlike ones the choosiest and largest go first, each
   * to the emptiest node, which is what the scheduler prefers too.
   */
  fit(pods: readonly PodShape[]): Fit {
    const batches = batchesOf(pods);
    const id = batches
      .map(({ shape, count }) => `${count}${shape.id}`)
      .sort()
      .join();
    const fit = this.fits.get(id) ?? this.place(batches);
    this.fits.set(id, { placed: fit.placed, lacking: fit.lacking });
    return fit;
  }

  /** What is left once these pods are placed, as far as they can be. */
  after(pods: readonly PodShape[]): Capacity {
    return new Capacity(this.place(batchesOf(pods)).slots, this.allowed);
  }

  private place(batches: readonly Batch[]): Fit & { slots: NodeCapacity[] } {
    const slots = [...this.slots];
    const placesFor = (shape: PodShape): number[] =>
      this.allowedFor(shape).map((node) => timesIn(slots[node]?.free ?? {}, shape.requests));
    const ordered = batches
      .map((batch) => ({ ...batch, capacity: batches.length > 1 ? sum(placesFor(batch.shape)) : 0 }))
      .sort((a, b) => a.capacity - b.capacity || (a.shape.id < b.shape.id ? -1 : 1));

    let placed = 0;
    const lacking = new Set<string>();
    for (const { shape, count } of ordered) {
      const nodes = this.allowedFor(shape);
      const taken = spread(placesFor(shape), count);
      nodes.forEach((node, index) => {
        const [slot, times] = [slots[node], taken[index]];
        if (!slot || !times) return;
        const free = { ...slot.free };
        addTo(free, shape.requests, -times);
        slots[node] = { ...slot, free };
      });
      placed += sum(taken);
      if (sum(taken) < count) for (const name of scarcest(slots, nodes, shape)) lacking.add(name);
    }
    return { placed, lacking: [...lacking].sort(), slots };
  }

  private allowedFor({ constraints, placement: id }: PodShape): number[] {
    const nodes =
      this.allowed.get(id) ?? this.slots.flatMap(({ info }, node) => (allows(info, constraints) ? node : []));
    this.allowed.set(id, nodes);
    return nodes;
  }
}

/** How many go to each node, if each pod takes the one with the most places left. */
export function spread(places: readonly number[], count: number): number[] {
  if (sum(places) <= count) return [...places];
  const above = (level: number): number =>
    places.reduce((total, each) => total + Math.max(each - level, 0), 0);
  let [low, high] = [0, places.reduce((most, each) => Math.max(most, each), 0)];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (above(middle) <= count) high = middle;
    else low = middle + 1;
  }
  let left = count - above(low);
  return places.map((each) => Math.max(each - low, 0) + Number(each >= low && left > 0 && left-- > 0));
}

/** What every node lacks for one more pod, or else what any does. */
function scarcest(
  slots: readonly NodeCapacity[],
  nodes: readonly number[],
  { requests }: PodShape,
): string[] {
  const lacks = (name: string) => (node: number) => (slots[node]?.free[name] ?? 0) < (requests[name] ?? 0);
  const everywhere = Object.keys(requests).filter((name) => nodes.length > 0 && nodes.every(lacks(name)));
  return everywhere.length > 0 ? everywhere : Object.keys(requests).filter((name) => nodes.some(lacks(name)));
}

function batchesOf(pods: readonly PodShape[]): Batch[] {
  const batches = new Map<string, Batch>();
  for (const shape of pods) batches.set(shape.id, { shape, count: (batches.get(shape.id)?.count ?? 0) + 1 });
  return [...batches.values()];
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
}
