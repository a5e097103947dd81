import { randomUUID } from 'node:crypto';
import { isDeleting } from '@tutti/kube';
import {
  attempt,
  blockedBy,
  type Cache,
  cacheOf,
  controllerOf,
  EventRecorder,
  Finalizers,
  hasFinalizer,
  isOrphaning,
  listOf,
  patchMetadata,
  Problem,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { type Operation, Operations } from '../api/operation.ts';
import { FINALIZER, whileDeleting } from '../family/finalizer.ts';
import { pauseEvent, phaseOf } from '../family/lifecycle.ts';
import { GroupObserver } from '../group/observer.ts';
import { type Charter, charterOf, groupFor } from './blueprint.ts';
import { GroupKeeper } from './group-keeper.ts';
import { labelValueFor, OPERATION_LABEL, UID_LABEL } from './naming.ts';
import { OperationObserver } from './observer.ts';
import { decide, type Observation } from './plan.ts';
import { draftCharter, rivalOf, type Survey } from './planner.ts';
import { succeeded } from './report.ts';
import { specChangeOf } from './signature.ts';

@injectable()
export class OperationReconciler implements Reconciler {
  /** Plans are made one at a time, so that each sees the one before it. Only the leader writes. */
  private planning: Promise<unknown> = Promise.resolve();

  constructor(
    @inject(cacheOf(Operations)) private readonly operations: Cache<Operation>,
    @inject(cacheOf(RuntimeTaskGroups)) private readonly groups: Cache<Group>,
    @inject(OperationObserver) private readonly observer: OperationObserver,
    @inject(GroupObserver) private readonly groupObserver: GroupObserver,
    @inject(GroupKeeper) private readonly keeper: GroupKeeper,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async reconcile(context: ReconcileContext): Promise<undefined> {
    const operation = this.operations.get(context.key);
    const charter = operation && charterOf(operation);
    let refusal: Problem | undefined;
    if (!operation) await this.keeper.freeUntracked(context);
    else if (isDeleting(operation)) refusal = await this.finalize(context, operation);
    else if (operation.status?.completionTime) refusal = await this.rest(context, operation);
    else if (charter) refusal = await this.advance(context, operation, charter);
    else refusal = await this.begin(context, operation);
    if (refusal) throw refusal;
  }

  /** Stores the plan, or says why there is none yet. Nothing else is made before that. */
  private async begin(context: ReconcileContext, found: Operation): Promise<Problem | undefined> {
    let operation = found;
    const refusal = await attempt('label the Operation', async () => {
      await this.keeper.freeUntracked(context, found);
      operation = await this.label(context, found);
    });
    const bare = {
      operation,
      groups: [],
      lostNodes: new Set<string>(),
      applied: new Set<string>(),
      now: new Date(),
    };
    const spec = readSpec(Operations, operation);
    if (refusal || spec instanceof Problem) return this.record(context, { ...bare, refusal });

    const consider = (survey: Survey): Pick<Observation, 'charter' | 'rival'> => {
      const charter = draftCharter(operation, spec, survey);
      const rival = charter instanceof Problem ? undefined : rivalOf(operation, charter, survey.operations);
      return rival ? { rival } : { charter };
    };
    const guess = consider(await this.observer.cachedSurvey(context, operation));
    if (!guess.charter || guess.charter instanceof Problem)
      return this.record(context, { ...bare, ...guess });

    const planned = this.planning.then(async () => {
      const { charter, rival } = consider(await this.observer.liveSurvey(context, operation));
      const roster =
        charter && !(charter instanceof Problem) && (await this.observer.roster(context, operation, charter));
      return this.record(context, { ...bare, ...roster, charter, rival });
    });
    this.planning = planned.catch(() => undefined);
    return planned;
  }

  /** One that is created again takes the uid label of the groups that it left behind. */
  private async label(context: ReconcileContext, operation: Operation): Promise<Operation> {
    const { name, labels = {} } = operation.metadata;
    if (OPERATION_LABEL in labels && UID_LABEL in labels) return operation;
    const own = labels[OPERATION_LABEL] ?? labelValueFor(name);
    // An Operation goes only after its groups are orphaned, but their cache may lag.
    const named = await context.client.list(RuntimeTaskGroups, {
      labelSelector: `${OPERATION_LABEL}=${own}`,
    });
    const left = new Set(
      named.flatMap((group) => (controllerOf(group) ? [] : (group.metadata.labels?.[UID_LABEL] ?? []))),
    );
    const [inherited] = left.size === 1 ? left : [];
    return patchMetadata(context, Operations, operation, {
      labels: { [OPERATION_LABEL]: own, [UID_LABEL]: labels[UID_LABEL] ?? inherited ?? randomUUID() },
    });
  }

  private async advance(
    context: ReconcileContext,
    found: Operation,
    charter: Charter,
  ): Promise<Problem | undefined> {
    const roster = await this.observer.roster(context, found, charter);
    const seen = { ...roster, now: new Date() };
    const decision = decide(seen);
    const spec = readSpec(Operations, found);
    const refusal = await attempt('update a group', async () => {
      if (charter.plan.length > 0)
        seen.operation = await this.finalizers.add(context, Operations, found, FINALIZER);
      await this.keeper.freeUntracked(context, found);
      await this.keeper.tend(context, roster, decision);
    });
    const step = decision.create;
    if (refusal || !step || spec instanceof Problem) return this.record(context, { ...seen, refusal });

    const refused = await attempt(`create group ${step.group}`, async () => {
      const group = await this.keeper.create(context, found, groupFor(found, spec, charter, step));
      seen.groups = [...seen.groups.filter(({ metadata }) => metadata.name !== step.group), group];
    });
    return this.record(context, { ...seen, refusal: refused });
  }

  private async record(context: ReconcileContext, seen: Observation): Promise<Problem | undefined> {
    const { operation, refusal } = seen;
    const { status, conditions } = decide(seen);
    const stored = await this.status.write(context, Operations, operation, status, conditions);
    if (!stored) return undefined;
    if (status.plan && !operation.status?.plan)
      this.events.normal(
        stored,
        'Planned',
        `Steps: ${listOf(status.plan.map(({ name }) => name)) || 'none'}`,
      );
    const pause = pauseEvent(operation, Boolean(status.paused));
    if (status.completionTime) this.events.normal(stored, 'Succeeded', succeeded(status).message);
    else if (pause) this.events.normal(stored, pause.reason, pause.message);
    return refusal;
  }

  /** Completion is final. With no finalizer left, a finished Operation can be deleted without a manager. */
  private async rest(context: ReconcileContext, operation: Operation): Promise<Problem | undefined> {
    let current = operation as Operation | undefined;
    const refusal = await attempt('remove a finalizer', async () => {
      await this.keeper.freeUntracked(context);
      current = await this.finalizers.remove(context, Operations, operation, FINALIZER);
    });
    if (!current) return refusal;
    const fields = { ...operation.status, phase: phaseOf(operation) };
    const ready = succeeded(fields);
    // Whoever turns a finished dry run into a real one must not take it for done.
    const message = `${ready.message}, with an earlier spec. To run the present one, delete the Operation and create it again`;
    await this.status.write(context, Operations, current, fields, [
      specChangeOf(operation) ? blockedBy({ reason: 'SpecChanged', message }) : ready,
    ]);
    return refusal;
  }

  private async finalize(context: ReconcileContext, operation: Operation): Promise<Problem | undefined> {
    const waits = hasFinalizer(operation, FINALIZER) && !isOrphaning(operation);
    const busy = waits ? await this.groupObserver.busyTasks(context, this.groups.ownedBy(operation)) : [];
    let current = operation as Operation | undefined;
    const refusal = await attempt('remove a finalizer', async () => {
      await this.keeper.freeUntracked(context);
      if (busy.length === 0)
        current = await this.finalizers.remove(context, Operations, operation, FINALIZER);
    });
    if (!current?.metadata.finalizers?.length) return refusal;
    await this.status.write(
      context,
      Operations,
      current,
      { ...operation.status, phase: phaseOf(operation) },
      [whileDeleting(current, busy, refusal)],
    );
    return refusal;
  }
}
