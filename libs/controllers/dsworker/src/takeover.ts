import {
  EventRecorder,
  PodSet,
  type ReconcileContext,
  type Takeover,
  UNCERTAINTIES,
  type Uncertainties,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { DSAlerts, DSApis, DSMasters, DSWorkers, type Owner } from './api/kinds.ts';
import { Cordoner } from './pod-set/cordoner.ts';
import type { ServerOfPod } from './pod-set/drain-contract.ts';
import type { Drain, Loads, Removals } from './pod-set/drain.ts';
import { Drainer } from './pod-set/drainer.ts';
import { LoadReader } from './pod-set/load.ts';

/** Takes every worker for idle, so that each pod that has to go sooner or later goes at once. */
@injectable()
class DrainerWithoutTasks extends Drainer {
  constructor(
    @inject(LoadReader) loads: LoadReader,
    @inject(Cordoner) cordoner: Cordoner,
    @inject(PodSet) podSet: PodSet,
    @inject(EventRecorder) events: EventRecorder,
    @inject(UNCERTAINTIES) private readonly uncertain: Uncertainties,
  ) {
    super(loads, cordoner, podSet, events);
  }

  override plan<Plan extends Removals>(
    context: ReconcileContext,
    owner: Owner,
    server: ServerOfPod,
    plan: (drain: Drain, loads?: Loads) => Plan,
  ): Promise<Plan> {
    return super.plan(context, owner, server, (drain) => {
      if (plan(drain).poll.length > 0)
        this.uncertain(
          "Tutti waits for a worker's tasks before it removes the worker. If only some workers go, it chooses the least busy",
        );
      return plan({ ...drain, isDrainable: () => false });
    });
  }
}

export const TAKEOVER: Takeover = {
  predecessors: [
    {
      name: 'the DolphinScheduler operator',
      kinds: [DSWorkers, DSMasters, DSApis, DSAlerts],
      // Other projects also call their image ds-operator.
      image: /(^|\/)dolphinscheduler-operator$/,
      deployment: /^(dolphinscheduler|ds)-operator-controller-manager$/,
    },
  ],
  standIns: [{ service: Drainer, standIn: DrainerWithoutTasks }],
};
