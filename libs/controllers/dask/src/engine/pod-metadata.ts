import { isConflict, isNotFound, type Labels, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  inParallel,
  isPodLive,
  type MetadataPatch,
  ObjectMemory,
  patchMetadata,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { injectable } from 'tsyringe';
import type { MetadataReport } from './model.ts';
import { RESTART_KEY } from './revisions.ts';
import { APPLIED_KEY, BASELINE_KEY, type Change, type WantedMetadata } from './wanted-metadata.ts';

/** Their watch events start the next pass. */
const MAX_WRITES_PER_PASS = 100;
const REMEMBER_MS = 24 * 60 * 60_000;

const APPARMOR_PREFIX = 'container.apparmor.security.beta.kubernetes.io/';
const GANG_LABELS = ['scheduling.x-k8s.io/pod-group', 'pod-group.scheduling.sigs.k8s.io'];
const CONTROLLER_LABELS = [
  'pod-template-hash',
  'controller-revision-hash',
  'statefulset.kubernetes.io/pod-name',
  'apps.kubernetes.io/pod-index',
];

/** What is known of the object that a pod was made from. */
export interface Origin {
  baseline?: string;
  /** The baseline is stored nowhere, so even a pod that needs no change gets its own record. */
  needsRecord?: boolean;
  /** A pod that lost one of these labels would be replaced. */
  selector?: Labels;
}

/** Why a running pod cannot have this change, as a clause. */
function whyFixed({ part, key }: Change, selector: Labels = {}): string | undefined {
  if (part === 'annotations')
    return key.startsWith(APPARMOR_PREFIX)
      ? 'Kubernetes fixes an AppArmor profile when a pod is made'
      : undefined;
  if (Object.hasOwn(selector, key)) return "it is in the selector of the pod's Deployment or StatefulSet";
  if (GANG_LABELS.includes(key)) return 'a pod cannot change its gang';
  return CONTROLLER_LABELS.includes(key) ? 'Kubernetes sets it' : undefined;
}

/** Brings the labels and annotations of running pods up to date. */
@injectable()
export class PodMetadata {
  /** The record that was sent to a pod and that admission did not let through. It is not sent again. */
  private readonly dropped = new ObjectMemory<{ record?: string }>(REMEMBER_MS, () => ({}));

  /** A pod for which `originOf` returns undefined is left for a later pass. */
  async sync(
    context: ReconcileContext,
    pods: readonly Pod[],
    wanted: WantedMetadata,
    originOf: (pod: Pod) => Origin | undefined,
  ): Promise<MetadataReport> {
    const writes: { pod: Pod; changes: Change[]; record: string }[] = [];
    let behind = 0;
    let fixed: { pod: Pod; change: Change; selector?: Labels } | undefined;
    for (const pod of pods) {
      const own = pod.metadata.annotations?.[APPLIED_KEY];
      if (own === wanted.record || !isPodLive(pod)) continue;
      const origin = originOf(pod);
      if (!origin) continue;
      const { baseline, selector, needsRecord } = origin;
      const all = wanted.changesTo(pod.metadata, baseline);
      const left = all.filter((change) => whyFixed(change, selector));
      const changes = all.filter((change) => !left.includes(change));
      // Always the same pod, so that the message stays the same.
      if (left[0] && (!fixed || pod.metadata.name < fixed.pod.metadata.name))
        fixed = { pod, change: left[0], selector };
      const record = wanted.recordWithout(left);
      if (changes.length === 0 && record === (needsRecord ? own : (own ?? baseline))) continue;
      if (this.dropped.find(pod) && this.dropped.open(pod).record === record) continue;
      if (changes.length > 0) behind++;
      if (writes.length < MAX_WRITES_PER_PASS) writes.push({ pod, changes, record });
    }

    const write = async ({ pod, changes, record }: (typeof writes)[number]): Promise<void> => {
      if ((await this.write(context, pod, changes, record)) && changes.length > 0) behind--;
    };
    const [first, ...others] = writes.sort((a, b) => (a.pod.metadata.name < b.pod.metadata.name ? -1 : 1));
    const problem =
      first &&
      (await attempt('change the labels and annotations of a pod', async () => {
        // Alone, so that a value which is refused is sent once.
        await write(first);
        await inParallel(others, write);
      }));
    return { behind, problem, warning: fixed && cannotChange(fixed.pod, fixed.change, fixed.selector) };
  }

  /** False if the pod has just changed or gone, which starts another pass. */
  private async write(
    context: ReconcileContext,
    pod: Pod,
    changes: readonly Change[],
    record: string,
  ): Promise<boolean> {
    const patch: Required<Pick<MetadataPatch, Change['part']>> = {
      labels: {},
      annotations: { [APPLIED_KEY]: record, [BASELINE_KEY]: null },
    };
    for (const { part, key, value } of changes) patch[part][key] = value;
    try {
      const { metadata } = await patchMetadata(context, Pods, pod, patch);
      if (metadata.annotations?.[APPLIED_KEY] !== record) this.dropped.open(pod).record = record;
      return true;
    } catch (error) {
      if (isConflict(error) || isNotFound(error)) return false;
      throw error;
    }
  }
}

function cannotChange({ metadata }: Pod, change: Change, selector: Labels | undefined): Problem {
  const { part, key } = change;
  const isSelected = part === 'labels' && Object.hasOwn(selector ?? {}, key);
  const message =
    `${part === 'labels' ? 'Label' : 'Annotation'} ${key} cannot change on pod ${metadata.name}: ` +
    `${whyFixed(change, selector) ?? ''}. Revert it, or replace the pods by setting ${RESTART_KEY} among their ` +
    `annotations in the spec${isSelected ? ". A scheduler's Deployment must be deleted instead, which drops all results" : ''}`;
  return new Problem('MetadataFixed', message);
}
