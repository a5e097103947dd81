import { compileSelector, isDeleting } from '@tutti/kube';
import { blockedBy, type ConditionUpdate, pending, Problem, type StatusFields } from '@tutti/runtime';
import { conditionsOf, groupCondition } from '../../engine/conditions.ts';
import type { ClusterReport, GroupReport } from '../../engine/model.ts';
import type { Group, OfficialCluster } from './kinds.ts';
import type { Assignment } from './members.ts';

export interface StatusUpdate<T extends OfficialCluster | Group> {
  fields: StatusFields<T>;
  conditions: ConditionUpdate[];
}

/** It speaks of the scheduler and the default group. The other groups speak for themselves. */
export function clusterStatus(
  report: ClusterReport,
  defaultGroup: GroupReport | undefined,
  defaultFailure: Problem | undefined,
): StatusUpdate<OfficialCluster> {
  const { joinable, failure } = report.scheduler;
  const isHopeless = [failure, defaultFailure].some((problem) => problem?.reason === 'InvalidSpec');
  // The Python client deletes a cluster that is not Running within a minute, so no pod is waited for.
  const phase = joinable && defaultGroup ? 'Running' : isHopeless ? 'Error' : 'Pending';
  if (defaultGroup) {
    const groups = [{ ...defaultGroup, failure: defaultFailure ?? defaultGroup.failure }];
    return { fields: { phase, ...countsOf(defaultGroup) }, conditions: conditionsOf({ ...report, groups }) };
  }
  const missing = defaultFailure
    ? blockedBy(defaultFailure)
    : pending('WorkersStarting', 'An earlier default group has yet to go');
  const conditions = conditionsOf({ ...report, groups: [] }).map((condition) =>
    condition.type === 'SchedulerReady' || condition.warn ? condition : { ...missing, type: condition.type },
  );
  return { fields: { phase }, conditions };
}

export function groupStatus(report: GroupReport, { scheduler }: ClusterReport): StatusUpdate<Group> {
  const { retiring, group, failure, trouble } = report;
  const hasNowhereToJoin = !scheduler.joinable && !isDeleting(group.owner) && !failure && !trouble;
  return {
    fields: { ...countsOf(report), retiring: retiring.length > 0 ? retiring : undefined },
    conditions: [
      hasNowhereToJoin
        ? pending(
            'SchedulerMissing',
            "The cluster has no scheduler to join. The DaskCluster's conditions say why",
          )
        : groupCondition(report, 'Ready'),
    ],
  };
}

export function autoscalerCondition(
  assignment: Assignment | Problem,
  report: ClusterReport,
): ConditionUpdate {
  if (assignment instanceof Problem) return blockedBy(assignment);
  if (report.blind) return blockedBy(report.blind);
  if (!report.scheduler.ready)
    return pending('SchedulerStarting', 'The scheduler is not ready, so only the bounds apply');
  const message = `DaskWorkerGroup ${assignment.group} follows the scheduler's target`;
  return { type: 'Ready', status: true, reason: 'Running', message };
}

function countsOf({ count, ready, updated, group }: GroupReport): Omit<StatusFields<Group>, 'retiring'> {
  const selector = compileSelector({ matchLabels: group.labels }).text;
  return { replicas: count, readyReplicas: ready, updatedReplicas: updated, selector };
}
