import {
  apiVersionOf,
  Deployments,
  isDeleting,
  Jobs,
  keyOf,
  type KubeObject,
  messageOf,
  Pods,
  ReplicaSets,
  type Resource,
  StatefulSets,
} from '@tutti/kube';
import type { Fields } from '../children/last-applied.ts';
import type { EffectiveController } from '../controller/features.ts';
import { inParallel } from '../in-parallel.ts';
import type { CommonStatus } from '../kinds/schemas.ts';
import { findCondition } from '../objects/conditions.ts';
import type { Occurrence } from '../objects/event-sink.ts';
import { controllerOf, refersTo } from '../objects/owners.ts';
import { Problem } from '../objects/problem.ts';
import { isWorkload } from './built-in-controllers.ts';
import { differences } from './differences.ts';
import { type Entry, idOf, type Overlay, type Target } from './overlay.ts';
import type { Change, ObjectPlan, Restart, Verdict } from './report.ts';
import { disruptionsOf, endsLivePod } from './restarts.ts';
import type { Simulation, Trace } from './simulation.ts';

/** Tutti's records of what it has written. Finalizers and the status count as such too. */
const BOOKKEEPING = /^metadata\.(labels|annotations)\.tutti\.operator\//;

const WORKLOADS: readonly Resource[] = [ReplicaSets, Deployments, StatefulSets];

type WithStatus = KubeObject & { status?: CommonStatus & { phase?: unknown } };

/** Names the mutating webhooks that would see an update of this kind. */
export type Mutators = (target: Target) => string[];

/** Sorts what a simulation did by the user's objects, and gives each its verdict. */
export class Findings {
  private readonly plans = new Map<string, ObjectPlan>();
  /** The user's objects, by uid. */
  private readonly subjects = new Map<string, Target>();
  private readonly entriesByUid = new Map<string, Entry>();
  /** Objects whose status would rest on pods that exist only in the plan, or on a call that was not made. */
  private readonly inMotion = new Set<ObjectPlan>();

  constructor(
    private readonly simulation: Simulation,
    private readonly overlay: Overlay,
    private readonly controllers: readonly EffectiveController[],
    private readonly mutators: Mutators,
  ) {}

  async collect(): Promise<ObjectPlan[]> {
    const { simulation, overlay } = this;
    const disruptions = await disruptionsOf(overlay, simulation.kubernetes);
    await inParallel(
      overlay.all().filter(({ before, after }) => after !== before),
      (entry) => this.readOwners(entry),
    );
    const entries = new Map(overlay.all().map((entry) => [idOf(entry), entry]));
    for (const entry of entries.values())
      for (const object of [entry.before, entry.after])
        if (object) this.entriesByUid.set(object.metadata.uid, entry);
    for (const { resource, object } of simulation.subjects) {
      const target = { resource, key: object.metadata };
      this.subjects.set(object.metadata.uid, target);
      const fields = overlay.dropped.get(idOf(target))?.filter((path) => path.startsWith('spec.')) ?? [];
      const { changes, uncertainties } = this.planOf(target);
      const controller = this.controllers.find(({ kinds }) => kinds.some((kind) => kind === resource));
      const uncertainty = controller?.takeover?.uncertaintyOf?.(object);
      if (uncertainty) uncertainties.push(uncertainty);
      if (fields.length > 0)
        changes.push({ action: 'update', kind: resource.kind, name: object.metadata.name, fields });
    }

    for (const entry of entries.values()) if (entry.after !== entry.before) this.addWrite(entry, entries);
    for (const { entry, ...restart } of disruptions) {
      const plan = this.planOf(this.subjectOf(entry, entries));
      addRestart(plan.restarts, restart);
      this.setInMotion(plan, entry);
    }
    const problems = new Map<ObjectPlan, unknown>();
    for (const trace of simulation.traces.values()) this.addTrace(trace, entries, problems);
    for (const { resource, object } of simulation.subjects) {
      const target = { resource, key: object.metadata };
      const entry = entries.get(idOf(target));
      this.addStatus(target, object, entry ? entry.after : object);
    }
    for (const plan of this.plans.values()) conclude(plan, problems.get(plan));
    for (const event of simulation.events) this.addWarning(event);
    const orderOf = (plan: ObjectPlan): string =>
      [plan.namespace ?? '', plan.apiVersion, plan.kind, plan.name].join('\n');
    return [...this.plans.values()].sort((a, b) => (orderOf(a) < orderOf(b) ? -1 : 1));
  }

  /** Reads the workloads between a pod and the user's object, for `subjectOf`. */
  private async readOwners({ key: { namespace }, before }: Entry, kinds = WORKLOADS): Promise<void> {
    const owner = before && controllerOf(before);
    const kind = owner && kinds.find((each) => refersTo(owner, each));
    if (!kind) return;
    const entry = await this.overlay.entryOf(kind, { namespace, name: owner.name });
    await this.readOwners(
      entry,
      kinds.filter((each) => each !== kind),
    );
  }

  private addWrite(entry: Entry, entries: ReadonlyMap<string, Entry>): void {
    const { resource, key, before } = entry;
    const isCollected = entry.cause !== undefined && [ReplicaSets.kind, Pods.kind].includes(resource.kind);
    const change = endsLivePod(entry) || isCollected ? undefined : changeOf(entry);
    const mutators = before && entry.after && isWorkload(resource) ? this.mutators(entry) : [];
    if (!change && mutators.length === 0) return;
    const plan = this.planOf(this.subjectOf(entry, entries));
    if (mutators.length > 0)
      addOnce(
        plan.uncertainties,
        `Tutti would write to a ${resource.kind}, whose pods restart if a mutating webhook then changes its template. These may: ${mutators.join(', ')}`,
      );
    if (!change) return;
    const isNewPod = change.action === 'create' && resource.kind === Pods.kind;
    const counted = isNewPod ? plan.changes.find(({ count }) => count !== undefined) : undefined;
    if (counted) counted.count = (counted.count ?? 0) + 1;
    else plan.changes.push(isNewPod ? { action: 'create', kind: resource.kind, count: 1 } : change);
    const runsPods = isWorkload(resource) || resource.kind === Jobs.kind;
    if (change.action === 'create' && runsPods)
      plan.uncertainties.push(
        `The plan ends before ${resource.kind} ${key.name} has run. Tutti may do more after that`,
      );
    if (isNewPod || (runsPods && (change.action !== 'update' || change.fields?.includes('spec.replicas'))))
      this.setInMotion(plan, entry);
  }

  /** The writer's status covers the children of its members too. */
  private setInMotion(plan: ObjectPlan, { writer, cause }: Entry): void {
    const target = writer ?? cause?.writer;
    const parent = target && this.plans.get(idOf(target));
    this.inMotion.add(plan).add(parent ?? plan);
  }

  private addTrace(
    trace: Trace,
    entries: ReadonlyMap<string, Entry>,
    problems: Map<ObjectPlan, unknown>,
  ): void {
    const errors = [...trace.errors.values()];
    if (errors.length === 0 && trace.uncertainties.size === 0) return;
    const entry = entries.get(idOf(trace));
    const plan = this.planOf(entry?.after ? this.subjectOf(entry, entries) : trace);
    for (const message of trace.uncertainties) addOnce(plan.uncertainties, message);
    if (trace.calledPod) this.inMotion.add(plan);
    if (errors.length > 0)
      problems.set(plan, errors.find((error) => !(error instanceof Problem)) ?? errors[0]);
  }

  private addStatus(target: Target, before: WithStatus, after: WithStatus | undefined): void {
    const plan = this.planOf(target);
    const ready = findCondition(asList(after?.status?.conditions), 'Ready');
    const cause =
      ready?.status === 'False' ? { reason: ready.reason ?? '', message: ready.message ?? '' } : undefined;
    if (this.inMotion.has(plan) && !isInvalid(cause)) return;
    plan.cause = cause;
    const measured = this.controllers
      .flatMap(({ metrics = [] }) => metrics)
      .find(({ kind }) => kind === target.resource);
    const [from, to] = [before, after].map(
      (object) => object && (measured?.phaseOf?.(object) ?? object.status?.phase),
    );
    if (typeof from === 'string' && typeof to === 'string' && from !== to) plan.phase = { from, to };
  }

  private addWarning({ object, type, reason, message }: Occurrence): void {
    const subject = this.subjects.get(object.metadata.uid);
    if (!subject || type !== 'Warning') return;
    const plan = this.planOf(subject);
    if (!this.inMotion.has(plan) && reason !== plan.cause?.reason)
      addOnce(plan.warnings, `${reason}: ${message}`);
  }

  /** The nearest of the user's objects that owns this one, or else the one whose reconcile wrote it. */
  private subjectOf(start: Entry, entries: ReadonlyMap<string, Entry>): Target {
    const seen = new Set<Entry>();
    let outermost = start;
    for (let entry: Entry | undefined = start; entry && !seen.has(entry);) {
      seen.add(entry);
      if (entry.before) outermost = entry;
      const object: KubeObject | undefined = entry.after ?? entry.before;
      const owner: string = (object && controllerOf(object)?.uid) ?? '';
      const writer: Target | undefined =
        entry.writer && this.plans.has(idOf(entry.writer)) ? entry.writer : undefined;
      const subject = this.subjects.get(entry.before?.metadata.uid ?? '') ?? this.subjects.get(owner);
      if (subject) return subject;
      const parent: Entry | undefined = this.entriesByUid.get(owner) ?? entry.cause;
      if (writer && !parent) return writer;
      entry = parent ?? (entry.writer && entries.get(idOf(entry.writer)));
    }
    return start.writer && this.plans.has(idOf(start.writer)) ? start.writer : outermost;
  }

  private planOf(target: Target): ObjectPlan {
    const { resource, key } = target;
    const plan = this.plans.get(idOf(target)) ?? {
      ...{
        apiVersion: apiVersionOf(resource),
        kind: resource.kind,
        namespace: key.namespace,
        name: key.name,
      },
      ...{ verdict: 'unchanged', changes: [], restarts: [], warnings: [], uncertainties: [] },
    };
    this.plans.set(idOf(target), plan);
    return plan;
  }
}

function changeOf({ resource: { kind }, key: { name }, before, after }: Entry): Change | undefined {
  if (!after) return before && { action: 'delete', kind, name };
  if (before?.metadata.uid !== after.metadata.uid) return { action: 'create', kind, name };
  if (isDeleting(after) && !isDeleting(before)) return { action: 'delete', kind, name };
  const fields = differences(visibleIn(before), visibleIn(after)).filter((path) => !BOOKKEEPING.test(path));
  return fields.length > 0 ? { action: 'update', kind, name, fields } : undefined;
}

function visibleIn(object: WithStatus): Fields {
  const { status, metadata, ...body } = object;
  const { labels = {}, annotations = {}, ownerReferences = [] } = metadata;
  return { metadata: { labels, annotations, ownerReferences }, ...body };
}

function addRestart(restarts: Restart[], restart: Restart): void {
  const causeOf = ({ action, reason, fields }: Restart): string => JSON.stringify([action, reason, fields]);
  const same = restarts.find((other) => causeOf(other) === causeOf(restart));
  if (same) same.pods.push(...restart.pods);
  else restarts.push(restart);
}

function conclude(plan: ObjectPlan, error: unknown): void {
  for (const { pods } of plan.restarts) pods.sort();
  const orderOf = ({ kind, name = '' }: Change): string => keyOf({ namespace: kind, name });
  plan.changes.sort((a, b) => (orderOf(a) < orderOf(b) ? -1 : 1));
  if (error instanceof Problem) plan.cause = { reason: error.reason, message: error.message };
  else if (error !== undefined)
    plan.uncertainties.push(`The plan could not finish this object: ${messageOf(error)}`);
  plan.verdict = verdictOf(plan, error);
}

function verdictOf({ restarts, cause, changes }: ObjectPlan, error: unknown): Verdict {
  if (restarts.length > 0) return 'restart';
  if (isInvalid(cause)) return 'invalid';
  if (error !== undefined) return error instanceof Problem ? 'blocked' : 'unknown';
  return changes.length > 0 ? 'change' : 'unchanged';
}

function isInvalid(cause: ObjectPlan['cause']): boolean {
  return cause?.reason.startsWith('Invalid') ?? false;
}

/** An old CRD may have let anything be stored. */
function asList<T>(value: T[] | undefined): T[] {
  return Array.isArray(value) ? value : [];
}

function addOnce(list: string[], item: string): void {
  if (!list.includes(item)) list.push(item);
}
