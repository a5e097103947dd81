import { type Takeover, UNCERTAINTIES, type Uncertainties } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { charmApi } from './apis/charm/feature.ts';
import { dominoApi } from './apis/domino/feature.ts';
import { officialApi } from './apis/official/feature.ts';
import { type Contact, SchedulerContact, type SchedulerWork } from './engine/scheduler/contact.ts';
import { Relays } from './engine/scheduler/relay.ts';
import { SchedulerSessions } from './engine/scheduler/session.ts';
import { SchedulerRpc } from './scheduler-rpc/client.ts';

/** Answers that nothing can be lost, so that each pod that has to go sooner or later goes at once. */
@injectable()
class SchedulerWithoutWork extends SchedulerContact {
  constructor(
    @inject(SchedulerSessions) sessions: SchedulerSessions,
    @inject(SchedulerRpc) rpc: SchedulerRpc,
    @inject(Relays) relays: Relays,
    @inject(UNCERTAINTIES) private readonly uncertain: Uncertainties,
  ) {
    super(sessions, rpc, relays);
  }

  override workOf(): Promise<SchedulerWork> {
    this.uncertain(
      'Tutti replaces the scheduler only once it has no tasks or results. The plan cannot tell when that is',
    );
    return Promise.resolve({ state: 'absent' });
  }

  override listWorkers(): Promise<Contact> {
    this.uncertain(
      'Tutti asks the scheduler which workers to remove, and retires them first. It may choose other workers than the plan does',
    );
    return Promise.resolve({ view: { state: 'absent' } });
  }
}

export const TAKEOVER: Takeover = {
  predecessors: [
    {
      name: 'the official Dask operator',
      feature: officialApi.name,
      kinds: officialApi.kinds ?? [],
      image: /(^|\/)dask-kubernetes-operator$/,
      deployment: /dask-kubernetes-operator$/,
    },
    {
      name: "Domino's distributed-compute operator",
      feature: dominoApi.name,
      kinds: dominoApi.kinds ?? [],
      image: /(^|\/)distributed-compute-operator$/,
      deployment: /distributed-compute-operator$/,
      advice: [
        'It also serves RayCluster, SparkCluster and MPICluster, and Tutti does not. Move those workloads first.',
        'If it runs with --istio-enabled, set controllers.dask.istio in values.yaml, and plan with --dask-istio.',
        'Edit no DaskCluster until Tutti runs.',
      ],
    },
    {
      name: "CHARM's Dask operator",
      feature: charmApi.name,
      kinds: charmApi.kinds ?? [],
      image: /(^|\/)charm-tx\/dask-operator$/,
      deployment: /^dask-controller$/,
    },
  ],
  standIns: [{ service: SchedulerContact, standIn: SchedulerWithoutWork }],
};
