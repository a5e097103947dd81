import { isDeleting, isNotFound, type Pod } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  EventRecorder,
  Finalizers,
  hasFinalizer,
  Problem,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  type Result,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { FINALIZER, UPSTREAM_FINALIZER } from '../common/api.ts';
import { datasourceEnv } from '../common/environment.ts';
import { passwordsIn, redactError, redactor } from '../common/redaction.ts';
import { SharedObjects } from '../common/shared-objects.ts';
import { type DSWorker, DSWorkers } from './kind.ts';
import { type Template, templateOf } from './revision.ts';
import { type Observed, reportOf } from './status.ts';
import { type Pass, WorkerPods } from './worker-pods.ts';

/** The API server adds it for `--cascade=orphan`, and the garbage collector removes it. */
const ORPHAN_FINALIZER = 'orphan';

@injectable()
export class WorkerReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(DSWorkers)) private readonly workers: Cache<DSWorker>,
    @inject(WorkerPods) private readonly pods: WorkerPods,
    @inject(SharedObjects) private readonly shared: SharedObjects,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async reconcile(context: ReconcileContext): Promise<Result | undefined> {
    const worker = this.workers.get(context.key);
    if (!worker) return undefined;
    const spec = readSpec(DSWorkers, worker);
    const template = spec instanceof Problem ? spec : templateOf(worker.metadata.name, spec);
    const pass = { ...context, worker, redact: redactor(passwordsOf(worker, this.pods.of(worker))) };
    try {
      if (!isDeleting(worker)) return await this.run(pass, template);
      await this.finalize(pass, template instanceof Problem ? undefined : template);
      return undefined;
    } catch (error) {
      // The loop logs what is thrown.
      throw redactError(error, pass.redact);
    }
  }

  private async run(started: Pass, template: Template | Problem): Promise<Result | undefined> {
    const worker = await this.changeFinalizers(started, template, () => this.takeOver(started));
    if (!worker) return undefined;
    const pass = { ...started, worker };
    if (template instanceof Problem) {
      await this.report(pass, { pods: this.pods.of(worker), problem: template });
      throw template;
    }
    if (template.spec.paused) {
      await this.report(pass, { template, pods: this.pods.of(worker) });
      return undefined;
    }

    const unshared = await this.shared.ensure(pass, DSWorkers, worker);
    const { pods, refusal, stall, requeueAfterMs } = await this.pods.advance(pass, template);
    const blocker = unshared ?? refusal;
    await this.report(pass, { template, pods, problem: blocker ?? stall });
    // A stalled pod needs no retry: its next change wakes us.
    if (blocker) throw blocker;
    return { requeueAfterMs };
  }

  /** Puts our finalizer in place of the upstream operator's. Undefined if the object has gone. */
  private async takeOver(pass: Pass): Promise<DSWorker | undefined> {
    try {
      const held = await this.finalizers.add(pass, DSWorkers, pass.worker, FINALIZER);
      return await this.finalizers.remove(pass, DSWorkers, held, UPSTREAM_FINALIZER);
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  /** Holds the object, and through it the service account and the Service, until its workers have stopped. */
  private async finalize(pass: Pass, template: Template | undefined): Promise<void> {
    const { worker } = pass;
    if (!hasFinalizer(worker, ORPHAN_FINALIZER)) {
      let pods = this.pods.of(worker);
      const problem = await attempt('delete a pod', async () => (pods = await this.pods.stop(pass)));
      if (pods.length > 0) await this.report(pass, { template, pods, problem });
      if (problem) throw problem;
      if (pods.length > 0) return;
    }
    await this.changeFinalizers(pass, template, () =>
      this.finalizers.remove(pass, DSWorkers, worker, FINALIZER, UPSTREAM_FINALIZER),
    );
  }

  /** A refusal, as by an admission policy, is reported before it is thrown. */
  private async changeFinalizers(
    pass: Pass,
    template: Template | Problem | undefined,
    change: () => Promise<DSWorker | undefined>,
  ): Promise<DSWorker | undefined> {
    let changed: DSWorker | undefined;
    const problem = await attempt('change the finalizers', async () => (changed = await change()));
    if (!problem) return changed;
    const pods = this.pods.of(pass.worker);
    await this.report(pass, { template: template instanceof Problem ? undefined : template, pods, problem });
    throw problem;
  }

  private async report(pass: Pass, { problem, ...observed }: Omit<Observed, 'worker'>): Promise<void> {
    const { worker, redact } = pass;
    const { fields, conditions } = reportOf({
      ...observed,
      worker,
      problem: problem && { reason: problem.reason, message: redact(problem.message) },
    });
    const stored = await this.status.write(pass, DSWorkers, worker, fields, conditions);
    if (!stored || fields.controlPaused === (worker.status?.controlPaused ?? false)) return;
    if (fields.controlPaused) this.events.normal(stored, 'Paused', 'Leaving the pods as they are');
    else this.events.normal(stored, 'Resumed', 'Managing the pods again');
  }
}

/** Outdated pods may hold a password that the spec no longer has. */
function passwordsOf({ spec }: DSWorker, pods: readonly Pod[]): string[] {
  return passwordsIn([
    ...(spec?.datasource ? datasourceEnv(spec.datasource) : []),
    ...(spec?.pod?.envs ?? []),
    ...pods.flatMap((pod) => pod.spec.containers.flatMap(({ env = [] }) => env)),
  ]);
}
