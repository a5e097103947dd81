import {
  apiVersionOf,
  type HorizontalPodAutoscaler,
  HorizontalPodAutoscalers,
  isDeleting,
} from '@tutti/kube';
import {
  allow,
  attempt,
  blockedBy,
  type Cache,
  cacheOf,
  changedBesidesStatus,
  Children,
  type ConditionUpdate,
  hashOf,
  owns,
  type Permission,
  type Problem,
  type ReconcileContext,
  utilizationMetrics,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { REVISION_KEY } from '../common/revision.ts';
import { allInNamespace } from '../common/shared-objects.ts';
import { type DSWorker, DSWorkers } from '../worker/kind.ts';
import { type Autoscaling, type DSMaster, DSMasters } from './kind.ts';

const NAME = 'ds-worker-hpa';
const CONDITION = 'Autoscaling';

export const AUTOSCALER_WATCHES: Watch[] = [
  owns(HorizontalPodAutoscalers, {
    keep: ({ metadata }) => metadata.name === NAME,
    changed: changedBesidesStatus,
    wakes: allInNamespace,
  }),
  watches(DSWorkers, {
    changed: (previous, current) => isDeleting(previous) !== isDeleting(current),
    wakes: allInNamespace,
  }),
];

export const AUTOSCALER_PERMISSIONS: Permission[] = [
  allow(HorizontalPodAutoscalers, ['create']),
  allow(HorizontalPodAutoscalers, ['update', 'delete'], { names: [NAME] }),
];

/** Keeps the HorizontalPodAutoscaler that a DSMaster's `hpa` asks for. */
@injectable()
export class Autoscaler {
  constructor(
    @inject(cacheOf(HorizontalPodAutoscalers)) private readonly cache: Cache<HorizontalPodAutoscaler>,
    @inject(cacheOf(DSWorkers)) private readonly workers: Cache<DSWorker>,
    @inject(Children) private readonly children: Children,
  ) {}

  keep(
    context: ReconcileContext,
    owner: DSMaster,
    hpa: Autoscaling | undefined,
  ): Promise<Problem | undefined> {
    const child = {
      owner,
      ownerKind: DSMasters,
      kind: HorizontalPodAutoscalers,
      cache: this.cache,
      name: NAME,
    };
    const subject = `${HorizontalPodAutoscalers.kind} ${NAME}`;
    if (!hpa) return attempt(`delete ${subject}`, () => this.children.remove(context, child));
    const spec = specOf(hpa);
    return attempt(`write ${subject}`, () =>
      this.children.replace(context, {
        ...child,
        adoptable: (orphan) => orphan.spec.scaleTargetRef.kind === DSWorkers.kind,
        wanted: (stored) => ({
          metadata: { annotations: { [REVISION_KEY]: hashOf(spec) } },
          // The spec has no field for it, so a `behavior` that somebody added stays.
          spec: { behavior: stored?.spec.behavior, ...spec },
        }),
      }),
    );
  }

  /** Apart from Ready, since the masters are usually applied, and waited for, before the workers. */
  condition(
    { metadata: { namespace } }: DSMaster,
    hpa: Autoscaling | undefined,
    refusal?: Problem,
  ): ConditionUpdate {
    if (refusal) return { ...blockedBy(refusal, CONDITION), warn: false };
    if (!hpa)
      return { type: CONDITION, status: false, reason: 'NotRequested', message: 'spec.hpa is not set' };
    const { worker_name: name, min_replicas: min, max_replicas: max } = hpa;
    const target = this.workers.get({ namespace, name });
    if (!target || isDeleting(target)) {
      const message = `There is no DSWorker ${name} to scale: create it, or name another in spec.hpa.worker_name`;
      return blockedBy({ reason: 'TargetNotFound', message }, CONDITION);
    }
    const message = `${NAME} scales DSWorker ${name} between ${min} and ${max}`;
    return { type: CONDITION, status: true, reason: 'TargetFound', message };
  }
}

function specOf(hpa: Autoscaling): NonNullable<HorizontalPodAutoscaler['spec']> {
  const targets = {
    cpu: hpa.cpu_average_utilization || undefined,
    memory: hpa.mem_average_utilization || undefined,
  };
  return {
    scaleTargetRef: { apiVersion: apiVersionOf(DSWorkers), kind: DSWorkers.kind, name: hpa.worker_name },
    minReplicas: hpa.min_replicas,
    maxReplicas: hpa.max_replicas,
    metrics: utilizationMetrics(targets),
  };
}
