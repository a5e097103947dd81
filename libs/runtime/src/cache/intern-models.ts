import type { KubeObject } from '@tutti/kube';
import { LRUCache } from 'lru-cache';
import { controllerOf } from '../objects/owners.ts';

/** Pods of one template differ by less than this many bytes. */
const ALIKE_WITHIN = 2048;
const BYTES_PER_VALUE = 16;
const MODELS_PER_OWNER = 4;
const MAX_OWNERS = 256;
const FORGET_AFTER_MS = 600_000;

type Templated = KubeObject & { spec?: unknown };

/**
 * Chooses what `intern` compares a new object with. Any sibling would do, except in a rollout: there each pod of the
 * new template would hold its own copy of all that differs from the old one.
 */
export class InternModels<T extends Templated> {
  /** By the owner's uid, one child of each template, for owners whose children differ much. */
  private readonly variants = new LRUCache<string, T[]>({
    max: MAX_OWNERS,
    ttl: FORGET_AFTER_MS,
    ttlAutopurge: true,
  });

  /** A child of the same owner that is much like the object, or else `usual`. */
  choose(object: T, usual: T | undefined): T | undefined {
    const uid = controllerOf(object)?.uid;
    if (!uid || !usual || isAlike(object, usual)) return usual;
    const known = this.variants.get(uid) ?? [];
    const model = known.find((each) => isAlike(object, each));
    // `intern` works in place, so the object is as small as can be by the time that it serves as a model.
    if (!model) {
      const isUsualNew = controllerOf(usual)?.uid === uid && !known.some((each) => isAlike(usual, each));
      this.variants.set(uid, [object, ...(isUsualNew ? [usual] : []), ...known].slice(0, MODELS_PER_OWNER));
    }
    return model ?? usual;
  }
}

function isAlike(fresh: Templated, model: Templated): boolean {
  const copied = ({ metadata: { labels, annotations }, spec }: Templated): unknown => [
    labels,
    annotations,
    spec,
  ];
  return leftOf(ALIKE_WITHIN, copied(fresh), copied(model)) >= 0;
}

/** The budget, less the rough size of what `fresh` has and `model` lacks. It stops counting below zero. */
function leftOf(budget: number, fresh: unknown, model: unknown): number {
  if (fresh === model) return budget;
  if (typeof fresh === 'string') return budget - BYTES_PER_VALUE - fresh.length;
  if (typeof fresh !== 'object' || fresh === null) return budget - BYTES_PER_VALUE;
  const parts = typeof model === 'object' && model !== null ? (model as Record<string, unknown>) : undefined;
  let left = parts ? budget : budget - BYTES_PER_VALUE;
  // `for in` would turn each index into a string.
  if (Array.isArray(fresh)) {
    for (let index = 0; index < fresh.length && left >= 0; index++)
      left = leftOf(left, fresh[index], parts?.[index]);
    return left;
  }
  for (const key in fresh) {
    left = leftOf(left, (fresh as Record<string, unknown>)[key], parts?.[key]);
    if (left < 0) break;
  }
  return left;
}
