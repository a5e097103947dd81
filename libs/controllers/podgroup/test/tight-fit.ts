import type { Node } from '@tutti/kube';
import { randomFrom } from '../src/placement/fill.ts';
import { modelNode } from './model-cluster.ts';

type Size = Record<'cpu' | 'memory', number>;

/** The requests of a gang of a few kinds of pod, and nodes that were cut to hold it with almost nothing to spare. */
export function tightFit(seed: number): { sizes: Size[]; nodes: Node[] } {
  const random = randomFrom(seed);
  const below = (limit: number): number => Math.floor(random() * limit);
  const some = <T>(length: number, draw: () => T): T[] => Array.from({ length }, draw);
  const kinds = some(4, () => ({ cpu: 2 + below(12), memory: 2 + below(30) }));
  const mixes = some(2, () => some(2 + below(4), () => kinds[below(4)]!));
  const loads = some(16, () => mixes[below(2)]!);
  const nodes = loads.map((load, index) => {
    const room = (name: keyof Size): number => load.reduce((sum, size) => sum + size[name], below(2));
    return modelNode(`n${index}`, { cpu: room('cpu'), memory: room('memory') });
  });
  return { sizes: loads.flat(), nodes };
}
