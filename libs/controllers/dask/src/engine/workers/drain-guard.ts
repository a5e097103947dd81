import {
  type Node,
  Nodes,
  type Pod,
  type PodDisruptionBudget,
  PodDisruptionBudgets,
  toleratesCordon,
} from '@tutti/kube';
import {
  attempt,
  byName,
  type Cache,
  cacheOf,
  Children,
  isPodLive,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Blockers, Template, WorkerGroup } from '../model.ts';
import { hasLabels } from '../pods.ts';
import type { WorkerSet } from '../runners.ts';

/** Not `maxUnavailable: 0`, which lets the old pod be evicted as soon as its replacement is Ready. */
const MORE_THAN_ANY_GROUP = 1_000_000;

export interface Displaced extends Pick<Blockers, 'warning'> {
  isDisplaced(this: void, pod: Pod): boolean;
}

/** For a group with `retireOnDrain`: refuses evictions, and tells which pods have to move. */
@injectable()
export class DrainGuard {
  constructor(
    @inject(cacheOf(PodDisruptionBudgets)) private readonly budgets: Cache<PodDisruptionBudget>,
    @inject(cacheOf(Nodes)) private readonly nodes: Cache<Node>,
    @inject(Children) private readonly children: Children,
  ) {}

  findDisplaced(
    group: WorkerGroup,
    { pods, isCurrent }: Pick<WorkerSet, 'pods' | 'isCurrent'>,
    template: Template | undefined,
  ): Displaced {
    if (!group.retireOnDrain || !template) return { isDisplaced: () => false };
    const cordoned = pods
      .filter(
        (pod) => isPodLive(pod) && this.nodes.get({ name: pod.spec.nodeName ?? '' })?.spec?.unschedulable,
      )
      .sort(byName);
    const { spec } = template.pod;
    // Admission may give each pod a toleration that its template lacks. Only a current pod shows whether its replacement will get one.
    const first =
      spec.nodeName || toleratesCordon(spec)
        ? cordoned[0]
        : cordoned.find((pod) => isCurrent(pod) && toleratesCordon(pod.spec));
    if (first) {
      const message =
        `Pod ${first.metadata.name} holds up a drain of node ${first.spec.nodeName ?? ''}: it names a node ` +
        'or tolerates a cordon, so a replacement could land there again';
      return { isDisplaced: () => false, warning: new Problem('CannotLeaveNode', message) };
    }
    const displaced = new Set(cordoned);
    return { isDisplaced: (pod) => displaced.has(pod) };
  }

  ensureBudget(context: ReconcileContext, group: WorkerGroup): Promise<Problem | undefined> {
    const { owner, ownerKind, name, labels } = group;
    const child = { owner, ownerKind, name, kind: PodDisruptionBudgets, cache: this.budgets };
    return attempt(`write PodDisruptionBudget ${name}`, async () => {
      if (!group.retireOnDrain) return this.children.remove(context, child);
      await this.children.ensure(context, {
        ...child,
        adoptable: (orphan) => hasLabels(labels)(orphan) && orphan.spec?.minAvailable === MORE_THAN_ANY_GROUP,
        wanted: () => ({
          metadata: { labels: { ...group.metadata?.labels, ...labels } },
          spec: { selector: { matchLabels: labels }, minAvailable: MORE_THAN_ANY_GROUP },
        }),
        enforce: ['spec'],
      });
    });
  }
}
