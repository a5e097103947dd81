import { type Deployment, Deployments, type KubeObject, type Pod, Pods, type Resource } from '@tutti/kube';
import {
  type MetadataPatch,
  patchMetadata,
  type ReconcileContext,
  removeBookkeeping,
  REVISION_KEY,
} from '@tutti/runtime';
import type { Template } from '../model.ts';
import { restartsOnWrite } from '../restarts-on-write.ts';
import { BASELINE_KEY, type WantedMetadata } from '../wanted-metadata.ts';

/** The revision that commit 5497f89 had given a worker. */
const RELEASED_KEY = 'tutti.operator/released-revision';

/** Of each kind. Their watch events start the next pass. */
const MAX_WRITES_PER_PASS = 100;

interface Stamp {
  revision?: string;
  baseline?: string;
}

/**
 * Gives the present revision to workers, pods or Deployments, that are up to date but do not say so: an upstream
 * operator's have no revision, and that of commit 5497f89 also covers labels and annotations.
 */
export class EarlierRevisions {
  private known?: Map<string | undefined, Stamp>;

  constructor(
    private readonly template: Template,
    private readonly wanted: WantedMetadata,
    private readonly workers: () => readonly KubeObject[],
  ) {}

  isCurrent(worker: KubeObject): boolean {
    return (
      (this.dueOn(worker)?.revision ?? worker.metadata.labels?.[REVISION_KEY]) === this.template.revision
    );
  }

  /** What the worker has yet to be given. */
  dueOn({ metadata }: KubeObject): Stamp | undefined {
    const revision = metadata.labels?.[REVISION_KEY];
    if (revision === this.template.revision) return undefined;
    this.known ??= this.learn();
    return this.known.get(revision);
  }

  stampPods(context: ReconcileContext, pods: readonly Pod[]): Promise<void> {
    return this.stamp(context, Pods, pods);
  }

  /** One that a write would roll, unretired, is left alone. Its pods are stamped instead. */
  async stampDeployments(
    context: ReconcileContext,
    deployments: readonly Deployment[],
    podsOf: (deployment: Deployment) => Pod[],
  ): Promise<void> {
    const pods: Pod[] = [];
    await this.stamp(context, Deployments, deployments, async (deployment) => {
      if (!(await restartsOnWrite(context, deployment))) return false;
      if (this.isCurrent(deployment)) pods.push(...podsOf(deployment));
      return true;
    });
    await this.stampPods(context, pods);
  }

  /** Also takes inherited bookkeeping off any worker. */
  private async stamp<T extends KubeObject>(
    context: ReconcileContext,
    kind: Resource<T>,
    workers: readonly T[],
    isSpared?: (worker: T) => Promise<boolean>,
  ): Promise<void> {
    let writes = 0;
    for (const worker of workers) {
      if (writes === MAX_WRITES_PER_PASS) return;
      const patch = this.patchOf(worker, kind.kind !== 'Pod');
      if (patch && (await isSpared?.(worker))) continue;
      if (patch) await patchMetadata(context, kind, worker, patch);
      if (patch ?? (await removeBookkeeping(context, kind, worker, this.template.pod.metadata))) writes++;
    }
  }

  private patchOf(worker: KubeObject, makesPods: boolean): MetadataPatch | undefined {
    const { labels, annotations } = worker.metadata;
    const due = this.dueOn(worker);
    const baseline = annotations?.[BASELINE_KEY];
    if (!due && !(makesPods && baseline === undefined)) return undefined;
    const released = due && labels?.[REVISION_KEY];
    return {
      labels: due?.revision ? { [REVISION_KEY]: due.revision } : {},
      annotations: {
        [BASELINE_KEY]: baseline ?? due?.baseline ?? this.wanted.record,
        ...(released && { [RELEASED_KEY]: released }),
      },
    };
  }

  /** The first worker that is stamped vouches for its like, so a label may be edited before all are done. */
  private learn(): Map<string | undefined, Stamp> {
    const { revision } = this.template;
    const known = new Map<string | undefined, Stamp>([
      [undefined, { revision }],
      [this.template.releasedRevision?.(), { revision }],
    ]);
    for (const { labels, annotations } of this.workers().map(({ metadata }) => metadata)) {
      const released = annotations?.[RELEASED_KEY];
      if (released)
        known.set(released, { revision: labels?.[REVISION_KEY], baseline: annotations[BASELINE_KEY] });
    }
    return known;
  }
}
