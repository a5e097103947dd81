import type { Pod } from '@tutti/kube';
import type { Problem, ReconcileContext } from '@tutti/runtime';
import type { DaskCluster, Template, WorkerGroup } from './model.ts';
import type { Ordinals } from './workers/choice.ts';
import type { GroupPlan } from './workers/plan.ts';

/** The kinds of object through which an API's pods are run. They hold no rule about data. */
export interface Runners {
  scheduler: SchedulerRunner;
  workers: WorkerRunner;
}

export interface SchedulerRunner {
  ensure(context: ReconcileContext, cluster: DaskCluster, mayCreate: boolean): Promise<SchedulerPods>;
}

export interface SchedulerPods {
  /** Whether the cluster owns the object that runs them. */
  owned: boolean;
  /** Traced by uid all the way down, because anybody can put the labels on a pod. */
  pods: Pod[];
  /** Until the last edit has been acted on, a pod that is Ready may be the one about to go. */
  settled: boolean;
  /** A write that was refused. */
  failure?: Problem;
  /** Why there is no pod. */
  trouble?: Problem;
  requeueAfterMs?: number;
}

export interface WorkerRunner {
  /** With no template, no pod can be made and none counts as outdated. */
  observe(context: ReconcileContext, group: WorkerGroup, template: Template | undefined): Promise<WorkerSet>;
}

/** A group's pods in one pass, and the means to change them. Refusals are thrown. */
export interface WorkerSet {
  /** All that the group owns. */
  pods: Pod[];
  isCurrent(this: void, pod: Pod): boolean;
  /** Present when only the highest-numbered pods can be removed for good. */
  ordinals?: Ordinals;
  failure?: Problem;
  trouble?: Problem;
  requeueAfterMs?: number;
  remove(plan: GroupPlan, onRemoved: (pod: Pod) => void): Promise<void>;
  grow(plan: GroupPlan): Promise<void>;
}
