import { compileSelector, isDeleting, isNotFound, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  controllerOf,
  EventRecorder,
  isControlledBy,
  isPodLive,
  Ownership,
  patchMetadata,
  podProblem,
  PodSet,
  type Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { newPodName } from '../common/names.ts';
import type { Redact } from '../common/redaction.ts';
import { type DSWorker, DSWorkers } from './kind.ts';
import { LoadReader } from './load.ts';
import { APP_LABELS, orphansByNamespace, wasMadeFor } from './membership.ts';
import { planWorkers, type Removal, type WorkerPlan } from './plan.ts';
import { workerPod } from './pod.ts';
import { missingLabels, type Template } from './revision.ts';

const NAMED_IN_EVENT = 5;

/** One reconcile of one DSWorker. */
export interface Pass extends ReconcileContext {
  worker: DSWorker;
  redact: Redact;
}

export interface Progress extends Pick<WorkerPlan, 'stall' | 'requeueAfterMs'> {
  /** The DSWorker's pods before this pass created or deleted any. */
  pods: Pod[];
  /** A write that the API server refused. */
  refusal?: Problem;
}

/** Carries out the plan for a DSWorker's pods. */
@injectable()
export class WorkerPods {
  constructor(
    @inject(cacheOf(Pods)) private readonly cache: Cache<Pod>,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(LoadReader) private readonly loads: LoadReader,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  of(worker: DSWorker): Pod[] {
    return this.cache.ownedBy(worker);
  }

  async advance(pass: Pass, template: Template): Promise<Progress> {
    let pods = this.of(pass.worker);
    const unadopted = await attempt('adopt a pod', async () => (pods = await this.claim(pass)));
    // Going on would make new pods in place of those that wait to be adopted.
    if (unadopted) return { pods, refusal: unadopted };
    const unlabelled = await attempt('label a pod', () => this.label(pass, template, pods));

    const now = Date.now();
    let plan = planWorkers(template, pods, now);
    if (plan.contested.length > 0)
      plan = planWorkers(
        template,
        pods,
        now,
        await this.loads.read(pass, template.workerName, plan.contested),
      );
    // The plan removes no pod that is still needed, and what it does remove may free quota.
    const undeleted = await attempt('delete a pod', () => this.delete(pass, plan));
    const uncreated = await attempt('create a pod', () => this.create(pass, template, plan.create));
    const { stall, requeueAfterMs } = plan;
    return { pods, refusal: uncreated ?? undeleted ?? unlabelled, stall, requeueAfterMs };
  }

  /** Deletes the pods of a DSWorker that is being deleted, and returns those that are still there. */
  async stop({ client, worker }: Pass): Promise<Pod[]> {
    const cached = this.of(worker);
    if (cached.every(isDeleting)) return cached;
    // The cache may not show yet that the garbage collector has orphaned them.
    const listed = await client.list(Pods, {
      namespace: worker.metadata.namespace,
      labelSelector: compileSelector({ matchLabels: APP_LABELS }).text,
    });
    const owned = listed.filter((pod) => isControlledBy(pod, worker));
    const running = owned.filter((pod) => !isDeleting(pod));
    await this.podSet.delete({ client }, running);
    return owned;
  }

  private async claim(pass: Pass): Promise<Pod[]> {
    const { worker } = pass;
    const { children, adopted } = await this.ownership.claim(pass, {
      parentKind: DSWorkers,
      parent: worker,
      childKind: Pods,
      candidates: [
        ...this.of(worker),
        ...this.cache.lookup(orphansByNamespace, worker.metadata.namespace ?? ''),
      ],
      matches: (pod) => controllerOf(pod) !== undefined || wasMadeFor(worker, pod),
    });
    if (adopted.length > 0)
      this.events.normal(
        worker,
        'PodsAdopted',
        `Adopted ${listOf(adopted.map(({ metadata }) => metadata.name))}`,
      );
    return children;
  }

  private async label(pass: Pass, template: Template, pods: readonly Pod[]): Promise<void> {
    for (const pod of pods.filter(isPodLive)) {
      const labels = missingLabels(template, pod);
      if (Object.keys(labels).length === 0) continue;
      try {
        await patchMetadata(pass, Pods, pod, { labels });
      } catch (error) {
        if (!isNotFound(error)) throw error;
      }
    }
  }

  private async delete(pass: Pass, { dead, remove }: WorkerPlan): Promise<void> {
    const { worker, redact } = pass;
    await this.podSet.delete(pass, [...dead, ...remove.map(({ pod }) => pod)]);
    for (const pod of dead) {
      const cause = podProblem(pod)?.message ?? `Pod ${pod.metadata.name} has exited`;
      this.events.warning(worker, 'PodDied', redact(cause));
    }
    if (remove.length > 0)
      this.events.normal(worker, 'PodsRemoved', `Removing ${listOf(remove.map(describe))}`);
  }

  private async create(pass: Pass, template: Template, count: number): Promise<void> {
    const names: string[] = [];
    await this.podSet.create(pass, pass.worker, count, () => {
      const name = newPodName(template.workerName);
      names.push(name);
      return workerPod(template, name);
    });
    if (names.length > 0) this.events.normal(pass.worker, 'PodsCreated', `Created ${listOf(names)}`);
  }
}

function describe({ pod, current, available, load }: Removal): string {
  const facts = [
    current ? 'surplus' : 'outdated',
    ...(available ? [] : ['not ready']),
    ...(load === undefined ? [] : [`tasks: ${load}`]),
  ];
  return `${pod.metadata.name} (${facts.join(', ')})`;
}

function listOf(items: readonly string[]): string {
  const more = items.length - NAMED_IN_EVENT;
  return items.slice(0, NAMED_IN_EVENT).join(', ') + (more > 0 ? ` and ${more} more` : '');
}
