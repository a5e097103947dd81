import { isDeleting } from '@tutti/kube';
import { attempt, blockedBy, Finalizers, Problem, type ReconcileContext, StatusWriter } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { ClusterReport, GroupReport } from '../../engine/model.ts';
import { Autoscalers, type Group, WorkerGroups } from './kinds.ts';
import { type Assignments, scalerOf } from './members.ts';
import type { Members } from './membership.ts';
import { RETIRE_FINALIZER } from './metadata.ts';
import { autoscalerCondition, groupStatus } from './status.ts';

/** Stores a cluster's report in its groups and autoscalers, and lets a deleted group go once it is empty. */
@injectable()
export class MemberStatuses {
  constructor(
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
  ) {}

  /** Returns the groups' reports as the engine may act on them, and a refusal that calls for another try. */
  async write(
    context: ReconcileContext,
    members: Members,
    assignments: Assignments,
    report: ClusterReport,
  ): Promise<{ groups: GroupReport[]; refusal?: Problem }> {
    const groups: GroupReport[] = [];
    let refusal: Problem | undefined;
    for (const { object, worker } of members.groups) {
      const own = report.groups.find(({ group }) => group.owner === object);
      const failure = await attempt(
        `write the status of DaskWorkerGroup ${object.metadata.name}`,
        async () => {
          if (own) groups.push(await this.writeGroup(context, object, own, report, assignments));
          else if (isDeleting(object))
            await this.finalizers.remove(context, WorkerGroups, object, RETIRE_FINALIZER);
          else if (worker instanceof Problem)
            await this.status.write(context, WorkerGroups, object, object.status ?? {}, [blockedBy(worker)]);
        },
      );
      refusal ??= failure;
    }
    for (const { object, failure } of members.autoscalers) {
      const assigned = assignments.get(object);
      // A fault in its spec may be just why it could not be adopted.
      const assignment = assigned instanceof Problem ? assigned : (failure ?? assigned);
      const unwritten = await attempt(
        `write the status of DaskAutoscaler ${object.metadata.name}`,
        async () => {
          if (assignment)
            await this.status.write(context, Autoscalers, object, {}, [
              autoscalerCondition(assignment, report),
            ]);
        },
      );
      refusal ??= failure ?? unwritten;
    }
    return { groups, refusal };
  }

  private async writeGroup(
    context: ReconcileContext,
    group: Group,
    own: GroupReport,
    report: ClusterReport,
    assignments: Assignments,
  ): Promise<GroupReport> {
    if (isDeleting(group) && own.count === 0) {
      await this.finalizers.remove(context, WorkerGroups, group, RETIRE_FINALIZER);
      return own;
    }
    const { fields, conditions } = groupStatus(own, report);
    const stored = await this.status.write(context, WorkerGroups, group, fields, conditions);
    const { adaptiveReplicas = own.group.replicas } = own;
    if (adaptiveReplicas === own.group.replicas) return own;

    // The client's scale() deletes the autoscaler and then patches the group. Either the read past the cache
    // shows the first, or the version that was taken before it refuses to overwrite the second.
    const autoscaler = scalerOf(group, assignments)?.autoscaler;
    const live = autoscaler && (await context.client.find(Autoscalers, autoscaler.metadata));
    const { uid, generation } = autoscaler?.metadata ?? {};
    const stands =
      live && !isDeleting(live) && live.metadata.uid === uid && live.metadata.generation === generation;
    return stored && stands
      ? { ...own, adaptiveVersion: stored.metadata.resourceVersion }
      : { ...own, adaptiveReplicas: undefined };
  }
}
