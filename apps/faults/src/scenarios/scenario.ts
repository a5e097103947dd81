import { isDeleting } from '@tutti/kube';
import { findCondition } from '@tutti/testing';
import type { Dice } from '../dice.ts';
import type { Violation } from '../invariants.ts';
import type { AnyObject } from '../kinds.ts';
import type { Plot } from '../plot.ts';

export interface Step {
  name: string;
  /** What the user does. It is repeated while the API server is down, so it must bear that. */
  act(plot: Plot): Promise<unknown>;
  /** When the clean run has carried it out. Every other run must reach the clean run's very state. */
  isDone(plot: Plot): boolean;
  /** The most live pods that one owner may have meanwhile. */
  maxPods: number;
  /** It rests on what Velero does not restore: a pod that has ended, or a status. */
  skipsVelero?: true;
}

/** What a careless user does in the midst of a step. */
export interface Mischief {
  during: string;
  maxPods: number;
  moves: readonly ((plot: Plot, dice: Dice) => Promise<unknown>)[];
  /** Asks again for what the step asked for. */
  repent(plot: Plot): Promise<unknown>;
}

export interface Scenario {
  name: string;
  /** Adds nodes and decoys. */
  prepare(plot: Plot): Promise<unknown>;
  /** The one node that the manager may change. */
  drains?(plot: Plot): string;
  steps: readonly Step[];
  mischief: Mischief;
  /** Gives up what its pods hold, before they are ended on purpose. */
  releaseResults?(plot: Plot): void;
  /** Its own invariants. */
  check?(plot: Plot): Violation | undefined;
  /** What belongs to its state, and is in no object. */
  facts?(plot: Plot): string[];
}

export function isReady(object: AnyObject | undefined): boolean {
  const ready = findCondition(object, 'Ready');
  return ready?.status === 'True' && ready.observedGeneration === object?.metadata.generation;
}

/** As an impatient user would, it leaves the old children to the garbage collector. */
export async function recreate(
  plot: Plot,
  object: AnyObject | undefined,
  create: () => Promise<unknown>,
): Promise<void> {
  if (object) {
    await plot.delete(object);
    await plot.until(`${object.kind} ${object.metadata.name} to go`, () => !plot.has(object));
  }
  await create();
}

export async function deleteChild(plot: Plot, dice: Dice): Promise<void> {
  const children = plot.objects.filter((each) => each.metadata.ownerReferences && !isDeleting(each));
  const kinds = [...new Set(children.map(({ kind }) => kind))].sort();
  if (kinds.length === 0) return;
  const kind = dice.pick(kinds);
  await plot.delete(dice.pick(children.filter((child) => child.kind === kind)));
}
