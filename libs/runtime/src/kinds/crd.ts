import { resourceName } from '@tutti/kube';
import { z } from 'zod';
import type { CustomKind } from './custom-kind.ts';

/** An OpenAPI schema as a CRD holds it. */
export interface Schema {
  [keyword: string]: unknown;
  type?: string;
  description?: string;
  properties?: Record<string, Schema>;
  required?: string[];
  items?: Schema;
  additionalProperties?: Schema | boolean;
}

export const PRESERVE_UNKNOWN = 'x-kubernetes-preserve-unknown-fields';

/** zod spells out the range of an integer type; in a CRD the format says that. */
const IMPLIED_BOUNDS: unknown[] = [-(2 ** 31), 2 ** 31 - 1, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER];

export function schemaOf(schema: z.ZodType): Schema {
  return structural(z.toJSONSchema(schema, { target: 'openapi-3.0', io: 'input' }) as Schema);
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
  const { group, plural, shortNames, categories, annotations, scale, columns, description, rules } = kind;
  const subresources = { ...(kind.statusSubresource && { status: {} }), ...(scale && { scale }) };
  const openAPIV3Schema: Schema = {
    description,
    type: 'object',
    ...(!kind.spec.safeParse({}).success && { required: ['spec'] }),
    'x-kubernetes-validations': rules,
    properties: {
      apiVersion: { type: 'string' },
      kind: { type: 'string' },
      metadata: { type: 'object' },
      spec: schemaOf(kind.spec),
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
