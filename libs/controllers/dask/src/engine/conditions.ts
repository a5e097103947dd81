import { blockedBy, type ConditionUpdate, pending } from '@tutti/runtime';
import type { ClusterReport, GroupReport, SchedulerReport } from './model.ts';

/** `Ready`, and the two parts that it is made of. */
export function conditionsOf(report: ClusterReport): ConditionUpdate[] {
  const scheduler = schedulerCondition(report.scheduler);
  const groups = report.groups.map((group) => groupCondition(group));
  const ready = report.groups.reduce((sum, group) => sum + group.ready, 0);
  const workers = worstOf(groups) ?? met('WorkersReady', `${ready} of ${ready} workers are ready`);
  const overall =
    worstOf([scheduler, workers]) ?? met('Ready', `The scheduler and ${ready} of ${ready} workers are ready`);
  return [{ ...overall, type: 'Ready' }, scheduler, workers];
}

/** What needs a person comes before what needs time. */
function worstOf(conditions: readonly ConditionUpdate[]): ConditionUpdate | undefined {
  return conditions.find(({ warn }) => warn) ?? conditions.find(({ status }) => !status);
}

function met(type: string, message: string): ConditionUpdate {
  return { type, status: true, reason: 'Running', message };
}

function schedulerCondition({ ready, problem, warning, waiting }: SchedulerReport): ConditionUpdate {
  const type = 'SchedulerReady';
  const cause = problem ?? warning;
  if (cause) return blockedBy(cause, type);
  if (waiting) return pending('WaitingForGang', waiting, type);
  if (ready) return met(type, 'The scheduler is ready');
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
  const message = `${ready} of ${group.replicas} workers are ready`;
  return ready < group.replicas ? pending('WorkersStarting', message, type) : met(type, message);
}
