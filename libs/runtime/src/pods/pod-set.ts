import { ApiError, type Draft, isDeleting, type KubeObject, type Pod, Pods } from '@tutti/kube';
import pLimit from 'p-limit';
import { injectable } from 'tsyringe';
import type { ReconcileContext } from '../controller/reconciler.ts';
import { controllerReference } from '../objects/owner-references.ts';
import { problemOf } from '../objects/problem.ts';
import { isPodFinished } from './pod-state.ts';

/** One pass changes at most this many pods; their watch events start the next. */
const MAX_PER_PASS = 500;
const MAX_IN_PARALLEL = 16;

/** A pod that ends sooner keeps its place until then, or a template that cannot run would be a hot loop. */
const MIN_LIFETIME_MS = 5_000;

export interface DeadPods {
  /** To delete now. */
  expired: Pod[];
  /** To count as unavailable members for now. */
  held: Pod[];
  /** When the first held one expires. */
  requeueAfterMs?: number;
}

export function deadPods(pods: readonly Pod[], nowMs: number): DeadPods {
  const dead: DeadPods = { expired: [], held: [] };
  for (const pod of pods.filter((candidate) => isPodFinished(candidate) && !isDeleting(candidate))) {
    const wait = Date.parse(pod.metadata.creationTimestamp) + MIN_LIFETIME_MS - nowMs;
    // A far longer wait only shows that the clocks disagree.
    const held = wait > 0 && wait <= 2 * MIN_LIFETIME_MS;
    dead[held ? 'held' : 'expired'].push(pod);
    if (held) dead.requeueAfterMs = Math.min(dead.requeueAfterMs ?? wait, wait);
  }
  return dead;
}

/** Creates and deletes an owner's pods in bulk. Needs `create` and `delete` on pods. */
@injectable()
export class PodSet {
  /**
   * `build` gives each pod a new name; its namespace and owner are set here. Batches double from one, so
   * a pod that is refused is sent once and not `count` times. A refusal is thrown as a `Problem`.
   */
  async create(
    { client }: Pick<ReconcileContext, 'client'>,
    owner: KubeObject,
    count: number,
    build: () => Draft<Pod>,
  ): Promise<void> {
    const createOne = async (isFirst: boolean): Promise<void> => {
      const pod = build();
      const metadata = {
        ...pod.metadata,
        namespace: owner.metadata.namespace,
        ownerReferences: [controllerReference(owner)],
      };
      try {
        await client[isFirst ? 'create' : 'createAnother'](Pods, { ...pod, metadata });
      } catch (error) {
        throw problemOf(withoutName(error, metadata.name), 'create a pod') ?? error;
      }
    };
    let left = Math.min(count, MAX_PER_PASS);
    for (let batch = 1; left > 0; left -= batch, batch *= 2) {
      await inParallel(Array.from({ length: Math.min(batch, left) }), () => createOne(batch === 1));
    }
  }

  /** `onDeleted` hears of each pod that the API server did delete, even if another's deletion fails. */
  async delete(
    { client }: Pick<ReconcileContext, 'client'>,
    pods: readonly Pod[],
    onDeleted?: (pod: Pod) => void,
  ): Promise<void> {
    await inParallel(pods.slice(0, MAX_PER_PASS), async (pod) => {
      if (await client.delete(Pods, pod.metadata)) onDeleted?.(pod);
    });
  }

  /** For pods chosen by their state: one that has changed since it was read stays. */
  async deleteUnchanged(
    { client }: Pick<ReconcileContext, 'client'>,
    pods: readonly Pod[],
    onDeleted?: (pod: Pod) => void,
  ): Promise<void> {
    await inParallel(pods.slice(0, MAX_PER_PASS), async (pod) => {
      const { metadata } = pod;
      if (await client.delete(Pods, metadata, { resourceVersion: metadata.resourceVersion }))
        onDeleted?.(pod);
    });
  }
}

/** Lets every write end before it throws, so that none is still on its way when the reconcile returns. */
export async function inParallel<T>(
  items: readonly T[],
  write: (item: T) => Promise<unknown>,
): Promise<void> {
  const limit = pLimit(MAX_IN_PARALLEL);
  const results = await Promise.allSettled(items.map((item) => limit(write, item)));
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}

/** Each try has another random name, which would make each try's message, and so the status, differ. */
function withoutName(error: unknown, name: string): unknown {
  if (!(error instanceof ApiError)) return error;
  const message = error.message.replaceAll(` "${name}"`, '').replaceAll(name, '<pod>');
  return new ApiError(error.code, { ...error.status, message });
}
