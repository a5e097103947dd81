import { apiVersionOf, resourceName } from '@tutti/kube';
import { featureFlag } from '@tutti/manager';
import {
  type ControllerDescriptor,
  type CustomKind,
  type Feature,
  permissionsOf,
  type Rule,
  type Schema,
  schemaOf,
  withAllFeatures,
} from '@tutti/runtime';
import { rightInWords } from './author-policy.ts';
import { pathOf } from './field-changes.ts';
import { code, page, table } from './markdown.ts';
import { switchPathOf } from './switches.ts';

export function apiReferenceOf(controller: ControllerDescriptor, hasReasons: boolean): string {
  const { name, features = [] } = controller;
  const reasons = hasReasons ? ` [Reasons](${name}-reasons.md) explains its conditions and Events.` : '';
  return page(
    `# API reference: ${name}`,
    `The [controller's page](../controllers/${name}.md) says how it behaves.${reasons}`,
    ...(features.length > 0 ? ['## Features', featureTable(name, features)] : []),
    ...withAllFeatures(controller).kinds.flatMap(kindSection),
    ...authorRightsSection(controller),
    '## Permissions',
    permissionTable(controller),
    ...features.flatMap((feature) => {
      const permissions = permissionTable(feature);
      return permissions ? [`### With ${code(feature.name)}`, permissions] : [];
    }),
  );
}

function featureTable(controller: string, features: readonly Feature[]): string {
  const rows = features.map(({ name, enabledByDefault, kinds = [], description }) => [
    code(switchPathOf(controller, name)),
    code(featureFlag(controller, name)),
    enabledByDefault ? 'on' : 'off',
    kinds.map((kind) => code(resourceName(kind))).join(', '),
    description,
  ]);
  return table(['Chart value', 'Flag', 'Default', 'Kinds', 'Meaning'], rows);
}

function authorRightsSection(controller: ControllerDescriptor): string[] {
  const rows = (withAllFeatures(controller).authorRights ?? []).map((right) => [
    code(resourceName(right.kind)),
    right.fields.map((field) => code(pathOf(field))).join(', '),
    rightInWords(right),
    right.because,
  ]);
  if (rows.length === 0) return [];
  return [
    '## Rights that authors need',
    '[Security](../security.md#no-more-power-than-the-author-has) says when these are checked.',
    table(['Kind', 'Fields', 'Right', 'Why'], rows),
  ];
}

/** Empty for a part that needs no permission. */
function permissionTable(part: ControllerDescriptor | Feature): string {
  const rows = permissionsOf(part).map(
    ({ resource, subresource, verbs, names, namespace, allNamespaces }) => [
      code(resourceName(resource) + (subresource ? `/${subresource}` : '')),
      verbs.join(', ') + (allNamespaces ? ' (in all namespaces, also with `namespaces`)' : ''),
      [...(names ?? []).map(code), ...(namespace ? [`namespace ${code(namespace)}`] : [])].join(', '),
    ],
  );
  return rows.length > 0 ? table(['Resource', 'Verbs', 'Limited to'], rows) : '';
}

function kindSection(kind: CustomKind): string[] {
  const subresources = [kind.statusSubresource && 'status', kind.scale && 'scale'].filter(Boolean);
  const facts = [
    kind.namespaced ? 'Namespaced' : 'Cluster-scoped',
    `subresources: ${subresources.join(' and ') || 'none'}`,
    `in kubectl: ${[resourceName(kind), ...(kind.shortNames ?? [])].map(code).join(', ')}`,
  ];
  const rows = [
    ...fieldRows('spec', schemaOf(kind.spec), false),
    ...fieldRows('status', schemaOf(kind.status), false),
  ];
  return [
    `## ${kind.kind} (${apiVersionOf(kind)})`,
    `${kind.description} ${facts.join('; ')}.`,
    (kind.rules ?? []).map(({ message }) => `- Rule: ${message}`).join('\n'),
    table(['Field', 'Type', 'Rules', 'Meaning'], rows),
  ];
}

function fieldRows(path: string, schema: Schema, required: boolean): string[][] {
  const inner = schema.items ?? schema;
  const prefix = schema.items ? `${path}[]` : path;
  return [
    [
      code(path),
      typeOf(schema),
      [...(required ? ['required'] : []), ...rulesOf(schema)].join('; '),
      schema.description ?? '',
    ],
    ...Object.entries(inner.properties ?? {}).flatMap(([name, field]) =>
      fieldRows(`${prefix}.${name}`, field, inner.required?.includes(name) ?? false),
    ),
  ];
}

function typeOf({ type, items, additionalProperties }: Schema): string {
  if (items) return `list of ${typeOf(items)}`;
  if (typeof additionalProperties === 'object') return `map of ${typeOf(additionalProperties)}`;
  return type ?? 'integer or string';
}

function rulesOf(schema: Schema): string[] {
  const literal = (value: unknown): string => code(JSON.stringify(value));
  const {
    default: fallback,
    minimum,
    maximum,
    enum: choices,
    items,
    'x-kubernetes-validations': rules = [],
  } = schema;
  return [
    ...(fallback === undefined ? [] : [`default ${literal(fallback)}`]),
    ...(Array.isArray(choices) ? [`one of ${choices.map(literal).join(', ')}`] : []),
    ...(minimum === undefined ? [] : [`at least ${literal(minimum)}`]),
    ...(maximum === undefined ? [] : [`at most ${literal(maximum)}`]),
    ...(rules as Rule[]).map(({ message }) => message),
    ...(items ? rulesOf(items) : []),
  ];
}
