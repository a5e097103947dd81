import { isDeleting, isNotFound, type PodSpec } from '@tutti/kube';
import {
  attempt,
  EventRecorder,
  Finalizers,
  isOrphaning,
  Problem,
  type ReconcileContext,
  type Result,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { FINALIZER, type Owner, type OwnerKind, UPSTREAM_FINALIZER } from './api.ts';
import { passwordsOf, type Redact, redactError, redactor } from './redaction.ts';
import type { Template } from './revision.ts';
import type { Server } from './servers.ts';
import { SharedKeeper } from './shared-keeper.ts';
import type { Shared } from './shared-objects.ts';
import { type Census, reportOf } from './status.ts';

/** What the shared code knows of one of the four kinds. */
export interface Role {
  kind: OwnerKind;
  server: Server;
  needs: readonly Shared[];
}

/** One reconcile of one object. */
export interface Pass extends ReconcileContext {
  owner: Owner;
  redact: Redact;
}

export interface Progress extends Result {
  census: Census;
  /** A write that the API server refused. */
  refusal?: Problem;
  /** Why a pod is not getting ready. It needs no retry: the pod's next change wakes us. */
  stall?: Problem;
}

/** Runs one object's servers, for one pass. */
export interface Runner {
  /** A problem when the spec cannot be read. */
  template: Template | Problem;
  /** What runs now, which may hold a password that the spec no longer has. */
  running: readonly PodSpec[];
  /** Changes nothing. */
  count(): Census;
  advance(pass: Pass, template: Template): Promise<Progress>;
  /**
   * Deletes the pods, and returns how long to wait for them. With it, a finalizer holds the object, and through it the
   * shared ones, until they have stopped.
   */
  stop?(pass: Pass): Promise<number>;
}

interface Step extends Pass {
  role: Role;
  runner: Runner;
}

/** What is the same for all four kinds: finalizers, pausing, the shared objects, the status and the password. */
@injectable()
export class LifeCycle {
  constructor(
    @inject(SharedKeeper) private readonly shared: SharedKeeper,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async reconcile(
    context: ReconcileContext,
    role: Role,
    owner: Owner,
    runner: Runner,
  ): Promise<Result | undefined> {
    let redact: Redact | undefined;
    // Most passes have no message to clean, and an object may have thousands of pods.
    const lazily: Redact = (text) => (redact ??= redactor(passwordsOf(owner.spec, runner.running)))(text);
    const step = { ...context, role, owner, runner, redact: lazily };
    try {
      return await (isDeleting(owner) ? this.finalize(step) : this.run(step));
    } catch (error) {
      // The loop logs what is thrown.
      throw redactError(error, step.redact);
    }
  }

  private async run(started: Step): Promise<Result | undefined> {
    const owner = await this.changeFinalizers(started, () => this.takeOver(started));
    if (!owner) return undefined;
    const step = { ...started, owner };
    const { role, runner } = step;
    const { template } = runner;
    if (template instanceof Problem || template.spec.paused) {
      const unheld = await this.shared.hold(step, role.kind, owner, role.needs);
      const problem = template instanceof Problem ? template : unheld;
      await this.report(step, runner.count(), problem);
      if (problem) throw problem;
      return undefined;
    }

    const unshared = await this.shared.ensure(step, role.kind, owner, role.needs);
    const { census, refusal, stall, requeueAfterMs } = await runner.advance(step, template);
    const blocker = unshared ?? refusal;
    await this.report(step, census, blocker ?? stall);
    if (!blocker) return { requeueAfterMs };
    blocker.retryWithinMs = requeueAfterMs;
    throw blocker;
  }

  /** Puts our finalizer, if any, in place of the upstream operator's. Undefined if the object has gone. */
  private async takeOver(step: Step): Promise<Owner | undefined> {
    const { role, owner, runner } = step;
    try {
      const held = runner.stop ? await this.finalizers.add(step, role.kind, owner, FINALIZER) : owner;
      return await this.finalizers.remove(step, role.kind, held, UPSTREAM_FINALIZER);
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  private async finalize(step: Step): Promise<Result | undefined> {
    const { role, owner, runner } = step;
    if (runner.stop && !isOrphaning(owner)) {
      const stopping = { ms: Infinity };
      const problem = await attempt(
        'delete a pod',
        async () => (stopping.ms = (await runner.stop?.(step)) ?? 0),
      );
      if (stopping.ms > 0) await this.report(step, runner.count(), problem);
      if (problem) throw problem;
      if (stopping.ms > 0) return { requeueAfterMs: stopping.ms };
    }
    await this.changeFinalizers(step, () =>
      this.finalizers.remove(step, role.kind, owner, FINALIZER, UPSTREAM_FINALIZER),
    );
    return undefined;
  }

  /** A refusal, as by an admission policy, is reported before it is thrown. */
  private async changeFinalizers(
    step: Step,
    change: () => Promise<Owner | undefined>,
  ): Promise<Owner | undefined> {
    let changed: Owner | undefined;
    const problem = await attempt('change the finalizers', async () => (changed = await change()));
    if (!problem) return changed;
    await this.report(step, step.runner.count(), problem);
    throw problem;
  }

  private async report(step: Step, census: Census, problem?: Problem): Promise<void> {
    const { role, owner, runner, redact } = step;
    const { fields, conditions } = reportOf({
      owner,
      server: role.server,
      template: runner.template instanceof Problem ? undefined : runner.template,
      census,
      problem: problem && { reason: problem.reason, message: redact(problem.message) },
    });
    const stored = await this.status.write(step, role.kind, owner, fields, conditions);
    if (!stored || fields.controlPaused === (owner.status?.controlPaused ?? false)) return;
    if (fields.controlPaused) this.events.normal(stored, 'Paused', 'Leaving the pods as they are');
    else this.events.normal(stored, 'Resumed', 'Managing the pods again');
  }
}
