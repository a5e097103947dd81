import { hash } from 'node:crypto';
import type { KubeObject } from '@tutti/kube';

export const LAST_APPLIED_KEY = 'tutti.operator/last-applied';

/** Keeps the annotation small. The deepest fields beyond this many share one digest. */
const MAX_ENTRIES = 1000;
const OVERFLOW = '(the rest)';
const DIGEST_LENGTH = 8;

export type Fields = Record<string, unknown>;

export function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function fieldPath(parent: string, name: string): string {
  return parent ? `${parent}.${name}` : name;
}

/** As in `containers[worker]`, or `ports[0]` for an item with no name. */
export function itemPath(list: string, { mountPath, name }: Fields, index: number): string {
  return `${list}[${[mountPath, name].find((key): key is string => typeof key === 'string') ?? index}]`;
}

/** One field. The `content` of an object or a list only names its parts, which are nodes of their own. */
interface Node {
  path: string;
  depth: number;
  content: unknown;
}

function nodesOf(value: unknown, path = '', depth = 0): Node[] {
  if (value === undefined || value === null) return [];
  if (typeof value !== 'object') return [{ path, depth, content: value }];
  const parts: [string, unknown][] = Array.isArray(value)
    ? value.flatMap((item: unknown, index) => (isFields(item) ? [[itemPath(path, item, index), item]] : []))
    : Object.entries(value)
        .filter(([, part]) => part !== undefined && part !== null)
        .sort(([a], [b]) => (a < b ? -1 : 1))
        .map(([name, part]) => [fieldPath(path, name), part]);
  const content = Array.isArray(value) && parts.length === 0 ? value : parts.map(([part]) => part);
  return [{ path, depth, content }, ...parts.flatMap(([part, inner]) => nodesOf(inner, part, depth + 1))];
}

function digest(value: unknown): string {
  return hash('sha256', JSON.stringify(value), 'base64url').slice(0, DIGEST_LENGTH);
}

function entryOf({ path, content }: Omit<Node, 'depth'>): string {
  return digest(path) + digest([path, content]);
}

function parseEntries(text: string): Map<string, string[]> {
  const entries = new Map<string, string[]>();
  for (const entry of text.split(' ')) {
    const path = entry.slice(0, DIGEST_LENGTH);
    entries.set(path, [...(entries.get(path) ?? []), entry]);
  }
  return entries;
}

/**
 * What was last written to a child: for each field a digest of its path, and one of its value. It tells a change in the
 * spec from a change by somebody else, and unlike kubectl's annotation it holds no value.
 */
export class LastApplied {
  private parsed?: Map<string, string[]>;

  private constructor(readonly text: string) {}

  /** By the digest of their path. Most records are only compared as text. */
  private get entries(): Map<string, string[]> {
    return (this.parsed ??= parseEntries(this.text));
  }

  /** Undefined for a child that another operator, or an earlier release, wrote last. */
  static read({ metadata }: KubeObject): LastApplied | undefined {
    const text = metadata.annotations?.[LAST_APPLIED_KEY];
    return text === undefined ? undefined : new LastApplied(text);
  }

  /**
   * The record after `wanted` is written over `stored`. What is under a `kept` path is not written, and keeps its
   * entry. No digest is made of a value whose path matches `confidential`, so it always counts as changed.
   */
  static after(
    wanted: Fields,
    {
      stored,
      kept = [],
      confidential,
    }: { stored?: KubeObject; kept?: readonly string[]; confidential?: RegExp },
  ): LastApplied {
    const previous = stored && LastApplied.read(stored);
    const storedPaths = kept.length > 0 ? nodesOf(stored).map(({ path }) => path) : [];
    // A child that is taken over counts as made from the spec, in the fields that it has.
    const present = new Set(previous ? [] : storedPaths);
    const isKept = (path: string): boolean =>
      kept.some((parent) => path.startsWith(parent) && ['', '.', '['].includes(path.charAt(parent.length)));
    const carriedOver = (path: string): string[] => previous?.entries.get(digest(path)) ?? [];
    const entries = nodesOf(wanted)
      .sort((a, b) => a.depth - b.depth)
      .flatMap((node) => {
        if (isKept(node.path) && !present.has(node.path)) return carriedOver(node.path);
        return confidential?.test(node.path) ? digest(node.path) : entryOf(node);
      });
    const unique = [...new Set([...entries, ...storedPaths.filter(isKept).flatMap(carriedOver)])];
    const rest = unique.splice(MAX_ENTRIES);
    if (rest.length > 0) unique.push(entryOf({ path: OVERFLOW, content: rest }));
    return new LastApplied(unique.join(' '));
  }

  /** Whether the field was written, with whatever value. */
  hasField(path: string): boolean {
    return this.entries.has(digest(path));
  }

  /** Whether this is the value that was written. `next` is the record that is to replace this one. */
  hasValue(path: string, value: unknown, next: LastApplied): boolean {
    const overflowOf = ({ entries }: LastApplied): string | undefined => entries.get(digest(OVERFLOW))?.[0];
    const isRestSame = overflowOf(this) !== undefined && overflowOf(this) === overflowOf(next);
    return nodesOf(value, path).every(
      (node) => this.entries.get(digest(node.path))?.includes(entryOf(node)) ?? isRestSame,
    );
  }
}
