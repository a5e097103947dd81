import * as z from 'zod';

/** An OpenAPI schema as a CRD holds it. */
export interface Schema {
  [keyword: string]: unknown;
  type?: string;
  description?: string;
  properties?: Record<string, Schema>;
  required?: string[];
  items?: Schema;
  additionalProperties?: Schema | boolean;
  maxItems?: number;
  maxProperties?: number;
}

export const PRESERVE_UNKNOWN = 'x-kubernetes-preserve-unknown-fields';

/** zod spells out the range of an integer type; in a CRD the format says that. */
const IMPLIED_BOUNDS: unknown[] = [-(2 ** 31), 2 ** 31 - 1, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER];

export function schemaOf(schema: z.ZodType): Schema {
  return structural(z.toJSONSchema(schema, { target: 'openapi-3.0', io: 'input' }) as Schema);
}

const specSchemas = new WeakMap<z.ZodType, Schema>();

export function specSchemaOf(spec: z.ZodType): Schema {
  const schema = specSchemas.get(spec) ?? withSizeLimits(schemaOf(spec));
  specSchemas.set(spec, schema);
  return schema;
}

/** Rewrites what zod emits into the subset that Kubernetes calls structural. */
function structural(source: Schema): Schema {
  const { properties, items, additionalProperties, ...rest } = source;
  const schema: Schema = rest;
  if (IMPLIED_BOUNDS.includes(schema.minimum)) delete schema.minimum;
  if (IMPLIED_BOUNDS.includes(schema.maximum)) delete schema.maximum;
  if (schema['x-kubernetes-int-or-string']) schema.anyOf = [{ type: 'integer' }, { type: 'string' }];
  if (items) schema.items = structural(items);
  if (properties && Object.keys(properties).length > 0) {
    schema.properties = Object.fromEntries(
      Object.entries(properties).map(([name, field]) => [name, structural(field)]),
    );
  }
  if (typeof additionalProperties === 'object') {
    if (Object.keys(additionalProperties).length === 0) schema[PRESERVE_UNKNOWN] = true;
    else schema.additionalProperties = structural(additionalProperties);
  }
  return schema;
}

/** For each list and map in a spec whose schema sets no limit of its own. */
const MAX_ENTRIES = 1_000;

/** The schema, with a limit on every list and map that it declares. */
function withSizeLimits(schema: Schema): Schema {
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
