import type { Schema } from './crd.ts';

/** For each list and map in a spec whose schema sets no limit of its own. */
const MAX_ENTRIES = 1_000;

/** The schema, with a limit on every list and map that it declares. */
export function withSizeLimits(schema: Schema): Schema {
  const { items, properties, additionalProperties: values } = schema;
  return {
    ...schema,
    ...(items && { items: withSizeLimits(items), maxItems: schema.maxItems ?? MAX_ENTRIES }),
    ...(typeof values === 'object' && {
      additionalProperties: withSizeLimits(values),
      maxProperties: schema.maxProperties ?? MAX_ENTRIES,
    }),
    ...(properties && {
      properties: Object.fromEntries(
        Object.entries(properties).map(([name, field]) => [name, withSizeLimits(field)]),
      ),
    }),
  };
}

/** Names the first list or map in a value that is past its limit. Other faults are passed over. */
export function findOversized(schema: Schema, value: unknown, path: string): string | undefined {
  if (typeof value !== 'object' || value === null) return undefined;
  const { items, properties, additionalProperties: values, maxItems, maxProperties } = schema;
  const limit = Array.isArray(value) ? maxItems : maxProperties;
  const keys = Object.keys(value);
  if (limit !== undefined && keys.length > limit)
    return `${path}: it has ${keys.length} entries, and may have at most ${limit}`;
  for (const key of keys) {
    const inner = items ?? properties?.[key] ?? values;
    if (typeof inner !== 'object') continue;
    const fault = findOversized(inner, (value as Record<string, unknown>)[key], `${path}.${key}`);
    if (fault) return fault;
  }
  return undefined;
}
