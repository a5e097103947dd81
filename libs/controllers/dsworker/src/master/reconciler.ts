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
import { LifeCycle, type Role, type Runner } from '../common/life-cycle.ts';
import { MASTER } from '../common/servers.ts';
import { NEEDS, sharedWatches } from '../common/shared-objects.ts';
import type { Census } from '../common/status.ts';
import { memberWatch } from '../pod-set/membership.ts';
import { PodSetRunners } from '../pod-set/runner.ts';
import { Autoscaler, AUTOSCALER_WATCHES } from './autoscaler.ts';
import { type Autoscaling, type DSMaster, DSMasters } from './kind.ts';

const MASTERS: Role = { kind: DSMasters, server: MASTER, needs: NEEDS.masters };

@injectable()
class MasterReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(DSMasters)) private readonly masters: Cache<DSMaster>,
    @inject(LifeCycle) private readonly lifeCycle: LifeCycle,
    @inject(PodSetRunners) private readonly runners: PodSetRunners,
    @inject(Autoscaler) private readonly autoscaler: Autoscaler,
  ) {}

  async reconcile(context: ReconcileContext): Promise<Result | undefined> {
    const master = this.masters.get(context.key);
    if (!master) return undefined;
    const spec = readSpec(DSMasters, master);
    const pods = this.runners.of(MASTERS, master, spec);
    const runner = spec instanceof Problem ? pods : this.withAutoscaler(pods, master, spec.hpa);
    return this.lifeCycle.reconcile(context, MASTERS, master, runner);
  }

  private withAutoscaler(pods: Runner, master: DSMaster, hpa: Autoscaling | undefined): Runner {
    const told = (census: Census, refusal?: Problem): Census => ({
      ...census,
      conditions: [this.autoscaler.condition(master, hpa, refusal)],
    });
    return {
      ...pods,
      count: () => told(pods.count()),
      advance: async (pass, template) => {
        const refusal = await this.autoscaler.keep(pass, master, hpa);
        const progress = await pods.advance(pass, template);
        return { ...progress, census: told(progress.census, refusal), refusal: progress.refusal ?? refusal };
      },
    };
  }
}

export const masterReconciler: ReconcilerDescriptor = {
  name: 'dsworker_master',
  for: DSMasters,
  watches: [memberWatch(MASTERS), ...sharedWatches(MASTERS.needs), ...AUTOSCALER_WATCHES],
  reconciler: MasterReconciler,
};
