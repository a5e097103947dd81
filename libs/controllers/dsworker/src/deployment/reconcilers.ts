import {
  type Cache,
  cacheOf,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { LifeCycle, type Role } from '../common/life-cycle.ts';
import { ALERT, API, type Server } from '../common/servers.ts';
import { NEEDS } from '../common/shared-objects.ts';
import { type DSAlert, DSAlerts, type DSApi, DSApis } from './kinds.ts';
import { DeploymentRunners, deploymentWatches } from './runner.ts';

function reconcilerOf(
  name: string,
  kind: typeof DSApis | typeof DSAlerts,
  server: Server,
): ReconcilerDescriptor {
  const role: Role = { kind, server, needs: NEEDS.deployments };

  @injectable()
  class DeploymentReconciler implements Reconciler {
    constructor(
      @inject(cacheOf(role.kind)) private readonly owners: Cache<DSApi | DSAlert>,
      @inject(LifeCycle) private readonly lifeCycle: LifeCycle,
      @inject(DeploymentRunners) private readonly runners: DeploymentRunners,
    ) {}

    async reconcile(context: ReconcileContext): Promise<Result | undefined> {
      const owner = this.owners.get(context.key);
      if (!owner) return undefined;
      const spec = readSpec<typeof kind.spec>(kind, owner);
      return this.lifeCycle.reconcile(context, role, owner, this.runners.of(role, owner, spec));
    }
  }

  return { name, for: kind, watches: deploymentWatches(role), reconciler: DeploymentReconciler };
}

export const apiReconciler = reconcilerOf('dsworker_api', DSApis, API);
export const alertReconciler = reconcilerOf('dsworker_alert', DSAlerts, ALERT);
