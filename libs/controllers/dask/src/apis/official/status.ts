import { isDeleting } from '@tutti/kube';
import {
  attempt,
  blockedBy,
  type ConditionUpdate,
  Finalizers,
  pending,
  Problem,
  type ReconcileContext,
  type StatusFields,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { conditionsOf, groupCondition, metadataCondition, whileHeld } from '../../engine/conditions.ts';
import type { ClusterReport, GroupReport } from '../../engine/model.ts';
import { Autoscalers, type Group, type OfficialCluster, WorkerGroups } from './kinds.ts';
import { type Assignment, type Assignments, type Members, scalerOf } from './members.ts';
import { RETIRE_FINALIZER } from './metadata.ts';
import { defaultGroupOf } from './translate.ts';

export interface StatusUpdate<T extends OfficialCluster | Group> {
  status: StatusFields<T>;
  conditions: ConditionUpdate[];
}

/** It speaks of the scheduler and the default group. The other groups speak for themselves. */
export function clusterStatus(
  report: ClusterReport,
  defaultGroup: GroupReport | undefined,
  defaultProblem: Problem | undefined,
): StatusUpdate<OfficialCluster> {
  const { joinable, problem } = report.scheduler;
  const isInvalid = [problem, defaultProblem].some((each) => each?.reason === 'InvalidSpec');
  // The Python client deletes a cluster that is not Running within a minute, so no pod is waited for.
  const phase = joinable && defaultGroup ? 'Running' : isInvalid ? 'Error' : 'Pending';
  if (defaultGroup) {
    const groups = [{ ...defaultGroup, problem: defaultProblem ?? defaultGroup.problem }];
    return { status: { phase, ...countsOf(defaultGroup) }, conditions: conditionsOf({ ...report, groups }) };
  }
  const missing = defaultProblem
    ? blockedBy(defaultProblem)
    : pending('WorkersStarting', 'An earlier default group has yet to go');
  const conditions = conditionsOf({ ...report, groups: [] }).map((condition) =>
    ['Ready', 'WorkersReady'].includes(condition.type) && !condition.warn
      ? { ...missing, type: condition.type }
      : condition,
  );
  return { status: { phase }, conditions };
}

function groupStatus(report: GroupReport, { scheduler }: ClusterReport): StatusUpdate<Group> {
  const { retiring, group, problem, warning } = report;
  const hasNoScheduler = !scheduler.joinable && !isDeleting(group.owner) && !problem && !warning;
  return {
    status: { ...countsOf(report), retiring: retiring.length > 0 ? retiring : undefined },
    conditions: [
      hasNoScheduler
        ? pending(
            'SchedulerMissing',
            "The cluster has no scheduler to join. The DaskCluster's conditions say why",
          )
        : whileHeld(scheduler.waiting, groupCondition(report, 'Ready')),
      metadataCondition([report.metadata]),
    ],
  };
}

function autoscalerCondition(assignment: Assignment | Problem, report: ClusterReport): ConditionUpdate {
  if (assignment instanceof Problem) return blockedBy(assignment);
  if (report.pollError) return blockedBy(report.pollError);
  if (!report.scheduler.ready)
    return whileHeld(
      report.scheduler.waiting,
      pending('SchedulerStarting', 'The scheduler is not ready, so only the bounds apply'),
    );
  const message = `DaskWorkerGroup ${assignment.group} follows the scheduler's target`;
  return { type: 'Ready', status: true, reason: 'Running', message };
}

function countsOf({ count, ready, updated, selector }: GroupReport): Omit<StatusFields<Group>, 'retiring'> {
  return { replicas: count, readyReplicas: ready, updatedReplicas: updated, selector };
}

export interface StoredMembers {
  /** The reports that were stored, each with its group as it is now. */
  groups: { report: GroupReport; group: Group }[];
  /** The first write that was refused. */
  problem?: Problem;
}

/** Stores a cluster's report in its groups and autoscalers, and lets a deleted group go once it is empty. */
@injectable()
export class MemberStatuses {
  constructor(
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
  ) {}

  async write(
    context: ReconcileContext,
    members: Members,
    assignments: Assignments,
    report: ClusterReport,
  ): Promise<StoredMembers> {
    const groups: StoredMembers['groups'] = [];
    const problems: (Problem | undefined)[] = [];
    for (const { object, worker, ignored } of members.groups) {
      const own = report.groups.find(({ group }) => group.owner === object);
      const write = async (): Promise<void> => {
        if (isDeleting(object) && !own?.count) {
          // Deleted in the foreground, the default group would outlast pods that wait to hand over to its successor's.
          const isAwaited =
            own?.waitingFor &&
            object.metadata.name === defaultGroupOf({ metadata: { name: object.spec?.cluster ?? '' } });
          await this.finalizers.remove(
            context,
            WorkerGroups,
            object,
            RETIRE_FINALIZER,
            ...(isAwaited ? ['foregroundDeletion'] : []),
          );
        } else if (own) {
          const { status, conditions } = groupStatus(own, report);
          if (ignored) conditions.push(ignored);
          const group = await this.status.write(context, WorkerGroups, object, status, conditions);
          if (group) groups.push({ group, report: await confirmScaling(context, own, object, assignments) });
        } else if (worker instanceof Problem) {
          await this.status.write(context, WorkerGroups, object, object.status ?? {}, [blockedBy(worker)]);
        }
      };
      problems.push(await attempt(`write the status of DaskWorkerGroup ${object.metadata.name}`, write));
    }
    for (const { object, problem } of members.autoscalers) {
      const assigned = assignments.get(object);
      // An invalid spec may be just why it could not be adopted.
      const assignment = assigned instanceof Problem ? assigned : (problem ?? assigned);
      if (!assignment) continue;
      const write = (): Promise<unknown> =>
        this.status.write(context, Autoscalers, object, {}, [autoscalerCondition(assignment, report)]);
      problems.push(
        problem,
        await attempt(`write the status of DaskAutoscaler ${object.metadata.name}`, write),
      );
    }
    return { groups, problem: problems.find(Boolean) };
  }
}

/**
 * Drops a report's adaptive replicas if its autoscaler has just changed or gone. The client's scale() deletes the
 * autoscaler and then patches the group: either this read past the cache shows the deletion, or the patch comes after
 * the status write, and the engine's scaling fails with a conflict.
 */
async function confirmScaling(
  { client }: ReconcileContext,
  report: GroupReport,
  group: Group,
  assignments: Assignments,
): Promise<GroupReport> {
  const { adaptiveReplicas = report.group.replicas } = report;
  const autoscaler = scalerOf(group, assignments)?.autoscaler;
  if (!autoscaler || adaptiveReplicas === report.group.replicas) return report;
  const { uid, generation } = autoscaler.metadata;
  const live = await client.find(Autoscalers, autoscaler.metadata);
  const stands =
    live && !isDeleting(live) && live.metadata.uid === uid && live.metadata.generation === generation;
  return stands ? report : { ...report, adaptiveReplicas: undefined };
}
