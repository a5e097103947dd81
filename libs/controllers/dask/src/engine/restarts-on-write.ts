import { isDeepStrictEqual } from 'node:util';
import { Deployments, resourcePath, StatefulSets } from '@tutti/kube';
import type { ReconcileContext } from '@tutti/runtime';
import type { Workload } from './scheduler/revision.ts';

/** Cached versions of workloads. It only spares a request. */
const rewritten = new WeakSet<Workload>();

/**
 * A webhook that came after the workload, or has changed since, rewrites its pod template on any write. A dry run
 * finds out. It throws if that is refused, which says nothing about the next write.
 */
export async function restartsOnWrite({ client }: ReconcileContext, workload: Workload): Promise<boolean> {
  if (rewritten.has(workload)) return true;
  const { kind, metadata, spec } = workload;
  const tried = await client.request<Workload>({
    method: 'PATCH',
    path: resourcePath(kind === Deployments.kind ? Deployments : StatefulSets, metadata),
    query: { dryRun: 'All' },
    contentType: 'application/merge-patch+json',
    body: {
      metadata: { resourceVersion: metadata.resourceVersion, annotations: { 'tutti.operator/dry-run': '' } },
    },
  });
  if (isDeepStrictEqual(tried.spec?.template, spec?.template)) return false;
  rewritten.add(workload);
  return true;
}
