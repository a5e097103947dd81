import { resourceName } from '@tutti/kube';
import * as z from 'zod';
import type { CustomKind } from './custom-kind.ts';
import type { Rule } from './schemas.ts';
import { withSizeLimits } from './sizes.ts';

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

/** With `required`, an object that was stored without a spec could lose no finalizer. */
const HAS_SPEC: Rule = {
  rule: 'has(self.spec) || oldSelf.hasValue() && !has(oldSelf.value().spec)',
  message: 'spec is required',
  optionalOldSelf: true,
};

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

export function crdOf(kind: CustomKind): Record<string, unknown> {
  const { group, plural, shortNames, categories, annotations, scale, columns, description } = kind;
  const rules = [...(kind.spec.safeParse({}).success ? [] : [HAS_SPEC]), ...(kind.rules ?? [])];
  const subresources = { ...(kind.statusSubresource && { status: {} }), ...(scale && { scale }) };
  const openAPIV3Schema: Schema = {
    description,
    type: 'object',
    'x-kubernetes-validations': rules.length > 0 ? rules : undefined,
    properties: {
      apiVersion: { type: 'string' },
      kind: { type: 'string' },
      metadata: { type: 'object' },
      spec: specSchemaOf(kind.spec),
      status: schemaOf(kind.status),
    },
  };
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: resourceName(kind), annotations },
    spec: {
      group,
      names: {
        kind: kind.kind,
        listKind: `${kind.kind}List`,
        plural,
        singular: kind.kind.toLowerCase(),
        shortNames,
        categories,
      },
      scope: kind.namespaced ? 'Namespaced' : 'Cluster',
      versions: [
        {
          name: kind.version,
          served: true,
          storage: true,
          subresources: Object.keys(subresources).length > 0 ? subresources : undefined,
          additionalPrinterColumns: columns,
          schema: { openAPIV3Schema },
        },
      ],
    },
  };
}
