import { blockedBy, type Cause, type ConditionUpdate, pending } from '@tutti/runtime';
import type { ClusterReport, GroupReport, MetadataReport, SchedulerReport } from './model.ts';
import { busyQuotaOf } from './quota-wait.ts';

/** `Ready`, the three parts that it is made of, `MetadataApplied` and `ReadyForDrain`. */
export function conditionsOf(report: ClusterReport): ConditionUpdate[] {
  const { waiting } = report.scheduler;
  const scheduler = whileHeld(waiting, schedulerCondition(report.scheduler));
  const groups = report.groups.map((group) => groupCondition(group));
  // A fault comes first, and then a quota's refusal, which a job must see even where it counts as a wait.
  const worst = groups.find((group) => whileHeld(waiting, group).warn) ?? worstOf(groups);
  const ready = report.groups.reduce((sum, group) => sum + group.ready, 0);
  const workers = worst
    ? whileHeld(waiting, worst)
    : met('WorkersReady', `${ready} of ${ready} workers are ready`);
  const edit = editCondition(report.scheduler);
  const overall =
    worstOf([scheduler, workers, edit]) ??
    met('Ready', `The scheduler and ${ready} of ${ready} workers are ready`);
  const metadata = metadataCondition([report.scheduler, ...report.groups].map((part) => part.metadata));
  const drain = report.drainCondition ? [report.drainCondition] : [];
  return [{ ...overall, type: 'Ready' }, scheduler, workers, edit, metadata, ...drain];
}

function editCondition({ editWaiting }: SchedulerReport): ConditionUpdate {
  const type = 'SchedulerUpToDate';
  return editWaiting
    ? { type, status: false, ...editWaiting }
    : { type, status: true, reason: 'UpToDate', message: 'No edit waits for the scheduler' };
}

/** It is no part of `Ready`: an upgrade or a takeover may find labels to change, and the cluster works all the same. */
export function metadataCondition(reports: readonly (MetadataReport | undefined)[]): ConditionUpdate {
  const type = 'MetadataApplied';
  const cause = reports.map((each) => each?.problem ?? each?.warning).find(Boolean);
  if (cause) return blockedBy(cause, type);
  if (reports.some((each) => each?.behind))
    return pending('Updating', 'The labels and annotations of running pods are being changed', type);
  return { type, status: true, reason: 'Applied', message: 'The pods have their labels and annotations' };
}

/** What needs a person comes before what needs time. */
function worstOf(conditions: readonly ConditionUpdate[]): ConditionUpdate | undefined {
  return conditions.find(({ warn }) => warn) ?? conditions.find(({ status }) => !status);
}

function met(type: string, message: string): ConditionUpdate {
  return { type, status: true, reason: 'Running', message };
}

/** While the gang is held, that is why no part of the cluster is ready. A fault of the part's own still comes first. */
export function whileHeld(gang: Cause | undefined, condition: ConditionUpdate): ConditionUpdate {
  const { type, status, warn, message } = condition;
  if (!gang || status) return condition;
  if (!warn)
    return gang.reason === 'GangBlocked' ? blockedBy(gang, type) : pending(gang.reason, gang.message, type);
  // A gang that queues for quota has its pods refused meanwhile, which is no fault.
  const isQueued = gang.reason !== 'GangBlocked' && busyQuotaOf(condition) !== undefined;
  return isQueued ? pending(gang.reason, `${gang.message}. ${message}`, type) : condition;
}

function schedulerCondition({ ready, problem, warning, waiting }: SchedulerReport): ConditionUpdate {
  const type = 'SchedulerReady';
  const cause = problem ?? warning;
  if (cause) return blockedBy(cause, type);
  if (ready && !waiting) return met(type, 'The scheduler is ready');
  return pending('SchedulerStarting', 'The scheduler is not ready yet', type);
}

export function groupCondition(report: GroupReport, type = 'WorkersReady'): ConditionUpdate {
  const { count, ready, updated, displaced, leaving, group } = report;
  const cause = report.problem ?? report.warning;
  if (cause) return blockedBy(cause, type);
  const waiting = (reason: string, progress: string): ConditionUpdate =>
    pending(reason, [progress, report.waitingFor].filter(Boolean).join(': '), type);
  if (displaced > 0)
    return waiting('LeavingNodes', `${displaced} of ${count} workers are on nodes that are going`);
  if (report.rolling) return waiting('RollingOut', `${updated} of ${count} workers run the present template`);
  if (leaving > 0) return waiting('Retiring', `${leaving} of ${count} workers are being retired`);
  if (report.waitingFor) return waiting('Retiring', 'A deleted worker is handing over');
  if (report.held) {
    const message = `${updated} of ${count} workers run the present template. The others are replaced after the scheduler: see the cluster's condition SchedulerUpToDate`;
    return pending('WaitingForScheduler', message, type);
  }
  const message = `${ready} of ${group.replicas} workers are ready`;
  return ready < group.replicas ? pending('WorkersStarting', message, type) : met(type, message);
}
