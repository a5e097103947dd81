// The runner exists from the start, for clients such as Flyte to inspect. A scheduling gate keeps it from running before
// its scheduler is Ready.
import { type Pod, Pods, type PodSpec } from '@tutti/kube';
import type { ReconcileContext } from '@tutti/runtime';
import type { DaskJob } from '../kinds.ts';

export const GATE = 'tutti.operator/dask-scheduler';

/** No gate can be added to a pod, so one that has it has never run. */
export function isGated({ spec }: Pod): boolean {
  return spec.schedulingGates?.some(({ name }) => name === GATE) ?? false;
}

/** A gated pod may not name its node. Such a runner is made again, as written, when it is to start. */
export function withGate({ nodeName, schedulingGates = [], ...spec }: PodSpec): PodSpec {
  return {
    ...spec,
    schedulingGates: [...schedulingGates.filter(({ name }) => name !== GATE), { name: GATE }],
  };
}

/** Whether the status names a runner that has been allowed to start. */
export function namesReleasedRunner({ status }: DaskJob): boolean {
  return Boolean(status?.jobRunnerPodName) && !status?.runnerGated;
}

/** By name, so that other gates stay. A pod that has changed since it was read gives a conflict. */
export function removeGate({ client }: ReconcileContext, { metadata }: Pod): Promise<Pod> {
  return client.strategicMerge(Pods, metadata, {
    metadata: { resourceVersion: metadata.resourceVersion },
    spec: { schedulingGates: [{ name: GATE, $patch: 'delete' }] },
  });
}
