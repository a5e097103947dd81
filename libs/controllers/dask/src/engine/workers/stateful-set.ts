import type { Pod, StatefulSet } from '@tutti/kube';
import {
  attempt,
  isControlledBy,
  isPodLive,
  type Metadata,
  PodSet,
  type ReconcileContext,
  REVISION_KEY,
  revisionOf,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Template, WorkerGroup } from '../model.ts';
import { PodMetadata } from '../pod-metadata.ts';
import { isRevisionOf } from '../revisions.ts';
import type { TemplateUpdate, WorkerRunner, WorkerSet } from '../runners.ts';
import type { IsMisdirected } from '../scheduler/address.ts';
import {
  isObserved,
  RoleStatefulSets,
  TEMPLATE_KEY,
  templateRevision,
  type WrittenSet,
} from '../stateful-sets.ts';
import { APPLIED_KEY, BASELINE_KEY, baselineOf, WantedMetadata } from '../wanted-metadata.ts';
import { ordinalOf, type Ordinals } from './choice.ts';
import { heldReport } from './held.ts';

/** Written with the size, so that the added pod is not taken for a surplus one before the rollout has ended. */
const SURGE_KEY = 'tutti.operator/surge';

/** Runs workers in a StatefulSet that replaces no pod by itself, and whose size only the plan changes. */
@injectable()
export class WorkerStatefulSet implements WorkerRunner {
  constructor(
    @inject(RoleStatefulSets) private readonly sets: RoleStatefulSets,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(PodMetadata) private readonly podMetadata: PodMetadata,
  ) {}

  async observe(
    context: ReconcileContext,
    group: WorkerGroup,
    template: Template | undefined,
    isMisdirected: IsMisdirected,
  ): Promise<WorkerSet> {
    const found = await this.sets.find(context, group);
    const { stored } = found;
    // The pods of a set that is yet to be adopted are left alone in this pass.
    const set = stored && isControlledBy(stored, group.owner) ? stored : undefined;
    const pods = set ? this.sets.podsOf(set) : [];
    const ordinals: Ordinals = {
      size: stored ? (stored.spec?.replicas ?? 0) : this.orphanedSize(group),
      surging: stored?.metadata.annotations?.[SURGE_KEY] === 'true',
      incomplete: !set || !isObserved(set) || (set.status?.replicas ?? 0) > pods.length,
      isSizePinned: set && (await this.sets.isSizePinned(context, group, set)),
    };
    const wanted = template && new WantedMetadata(group, template);
    const hasRecord = ({ metadata }: { metadata?: Metadata } = {}): boolean =>
      metadata?.annotations?.[APPLIED_KEY] !== undefined;
    const needsBaseline = ordinals.incomplete || !hasRecord(stored?.spec?.template) || !pods.every(hasRecord);
    const baseline = stored && wanted && needsBaseline ? baselineOf(stored, wanted) : undefined;
    const isHeld = template?.interimRevision !== undefined;
    const isEdited = template && !isRevisionOf(template, stored?.metadata.annotations?.[REVISION_KEY]);
    // By the stored template, since a deleted pod is made again from that.
    const isCurrent = ({ metadata }: Pod): boolean =>
      !set || !template || metadata.labels?.[REVISION_KEY] === templateRevision(set);
    let written: WrittenSet = {};
    return {
      pods,
      ordinals,
      isCurrent: isHeld ? (): boolean => true : isCurrent,
      remove: async ({ resize = ordinals, drop, force }, onRemoved) => {
        // With no template, no pod is added.
        const { size, surging } = template || resize.size <= ordinals.size ? resize : ordinals;
        written = await this.sets.write(context, group, found, {
          source: template && { template, ...updateOf(template, stored, baseline) },
          replicas: size,
          // A pinned size stays. What is asked for only decides whether that is a conflict.
          ...(ordinals.isSizePinned && {
            replicas: group.replicas + Number(surging),
            keep: ['spec.replicas'],
          }),
          updateStrategy: 'OnDelete',
          annotations: surging ? { [SURGE_KEY]: 'true' } : {},
          // Otherwise the set would delete workers that have not been retired.
          enforce: ['spec.replicas', 'spec.updateStrategy'],
        });
        const isCutOff = (pod: Pod): boolean =>
          ordinalOf(pod) < ordinals.size && ordinalOf(pod) >= (written.set?.spec?.replicas ?? Infinity);
        [...drop, ...force].filter(isPodLive).filter(isCutOff).forEach(onRemoved);

        const isReplaced = (pod: Pod): boolean => ordinalOf(pod) < resize.size;
        const problem = await attempt('remove a worker', async () => {
          await this.podSet.deleteUnchanged(context, drop.filter(isReplaced), onRemoved);
          await this.podSet.delete(context, force.filter(isReplaced), onRemoved);
          // Not before the set would make it again with the right address.
          if (set && isObserved(set) && !isMisdirected(set.spec?.template.spec))
            await this.podSet.delete(
              context,
              pods.filter((pod) => isPodLive(pod) && isMisdirected(pod.spec)),
            );
        });
        return written.problem ?? problem;
      },
      // The one write above has grown the set too.
      grow: async () => ({
        ...(isHeld && heldReport(pods, (pod) => !isEdited && isCurrent(pod))),
        metadata:
          wanted &&
          (await this.podMetadata.sync(context, pods, wanted, () => ({
            baseline,
            selector: set?.spec?.selector.matchLabels,
          }))),
        ...(written.rolledOut && { updated: 0, rolling: group.replicas > 0 }),
        ...(set && written.set && (await this.sets.explainMissingPod(context, written.set, pods))),
      }),
    };
  }

  /** A new set adopts the pods that an earlier one left, and would delete those past its size unretired. */
  private orphanedSize(group: WorkerGroup): number {
    return this.sets.orphansOf(group).reduce((size, pod) => Math.max(size, ordinalOf(pod) + 1), 0);
  }
}

/** The set replaces no pod by itself, so its template is kept up to date even when its pods are current. */
function updateOf(
  template: Template,
  stored: StatefulSet | undefined,
  baseline: string | undefined,
): TemplateUpdate {
  const digest = revisionOf(template.pod);
  const recordsWith = (written: string | undefined): Record<string, string> => ({
    ...(baseline !== undefined && { [BASELINE_KEY]: baseline }),
    ...(written && { [TEMPLATE_KEY]: written }),
  });
  const { revision, interimRevision } = template;
  if (!stored)
    return { revision: interimRevision ?? revision, write: 'edit', annotations: recordsWith(digest) };

  const { [REVISION_KEY]: had, [TEMPLATE_KEY]: written } = stored.metadata.annotations ?? {};
  const isEdited = !isRevisionOf(template, had);
  if (interimRevision !== undefined)
    return { revision: isEdited && had ? had : revision, annotations: recordsWith(written) };
  if (isEdited) return { revision, write: 'edit', annotations: recordsWith(digest) };
  // An upstream operator's set would restart its pods, until it has been given our strategy.
  if (written === digest || stored.spec?.updateStrategy?.type !== 'OnDelete')
    return { revision, annotations: recordsWith(written) };
  return { revision, write: 'refresh', annotations: recordsWith(digest) };
}
