import { compileSelector, isDeleting, isNotFound, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  controllerOf,
  EventRecorder,
  isControlledBy,
  isPodLive,
  listOf,
  Ownership,
  patchMetadata,
  podProblem,
  PodSet,
  Problem,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Owner } from '../common/api.ts';
import type { ServerSpec } from '../common/spec-schema.ts';
import type { Pass, Progress, Role, Runner } from '../common/life-cycle.ts';
import { newPodName } from '../common/names.ts';
import { type Template, templateOf } from '../common/revision.ts';
import { censusOf, namesOf, withWaits } from './census.ts';
import { type Drain, type Loads, stoppingMs } from './drain.ts';
import { mayAdopt, memberLabels, orphansByNamespace } from './membership.ts';
import { planPods, type PodPlan, type Removal } from './plan.ts';
import { memberPods, missingLabels } from './pod.ts';

/** For pods whose tasks are to be spared. */
export interface Metering extends Drain {
  read(pass: Pass, pods: readonly Pod[]): Promise<Loads>;
}

interface SetPass extends Pass {
  role: Role;
  template: Template;
}

/** Runs workers or masters as pods that their object owns directly. */
@injectable()
export class PodSetRunners {
  constructor(
    @inject(cacheOf(Pods)) private readonly cache: Cache<Pod>,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  of(
    role: Role,
    owner: Owner,
    spec: ServerSpec | Problem,
    meteringOf?: (template: Template) => Metering,
  ): Runner {
    const template = spec instanceof Problem ? spec : templateOf(role.server, owner.metadata.name, spec);
    const readable = template instanceof Problem ? undefined : template;
    return {
      template,
      running: this.cache.ownedBy(owner).map((pod) => pod.spec),
      count: () => censusOf(role, owner, readable, this.cache.ownedBy(owner)),
      advance: (pass, wanted) => this.advance({ ...pass, role, template: wanted }, meteringOf?.(wanted)),
      stop: (pass) => this.stop(pass, role),
    };
  }

  private async advance(pass: SetPass, metering: Metering | undefined): Promise<Progress> {
    const { role, owner, template } = pass;
    let pods = this.cache.ownedBy(owner);
    const unadopted = await attempt('adopt a pod', async () => (pods = await this.claim(pass)));
    // Going on would make new pods in place of those that wait to be adopted.
    if (unadopted) return { census: censusOf(role, owner, template, pods), refusal: unadopted };
    const unlabelled = await attempt('label a pod', () => this.label(pass, pods));

    let plan = planPods(template, pods, Date.now(), metering);
    if (metering && plan.ask.length > 0) {
      const loads = await metering.read(pass, plan.ask);
      plan = planPods(template, pods, Date.now(), metering, loads);
    }
    // The plan removes no pod that is still needed, and what it does remove may free quota.
    const deleted = new Set<Pod>();
    const undeleted = await attempt('delete a pod', () => this.delete(pass, plan, deleted));
    let created: Pod[] = [];
    const uncreated = await attempt(
      'create a pod',
      async () => (created = await this.create(pass, plan.create)),
    );
    // Counted as they now are, so that the pass which hears of these writes has no status left to write.
    const census = censusOf(role, owner, template, [...pods.filter((pod) => !deleted.has(pod)), ...created]);
    const reported = metering ? withWaits(census, plan, deleted, metering) : census;
    if (reported.waiting && metering?.waits.length === 0)
      this.events.normal(owner, reported.waiting.reason, reported.waiting.message);
    return {
      census: reported,
      refusal: uncreated ?? undeleted ?? unlabelled,
      stall: plan.stall,
      requeueAfterMs: plan.requeueAfterMs,
    };
  }

  private async stop({ client, owner }: Pass, { server }: Role): Promise<number> {
    const cached = this.cache.ownedBy(owner);
    if (cached.every(isDeleting)) return stoppingMs(cached, Date.now());
    // The cache may not show yet that the garbage collector has orphaned them.
    const listed = await client.list(Pods, {
      namespace: owner.metadata.namespace,
      labelSelector: compileSelector({ matchLabels: { app: server.app } }).text,
    });
    const owned = listed.filter((pod) => isControlledBy(pod, owner));
    const running = owned.filter((pod) => !isDeleting(pod));
    await this.podSet.delete({ client }, running);
    return stoppingMs(owned, Date.now());
  }

  private async claim(pass: SetPass): Promise<Pod[]> {
    const { role, owner } = pass;
    const { children, adopted } = await this.ownership.claim(pass, {
      parentKind: role.kind,
      parent: owner,
      childKind: Pods,
      candidates: [
        ...this.cache.ownedBy(owner),
        ...this.cache.lookup(orphansByNamespace, owner.metadata.namespace ?? ''),
      ],
      matches: (pod) => controllerOf(pod) !== undefined || mayAdopt(role, owner, pod),
    });
    if (adopted.length > 0) this.events.normal(owner, 'PodsAdopted', `Adopted ${listOf(namesOf(adopted))}`);
    return children;
  }

  private async label(pass: SetPass, pods: readonly Pod[]): Promise<void> {
    const wanted = memberLabels(pass.role, pass.owner.metadata.name);
    for (const pod of pods.filter(isPodLive)) {
      const labels = missingLabels(pass.template, wanted, pod);
      if (Object.keys(labels).length === 0) continue;
      try {
        await patchMetadata(pass, Pods, pod, { labels });
      } catch (error) {
        if (!isNotFound(error)) throw error;
      }
    }
  }

  private async delete(pass: Pass, { dead, remove }: PodPlan, deleted: Set<Pod>): Promise<void> {
    const { owner, redact } = pass;
    try {
      await this.podSet.delete(pass, [...dead, ...remove.map(({ pod }) => pod)], (pod) => deleted.add(pod));
    } finally {
      for (const pod of dead.filter((candidate) => deleted.has(candidate))) {
        const cause = podProblem(pod)?.message ?? `Pod ${pod.metadata.name} has exited`;
        this.events.warning(owner, 'PodDied', redact(cause));
      }
      const removed = remove.filter(({ pod }) => deleted.has(pod));
      const spared = removed.filter(({ sinceMs }) => sinceMs === undefined).map(describe);
      const overdue = removed.filter(({ sinceMs }) => sinceMs !== undefined).map(describe);
      if (spared.length > 0) this.events.normal(owner, 'PodsRemoved', `Removing ${listOf(spared)}`);
      if (overdue.length > 0) {
        const message = `Not seen idle within drainTimeoutSeconds, so removed with any tasks: ${listOf(overdue)}`;
        this.events.warning(owner, 'DrainTimeout', message);
      }
    }
  }

  private async create(pass: SetPass, count: number): Promise<Pod[]> {
    if (count === 0) return [];
    const { role, owner, template } = pass;
    const named = memberPods(template, memberLabels(role, owner.metadata.name));
    const created = await this.podSet.create(pass, owner, count, () =>
      named(newPodName(owner.metadata.name)),
    );
    this.events.normal(owner, 'PodsCreated', `Created ${listOf(namesOf(created))}`);
    return created;
  }
}

function describe({ pod, current, available, load, sinceMs }: Removal): string {
  const facts = [
    current ? 'surplus' : 'outdated',
    ...(available ? [] : ['not ready']),
    ...(load === undefined && sinceMs === undefined ? [] : [`tasks: ${load ?? 'unknown'}`]),
  ];
  return `${pod.metadata.name} (${facts.join(', ')})`;
}
