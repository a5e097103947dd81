import type { Pod } from '@tutti/kube';
import type { Problem, ReconcileContext } from '@tutti/runtime';
import type { Blockers, DaskCluster, GroupReport, SchedulerReport, Template, WorkerGroup } from './model.ts';
import type { IsMisdirected } from './scheduler/address.ts';
import type { RunningScheduler, SchedulerEdit } from './scheduler/edit.ts';
import type { Ordinals } from './workers/choice.ts';
import type { GroupPlan } from './workers/plan.ts';

/** The kinds of object through which an API's pods are run. Which pod may go is decided by the plan, never by them. */
export interface Runners {
  scheduler: SchedulerRunner;
  workers: WorkerRunner;
}

export interface SchedulerRunner {
  /** From the cache. An orphan that is about to be adopted has no pods yet. */
  find(cluster: DaskCluster): RunningScheduler | undefined;
  ensure(
    context: ReconcileContext,
    cluster: DaskCluster,
    mayCreate: boolean,
    edit: SchedulerEdit,
  ): Promise<SchedulerPods>;
}

/** What is written to a Deployment or StatefulSet from a template. */
export interface TemplateUpdate {
  /** For its annotation. */
  revision: string;
  /**
   * Without this its pod template stays. After an `edit` its pods are outdated. A `refresh` writes as much, and the
   * pods still count as current.
   */
  write?: 'edit' | 'refresh' | 'metadata';
  /** Tutti's further records of the template. */
  annotations?: Record<string, string>;
  /** Its own labels and annotations stay, because a write would restart its pod. */
  keepsMetadata?: boolean;
}

export interface SchedulerPods extends Blockers, Pick<SchedulerReport, 'editWaiting' | 'metadata'> {
  /** Whether the cluster owns the object that runs them. */
  owned: boolean;
  /** Traced by uid all the way down, because anybody can put the labels on a pod. */
  pods: Pod[];
  /** Until the last edit has been acted on, a pod that is Ready may be the one about to go. */
  settled: boolean;
  requeueAfterMs?: number;
}

export interface WorkerRunner {
  /**
   * Only reads. With no template, no pod can be made and none counts as outdated. A misdirected pod is deleted at once:
   * it works for another cluster's scheduler, and ours cannot retire it.
   */
  observe(
    context: ReconcileContext,
    group: WorkerGroup,
    template: Template | undefined,
    isMisdirected: IsMisdirected,
  ): WorkerSet | Promise<WorkerSet>;
}

/** A group's pods in one pass, and the steps that change them, in the order in which they run. */
export interface WorkerSet {
  /** All that the group owns, or is about to adopt. */
  pods: Pod[];
  isCurrent(this: void, pod: Pod): boolean;
  /** Present when only the highest-numbered pods can be removed for good. */
  ordinals?: Ordinals;
  /** Adopts, releases and labels pods. It throws when it is left uncertain which pods are the group's. */
  claim?(): Promise<Problem | undefined>;
  remove(plan: GroupPlan, onRemoved: (pod: Pod) => void): Promise<Problem | undefined>;
  /** Returns what it adds to the plan's report. */
  grow(plan: GroupPlan): Promise<Partial<GroupReport>>;
}
