import {
  type Cache,
  cacheOf,
  Problem,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { LifeCycle, type Role } from '../common/life-cycle.ts';
import { WORKER } from '../common/servers.ts';
import { NEEDS, sharedWatches } from '../common/shared-objects.ts';
import { memberWatch } from '../pod-set/membership.ts';
import { PodSetRunners } from '../pod-set/runner.ts';
import { type DSWorker, DSWorkers } from './kind.ts';
import { isMetered, LoadReader } from './load.ts';

export const WORKERS: Role = { kind: DSWorkers, server: WORKER, needs: NEEDS.workers };

@injectable()
class WorkerReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(DSWorkers)) private readonly workers: Cache<DSWorker>,
    @inject(LifeCycle) private readonly lifeCycle: LifeCycle,
    @inject(PodSetRunners) private readonly runners: PodSetRunners,
    @inject(LoadReader) private readonly loads: LoadReader,
  ) {}

  async reconcile(context: ReconcileContext): Promise<Result | undefined> {
    const worker = this.workers.get(context.key);
    if (!worker) return undefined;
    const spec = readSpec(DSWorkers, worker);
    const runner = this.runners.of(WORKERS, worker, spec, (template) => ({
      timeoutMs: spec instanceof Problem ? 0 : spec.drainTimeoutSeconds * 1000,
      waits: worker.status?.draining ?? [],
      isMetered: (pod) => isMetered(template, pod),
      read: (pass, pods) => this.loads.read(pass, template, pods),
    }));
    return this.lifeCycle.reconcile(context, WORKERS, worker, runner);
  }
}

export const workerReconciler: ReconcilerDescriptor = {
  name: 'dsworker',
  for: DSWorkers,
  watches: [memberWatch(WORKERS), ...sharedWatches(WORKERS.needs)],
  reconciler: WorkerReconciler,
};
