import { stringify } from 'yaml';
import { code, table } from './markdown.ts';

export type JsonSchema = Record<string, unknown>;

/** One chart value. Without a default it is allowed, but left out of values.yaml. */
interface Value {
  description: string;
  schema: JsonSchema;
  fallback: unknown;
  /** The templates can do without it, as after `helm upgrade --reuse-values` from a chart that lacked it. */
  optional?: boolean;
}

interface Group {
  members: ValueTree;
}

/** The one source of values.yaml, values.schema.json and the reference page. */
export type ValueTree = Record<string, Value | Group>;

export function value(schema: JsonSchema, fallback: unknown, description: string): Value {
  return { schema, fallback, description };
}

export function group(members: ValueTree): Group {
  return { members };
}

/** An object that refuses a misspelt key. */
export function closed(properties: Record<string, JsonSchema>, required: string[] = []): JsonSchema {
  return {
    type: 'object',
    additionalProperties: false,
    properties,
    ...(required.length > 0 && { required }),
  };
}

export function schemaOfValues(tree: ValueTree): JsonSchema {
  const entries = Object.entries(tree);
  const properties = entries.map(([name, node]): [string, JsonSchema] => [
    name,
    'members' in node ? schemaOfValues(node.members) : { description: node.description, ...node.schema },
  ]);
  // Helm removes a key that is set to null. The templates can do without a map or most lists.
  const needed = entries.filter(
    ([, node]) =>
      'members' in node ||
      node.schema.minItems ||
      !(node.optional || ['object', 'undefined'].includes(typeof node.fallback)),
  );
  return closed(
    Object.fromEntries(properties),
    needed.map(([name]) => name),
  );
}

export function valuesYaml(tree: ValueTree, depth = 0): string {
  const blocks = Object.entries(tree).flatMap(([name, node]) => {
    if ('members' in node)
      return `${name}:\n${valuesYaml(node.members, depth + 1).replace(/^(?=.)/gm, '  ')}`;
    if (node.fallback === undefined) return [];
    const comment = node.description.replace(/(.{1,100})(?:\s+|$)/g, '# $1\n');
    return comment + stringify({ [name]: node.fallback }, { singleQuote: true });
  });
  return blocks.join(depth === 0 ? '\n' : '');
}

export function valuesTable(tree: ValueTree): string {
  const rows = (members: ValueTree, prefix: string): string[][] =>
    Object.entries(members).flatMap(([name, node]) => {
      if ('members' in node) return rows(node.members, `${prefix}${name}.`);
      const fallback = node.fallback === undefined ? '' : code(JSON.stringify(node.fallback));
      return [[code(prefix + name), fallback, node.description]];
    });
  return table(['Value', 'Default', 'Meaning'], rows(tree, ''));
}
