import {
  type DraftMeta,
  type JsonPatch,
  type KubeClient,
  type KubeObject,
  type Resource,
  resourcePath,
} from '@tutti/kube';
import { hashOf } from '../objects/naming.ts';
import type { Fields } from './last-applied.ts';

interface Written {
  metadata: Pick<DraftMeta, 'labels' | 'annotations'>;
}

export function patchOf(
  stored: KubeObject,
  merged: Fields,
  records: Record<string, string | undefined>,
): JsonPatch {
  const { metadata, ...body } = merged as Fields & Written;
  const dropped = Object.keys(fieldsOf(stored)).filter((field) => !(field in merged));
  return [
    ...set('/metadata', {
      labels: metadata.labels ?? {},
      annotations: { ...metadata.annotations, ...records },
    }),
    ...set('', body),
    ...dropped.map((field) => ({ op: 'remove' as const, path: `/${field}` })),
  ];
}

/** Tries the patch in a dry run. */
export async function restartsPods(
  client: KubeClient,
  kind: Resource,
  stored: KubeObject,
  patch: JsonPatch,
): Promise<boolean> {
  const templateOf = ({ spec }: KubeObject & { spec?: Fields }): string => hashOf(spec?.template);
  const tried = await client.request<KubeObject>({
    method: 'PATCH',
    path: resourcePath(kind, stored.metadata),
    query: { dryRun: 'All' },
    contentType: 'application/json-patch+json',
    body: patch,
  });
  return templateOf(tried) !== templateOf(stored);
}

/** The parts of an object that the merge is about. */
export function fieldsOf({ metadata: { labels, annotations }, ...object }: Written): Fields {
  const { apiVersion, kind, status, ...body } = object as Fields;
  return { metadata: { labels, annotations }, ...body };
}

export function set(parent: string, fields: Fields): JsonPatch {
  return Object.entries(fields).map(([name, value]) => ({ op: 'add', path: `${parent}/${name}`, value }));
}
