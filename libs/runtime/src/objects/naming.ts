import { hash, randomInt } from 'node:crypto';
import type { KubeObject } from '@tutti/kube';

const HASH_LENGTH = 10;
/** Kubernetes' alphabet for generated names, which spells no words. */
const SUFFIX_ALPHABET = 'bcdfghjklmnpqrstvwxz2456789';

/**
 * A short digest of JSON data, whatever the order of its keys. Digests are stored in children, and a
 * changed one replaces them: this function's results must never change.
 */
export function hashOf(value: unknown): string {
  const canonical = JSON.stringify([value], (_key, part: unknown) =>
    typeof part === 'object' && part !== null && !Array.isArray(part)
      ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1)))
      : part,
  );
  return hash('sha256', canonical, 'hex').slice(0, HASH_LENGTH);
}

/** A name that fits stays as it is. A longer one is cut and given a digest, so that it stays distinct. */
export function shorten(name: string, maxLength: number): string {
  if (name.length <= maxLength) return name;
  return `${name.slice(0, maxLength - HASH_LENGTH - 1).replace(/[-._]+$/, '')}-${hashOf(name)}`;
}

/** Pods are named here and not by `generateName`, so that one whose creation went unanswered can be found. */
export function randomSuffix(length: number): string {
  return Array.from({ length }, () => SUFFIX_ALPHABET.charAt(randomInt(SUFFIX_ALPHABET.length))).join('');
}

/** A sort order that does not depend on the cache's, nor on the locale. */
export function byName(a: KubeObject, b: KubeObject): number {
  return a.metadata.name < b.metadata.name ? -1 : 1;
}
