import {
  type CustomResourceDefinition,
  CustomResourceDefinitions,
  isDeleting,
  type KubeObject,
  resourceName,
} from '@tutti/kube';
import { fieldPath, type Fields, isFields } from '../children/last-applied.ts';
import { crdOf } from '../kinds/crd.ts';
import type { CustomKind } from '../kinds/custom-kind.ts';
import { PRESERVE_UNKNOWN, type Schema } from '../kinds/openapi.ts';
import { contains } from '../objects/compare.ts';
import type { ClusterReader } from './cluster-reader.ts';
import type { CrdPlan } from './report.ts';

/** What applying Tutti's CRD does to one kind and its stored objects. */
export class CrdSwap {
  private constructor(
    readonly kind: CustomKind,
    readonly plan: CrdPlan,
    /** Whether the API server can list the kind in Tutti's version now. */
    readonly isServed: boolean,
    private readonly schema: Schema,
  ) {}

  static async of(reader: ClusterReader, kind: CustomKind): Promise<CrdSwap> {
    const name = resourceName(kind);
    const installed = await reader.find(CustomResourceDefinitions, { name });
    const ours = (crdOf(kind) as unknown as CustomResourceDefinition).spec;
    const schema = ours.versions[0]?.schema?.openAPIV3Schema as Schema;
    if (!installed) return new CrdSwap(kind, { name, action: 'create' }, false, schema);
    const isServed =
      installed.spec.scope === ours.scope &&
      installed.spec.versions.some(({ name, served }) => served && name === kind.version);
    const action = contains(installed.spec, ours) ? 'keep' : 'replace';
    return new CrdSwap(
      kind,
      { name, action, problem: obstacleOf(kind, installed, ours.scope) },
      isServed,
      schema,
    );
  }

  /** An object as the API server would return it afterwards, and the paths of the fields that it would drop. */
  convert({ apiVersion, kind, metadata, ...body }: KubeObject): { object: KubeObject; dropped: string[] } {
    const dropped: string[] = [];
    return {
      object: { apiVersion, kind, metadata, ...(conform(body, this.schema, '', dropped) as Fields) },
      dropped,
    };
  }
}

function obstacleOf(kind: CustomKind, crd: CustomResourceDefinition, scope: string): string | undefined {
  if (isDeleting(crd)) return 'It is being deleted, and its objects with it';
  if (crd.spec.scope !== scope)
    return `Its scope is ${crd.spec.scope} and Tutti's is ${scope}. Kubernetes cannot change that, so its objects were not planned`;
  if (!crd.spec.versions.some(({ name, served }) => served && name === kind.version))
    return `It does not serve ${kind.version}, the only version that Tutti knows, so its objects were not planned`;
  const others = crd.status?.storedVersions?.filter((version) => version !== kind.version) ?? [];
  if (others.length === 0) return undefined;
  return `Objects may be stored as ${others.join(', ')}, so Kubernetes will refuse Tutti's CRD. Migrate the storage to ${kind.version} first`;
}

/** Prunes and defaults as the API server does on every read and write. A value of the wrong type stays. */
function conform(value: unknown, schema: Schema, path: string, dropped: string[]): unknown {
  const { items, properties = {}, additionalProperties: values } = schema;
  if (Array.isArray(value))
    return items ? value.map((item, index) => conform(item, items, `${path}[${index}]`, dropped)) : value;
  if (!isFields(value) || schema.type !== 'object') return value;
  const fields = new Map<string, unknown>();
  for (const [name, part] of Object.entries(value)) {
    const inner = Object.hasOwn(properties, name) ? properties[name] : values;
    if (typeof inner === 'object') {
      if (part !== null || inner.nullable)
        fields.set(name, conform(part, inner, fieldPath(path, name), dropped));
    } else if (inner === true || schema[PRESERVE_UNKNOWN]) fields.set(name, part);
    else dropped.push(fieldPath(path, name));
  }
  for (const [name, inner] of Object.entries(properties))
    if (!fields.has(name) && inner.default !== undefined)
      fields.set(name, conform(inner.default, inner, '', []));
  return Object.fromEntries(fields);
}
