import type { CustomResourceDefinition } from '@tutti/kube';
import { listOf } from '../wording.ts';
import type { CustomKind } from './custom-kind.ts';
import { PRESERVE_UNKNOWN, type Schema, schemaOf } from './openapi.ts';

/** Why the controller cannot work with an installed CRD, completing "it ..."; undefined when it can. */
export function incompatibilityOf(kind: CustomKind, crd: CustomResourceDefinition): string | undefined {
  const version = crd.spec.versions.find(({ name, served }) => served && name === kind.version);
  if (!version) return `does not serve version ${kind.version}`;
  if (Boolean(version.subresources?.status) !== kind.statusSubresource) {
    return kind.statusSubresource
      ? 'lacks the status subresource'
      : 'has a status subresource that ours lacks';
  }
  const installed = (version.schema?.openAPIV3Schema ?? { [PRESERVE_UNKNOWN]: true }) as Schema;
  const pruned = prunedFields({ properties: { status: schemaOf(kind.status) } }, installed, []);
  if (pruned.length === 0) return undefined;
  return `would drop ${listOf(pruned)}`;
}

function prunedFields(ours: Schema, installed: Schema, path: string[]): string[] {
  if (ours.items) return installed.items ? prunedFields(ours.items, installed.items, path) : [];
  return Object.entries(ours.properties ?? {}).flatMap(([name, field]) => {
    const declared = installed.properties?.[name];
    if (declared) return prunedFields(field, declared, [...path, name]);
    return installed[PRESERVE_UNKNOWN] || installed.additionalProperties ? [] : [[...path, name].join('.')];
  });
}
