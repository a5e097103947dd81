import {
  isDeleting,
  isNotFound,
  keyOf,
  type KubeObject,
  type Resource,
  type WriteOutcome,
} from '@tutti/kube';
import { inject, injectable, type InjectionToken } from 'tsyringe';
import { cacheOf } from '../cache/informers.ts';
import type { Cache } from '../cache/store.ts';
import { type CustomKind, readSpec } from '../kinds/custom-kind.ts';
import type { CommonStatus } from '../kinds/schemas.ts';
import { UnknownFields } from '../kinds/unknown-fields.ts';
import { blockedBy, type ConditionUpdate, findCondition } from '../objects/conditions.ts';
import { forLiveOwners } from '../objects/owners.ts';
import { Problem, problemOf } from '../objects/problem.ts';
import { type StatusFields, StatusWriter } from '../objects/status-writer.ts';
import type { ReconcileContext, Reconciler, Result } from './reconciler.ts';

/** True while somebody else's value stands in a child in place of the spec's. */
export const FIELD_CONFLICT = 'FieldConflict';

type Reconciled = KubeObject & { status?: CommonStatus };

type Awaitable<T> = T | Promise<T>;

/** What one pass over an object came to. With no status, condition or problem, the status is left as it is. */
export interface Outcome<T extends Reconciled> {
  /** Replaces the kind's own status fields. Without it, they stay. */
  status?: StatusFields<T>;
  conditions?: readonly ConditionUpdate[];
  /**
   * Fails the pass, which is counted and retried with backoff unless the problem is terminal. It becomes the `Ready`
   * condition unless `conditions` has one.
   */
  problem?: Problem;
  /** When to look again, with a problem or without. */
  requeueAfterMs?: number;
  /** The pass has not compared every child with the spec, as during a pause. It cannot end a `FieldConflict`. */
  skippedChildren?: boolean;
  /**
   * For what must follow the status write: an Event about it, or a step whose intent it records. It is not called if
   * the object has gone. An outcome that it returns is handled like this one.
   */
  afterStatus?(this: void, stored: T): Awaitable<Outcome<T> | undefined> | Awaitable<void>;
}

/**
 * Brings one object closer to its spec; `asReconciler` does the rest. A `Problem` that a method throws, or a refusal
 * by the API server, ends the pass and is stated in `Ready`.
 */
export interface ObjectReconciler<T extends Reconciled, Spec> {
  /**
   * For an object with a valid spec that is not being deleted. No child is created once its deletion has begun.
   * Both `object` and `spec` lack the fields of core types that the API server does not know.
   */
  reconcile(context: ReconcileContext, object: T, spec: Spec): Awaitable<Outcome<T>>;
  /** For an object that is being deleted, whatever its spec. Without this method, it is left to the garbage collector. */
  finalize?(context: ReconcileContext, object: T): Awaitable<Outcome<T>>;
  /** Runs first for every object, as for changing its finalizers. An outcome that it returns ends the pass. */
  prepare?(context: ReconcileContext, object: T): Awaitable<Outcome<T> | undefined> | Awaitable<void>;
  /**
   * In place of the check against the kind's schema, to add checks of your own. Undefined leaves it to another
   * reconciler to report on the spec.
   */
  readSpec?(object: T): Spec | Problem;
  /** The outcome of a pass that an invalid spec or a thrown problem has ended. By default, the problem alone. */
  blocked?(context: ReconcileContext, object: T, problem: Problem): Awaitable<Outcome<T>>;
  /** For a key that has no object, to clear away what the garbage collector cannot. */
  absent?(context: ReconcileContext): Awaitable<Result | undefined> | Awaitable<void>;
  /** Removes secrets, in place, from whatever a pass throws, before it is logged. */
  redact?(object: T, error: unknown): void;
  /** Other kinds in whose name it creates children. Those owners must be alive too. */
  readonly ownerKinds?: readonly Resource[];
}

/**
 * Makes a `Reconciler` of an `ObjectReconciler`, as controller-runtime's `AsReconciler` does. It fetches the object,
 * validates its spec, writes the outcome's status and asks for the retry.
 */
export function asReconciler<T extends Reconciled, Spec>(
  kind: Resource<T> & Pick<CustomKind, 'spec' | 'statusSubresource' | 'templatePath'>,
  token: InjectionToken<ObjectReconciler<T, Spec>>,
): InjectionToken<Reconciler> {
  @injectable()
  class Adapter implements Reconciler {
    constructor(
      @inject(cacheOf(kind)) private readonly objects: Cache<T>,
      @inject(token) private readonly reconciler: ObjectReconciler<T, Spec>,
      @inject(StatusWriter) private readonly status: StatusWriter,
      @inject(UnknownFields) private readonly unknownFields: UnknownFields,
    ) {}

    async reconcile(context: ReconcileContext): Promise<Result | undefined> {
      const object = this.objects.get(context.key);
      if (!object) return (await this.reconciler.absent?.(context)) ?? undefined;
      const pass = new Pass(context, kind, object, this.reconciler, this.status, this.unknownFields);
      return pass.run().catch((error: unknown) => {
        this.reconciler.redact?.(object, error);
        throw error;
      });
    }
  }
  return Adapter;
}

function withCondition<T extends Reconciled>(outcome: Outcome<T>, condition?: ConditionUpdate): Outcome<T> {
  return condition ? { ...outcome, conditions: [...(outcome.conditions ?? []), condition] } : outcome;
}

/** One reconcile of an object that exists. */
class Pass<T extends Reconciled, Spec> {
  private readonly context: ReconcileContext;
  private readonly conflicts = new Set<string>();
  private isGone = false;
  private hasReady = false;

  constructor(
    context: ReconcileContext,
    private readonly kind: Resource<T> & Pick<CustomKind, 'spec' | 'statusSubresource' | 'templatePath'>,
    /** Follows the pass's own writes, so that the status is written over the latest version. */
    private object: T,
    private readonly reconciler: ObjectReconciler<T, Spec>,
    private readonly status: StatusWriter,
    private readonly unknownFields: UnknownFields,
  ) {
    this.context = {
      ...context,
      client: context.client.scoped({ afterWrite: (outcome) => this.follow(outcome) }),
      reportConflict: (message) => this.conflicts.add(message),
    };
  }

  async run(): Promise<Result | undefined> {
    let problem: Problem | undefined;
    let requeueAfterMs: number | undefined;
    try {
      for (let next = await this.decide(); next; next = await this.store(next)) {
        if (!problem || problem.terminal) problem = next.problem ?? problem;
        if (next.requeueAfterMs === undefined) continue;
        requeueAfterMs = Math.min(requeueAfterMs ?? Infinity, next.requeueAfterMs);
      }
    } catch (error) {
      if (this.isGone && isNotFound(error)) return undefined;
      if (requeueAfterMs !== undefined) this.context.wake(Math.max(requeueAfterMs, 1));
      throw error;
    }
    if (!problem || this.isGone) return { requeueAfterMs };
    if (requeueAfterMs !== undefined) this.context.wake(Math.max(requeueAfterMs, 1));
    throw problem;
  }

  private async decide(): Promise<Outcome<T> | undefined> {
    const { context, kind, reconciler, object: cached } = this;
    let ignored: ConditionUpdate | undefined;
    let pruned: { spec?: unknown } | undefined;
    try {
      const early = await reconciler.prepare?.(context, this.object);
      if (early || this.isGone) return early ?? undefined;
      if (isDeleting(this.object)) return await reconciler.finalize?.(context, this.object);
      const { object, condition } = await this.unknownFields.prune(kind, this.object);
      const spec = reconciler.readSpec
        ? reconciler.readSpec(object)
        : (readSpec(kind, object) as Spec | Problem);
      if (spec instanceof Problem) throw spec;
      pruned = object as { spec?: unknown };
      if (spec !== undefined) ignored = condition;
      const guarded = forLiveOwners(
        context,
        [kind, ...(reconciler.ownerKinds ?? [])],
        this.object === cached ? undefined : this.object,
      );
      return withCondition(this.withConflicts(await reconciler.reconcile(guarded, object, spec)), ignored);
    } catch (error) {
      const problem = problemOf(error, 'go on');
      if (!problem) throw error;
      const object = pruned ? { ...this.object, spec: pruned.spec } : this.object;
      return withCondition((await reconciler.blocked?.(context, object, problem)) ?? { problem }, ignored);
    }
  }

  private withConflicts(outcome: Outcome<T>): Outcome<T> {
    if (outcome.skippedChildren && this.conflicts.size === 0) return outcome;
    const conflict: ConditionUpdate | undefined =
      this.conflicts.size > 0
        ? {
            ...blockedBy(
              { reason: FIELD_CONFLICT, message: [...this.conflicts].sort().join('. ') },
              FIELD_CONFLICT,
            ),
            status: true,
          }
        : findCondition(this.object.status?.conditions, FIELD_CONFLICT) && {
            type: FIELD_CONFLICT,
            status: false,
            reason: 'NoConflict',
            message: 'No child has a value that conflicts with the spec',
          };
    return withCondition(outcome, conflict);
  }

  /** Writes an outcome's status, and returns the outcome that follows from it. */
  private async store({
    status,
    conditions = [],
    problem,
    afterStatus,
  }: Outcome<T>): Promise<Outcome<T> | undefined> {
    this.hasReady ||= findCondition(conditions, 'Ready') !== undefined;
    const updates = problem && !this.hasReady ? [blockedBy(problem), ...conditions] : conditions;
    if (!this.isGone && (status || updates.length > 0)) {
      const fields = status ?? ({ ...this.object.status } as StatusFields<T>);
      await this.status.write(this.context, this.kind, this.object, fields, updates);
    }
    return this.isGone ? undefined : ((await afterStatus?.(this.object)) ?? undefined);
  }

  private follow(outcome: WriteOutcome): void {
    const { resource, subresource, key } = outcome;
    if (resource !== this.kind || keyOf(key) !== keyOf(this.object.metadata) || subresource === 'scale')
      return;
    if ('error' in outcome) this.isGone ||= isNotFound(outcome.error);
    if (!('stored' in outcome)) return;
    this.object = outcome.stored as T;
    this.isGone = isDeleting(this.object) && !this.object.metadata.finalizers?.length;
  }
}
