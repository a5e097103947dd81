// Commit 5497f89 digested a spec as it was written, and its pods keep those digests for life. Once `cpu: 1000m` has
// become `1`, they cannot be computed from the spec alone. Nor can the new digests be noted beside them, since one
// covers the password. So the status records the spelling without the text, and the spec is put back into it.
import { hashOf, revisionOf } from '@tutti/runtime';
import { type PodPolicy, podPolicy, type ServerSpec } from '../api/schemas.ts';
import type { Revisions } from './revision.ts';

/** Stands for text that can be written in one way only, and may be a secret. */
const TEXT = '*';
/** The text under these can be written in several ways, or left out. */
const RESPELLABLE = new Set(['limits', 'requests', 'sizeLimit', 'divisor', 'protocol']);

/** The digests of 5497f89. */
export function legacyRevisions(spec: ServerSpec): Revisions {
  const { repository, version, zookeeper_connect, log_pvc_name, lib_pvc_name, datasource } = spec;
  const { envs = [], initContainers = [], ...policy } = spec.pod ?? {};
  const namesOf = (items: readonly { name: string }[]): string[] => items.map((item) => item.name);
  const revision = hashOf({
    ...withoutEmpty({ repository, version, zookeeper_connect, log_pvc_name, lib_pvc_name }),
    pod: withoutEmpty({ ...policy, envs: namesOf(envs), initContainers: namesOf(initContainers) }),
  });
  return { revision, envRevision: hashOf({ datasource, envs, ...withoutEmpty({ initContainers }) }) };
}

function withoutEmpty(fields: Record<string, string | number | object | undefined>): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(fields).filter(
      ([, value]) => typeof value === 'number' || Object.keys(value ?? {}).length > 0,
    ),
  );
}

/** The settings as JSON, with only their structure, numbers, booleans, quantities and empty values. */
export function spellingOf(pod: PodPolicy = {}): string {
  return JSON.stringify(withoutText(pod));
}

function withoutText(value: unknown): unknown {
  if (typeof value === 'string' && value !== '') return TEXT;
  return mapParts(value, (part, key) => (RESPELLABLE.has(key) ? part : withoutText(part)));
}

/** The digests of 5497f89 for this spec in that spelling. None if it is no spelling of this spec. */
export function legacyRevisionsAs(spelling: string | undefined, spec: ServerSpec): Revisions[] {
  if (spelling === undefined) return [];
  const pod = podPolicy.safeParse(withText(parse(spelling), spec.pod)).data;
  return pod && revisionOf(pod) === revisionOf(spec.pod) ? [legacyRevisions({ ...spec, pod })] : [];
}

function withText(spelling: unknown, source: unknown): unknown {
  if (spelling === TEXT) return source;
  return mapParts(spelling, (part, key) =>
    withText(part, (source as Record<string, unknown> | undefined)?.[key]),
  );
}

/** Maps the items of a list or the fields of an object. Any other value stays. */
function mapParts(value: unknown, map: (part: unknown, key: string) => unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const parts = Object.entries(value).map(([key, part]) => [key, map(part, key)] as const);
  return Array.isArray(value) ? parts.map(([, part]) => part) : Object.fromEntries(parts);
}

/** Whoever may write the status can put anything there. */
function parse(spelling: string): unknown {
  try {
    return JSON.parse(spelling);
  } catch {
    return undefined;
  }
}
