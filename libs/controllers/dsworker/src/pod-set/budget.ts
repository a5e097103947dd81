import {
  isDeleting,
  isNotFound,
  type Node,
  Nodes,
  type ObjectKey,
  type Pod,
  type PodDisruptionBudget,
  PodDisruptionBudgets,
  Pods,
} from '@tutti/kube';
import {
  allow,
  attempt,
  BUDGET_SPECS,
  budgetsSelecting,
  budgetWatches,
  byName,
  byNamespace,
  type Cache,
  cacheOf,
  type Cause,
  Children,
  clipMessage,
  type ConditionUpdate,
  controllerOf,
  EventRecorder,
  type Feature,
  findCondition,
  findGoingNode,
  type FindGoingNode,
  goingNodeWatch,
  inParallel,
  isControlledBy,
  isOrphaning,
  isPodLive,
  patchMetadata,
  pending,
  type ReconcileContext,
  type ReconcilerDescriptor,
  refersTo,
  shorten,
  soonest,
  toleratesNode,
  type Watch,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { DSWorkers, type Owner } from '../api/kinds.ts';
import type { Progress } from '../reconciler.ts';
import { passwordsOf, redactor } from '../redaction.ts';
import type { Template } from '../server/revision.ts';
import { WORKER } from '../server/servers.ts';
import {
  budgetExpressions,
  type BudgetPlan,
  type BudgetState,
  drainCause,
  EVICTABLE_LABEL,
  isDisplaced,
  labelOf,
  lacksHook,
  needsBudget,
  planBudget,
} from './budget-plan.ts';
import { serverOfPods } from './drain-contract.ts';
import { timeoutOf } from './drainer.ts';
import { selectorLabels } from './membership.ts';
import { hasDrainHook, waitSecondsOf } from './pre-stop.ts';
import { TASKS_PROTECTED } from './protection.ts';

/** Tells Tutti's budgets from users' own. */
const BUDGET_LABEL = 'tutti.operator/dsworker-budget';
const MAX_NAME_LENGTH = 253;
const RETRY_MS = 30_000;

const WATCHES: Watch[] = [
  ...budgetWatches({
    own: { selector: { matchExpressions: [{ key: BUDGET_LABEL, operator: 'Exists' }] } },
    isMadeByTutti,
    ownersOf,
  }),
  goingNodeWatch(ownersOf),
];

/** Its reconciler takes the place of `workers`, so that nodes and budgets are watched only while it is on. */
export function disruptionBudgets(workers: ReconcilerDescriptor): Feature {
  return {
    name: 'disruptionBudgets',
    description:
      'Creates a PodDisruptionBudget for workers whose preStop hook cannot wait for their tasks, such ' +
      'as those of an earlier release, so that a drain waits instead. For this, Tutti reads nodes, even ' +
      'if it manages only some namespaces.',
    enabledByDefault: true,
    reconcilers: [{ ...workers, watches: [...workers.watches, ...WATCHES] }],
    permissions: [allow(PodDisruptionBudgets, ['create', 'patch', 'delete'])],
  };
}

/**
 * Refuses the eviction of a DSWorker's pods that have no hook that waits long enough, and has them replaced when their node is going.
 * It does nothing for a DSMaster, or while the feature is off.
 */
@injectable()
export class WorkerBudget {
  private readonly findNode: FindGoingNode = (name) => findGoingNode(this.nodes, name);

  constructor(
    @inject(Children) private readonly children: Children,
    @inject(EventRecorder) private readonly events: EventRecorder,
    @inject(cacheOf(PodDisruptionBudgets), { isOptional: true })
    private readonly budgets?: Cache<PodDisruptionBudget>,
    @inject(cacheOf(Nodes), { isOptional: true }) private readonly nodes?: Cache<Node>,
  ) {}

  /** The pods to replace as if they were outdated. Only reads. */
  mustMove(owner: Owner, template: Template, pods: readonly Pod[]): Set<Pod> {
    const state = this.stateOf(owner, pods);
    if (!state?.stored || !needsBudget(state) || this.usersBudget(owner, pods)) return new Set();
    const isEnough = hasDrainHook(template) && waitSecondsOf(template) * 1000 >= state.timeoutMs;
    // A replacement that lands on the same node and has no hook either would be replaced again, without end.
    const wouldRepeat = ({ spec }: Pod): boolean => {
      const node = this.findNode(spec.nodeName);
      return node !== undefined && toleratesNode(spec, node) && !isEnough;
    };
    return new Set(pods.filter((pod) => isDisplaced(pod, state) && !wouldRepeat(pod)));
  }

  /**
   * Call it last, with the pods that the pass has left. It adds to `progress` what it has to say, in the condition
   * `TasksProtected` alone: the workers serve all the same. `isHeld` says that no pod can be replaced for now.
   */
  async sync(
    context: ReconcileContext,
    owner: Owner,
    pods: readonly Pod[],
    progress: Progress,
    isHeld = progress.skippedChildren,
  ): Promise<Progress> {
    const state = this.stateOf(owner, pods);
    if (!state) return progress;
    const isNeeded = needsBudget(state);
    const users = isNeeded ? this.usersBudget(owner, pods) : undefined;
    const plan = isNeeded && !users ? planBudget(state) : undefined;
    const refusal = await attempt('label a pod as evictable', async () => {
      // First, so that no pass finds a new budget and moves a pod that was to stay.
      await inParallel(pods.filter(isPodLive), (pod) => label(context, pod, plan?.evictable.get(pod)));
      await (plan ? this.write(context, owner, pods, plan) : this.remove(context, owner));
    });
    const standstill = isHeld ? standstillOf(owner) : undefined;
    // A webhook's refusal may quote the pod.
    const refused = refusal && {
      reason: refusal.reason,
      message: redactor(passwordsOf(owner.spec, pods))(refusal.message),
    };
    const cause = refused ?? (users ? besideUsers(users) : plan && drainCause(plan, standstill));
    if (cause) this.record(owner, cause);
    const dueInMs = plan?.dueAtMs === undefined ? undefined : plan.dueAtMs - state.nowMs;
    return {
      ...progress,
      observed: { ...progress.observed, conditions: withCause(progress.observed.conditions ?? [], cause) },
      requeueAfterMs: soonest([progress.requeueAfterMs, refusal ? RETRY_MS : dueInMs]),
    };
  }

  /** For an owner that is being deleted. An orphaned budget would refuse every drain, with nobody to move its pods. */
  async stop(context: ReconcileContext, owner: Owner, pods: readonly Pod[]): Promise<void> {
    if (!isWorker(owner) || (!isOrphaning(owner) && pods.some(isPodLive))) return;
    const refusal = await attempt('delete the PodDisruptionBudget', () => this.remove(context, owner));
    if (refusal) this.record(owner, refusal);
  }

  private stateOf(owner: Owner, pods: readonly Pod[]): BudgetState | undefined {
    if (!this.budgets || !isWorker(owner)) return undefined;
    const budget = this.ownBudget(owner);
    return {
      server: serverOfPods(WORKER, owner),
      pods,
      timeoutMs: timeoutOf(owner),
      stored: budget && (budget.metadata.annotations ?? {}),
      findNode: this.findNode,
      nowMs: Date.now(),
    };
  }

  /** The one that the owner controls, or may adopt. */
  private ownBudget(owner: Owner): PodDisruptionBudget | undefined {
    const budget = this.budgets?.get({ name: nameOf(owner), namespace: owner.metadata.namespace });
    if (!budget) return undefined;
    return (controllerOf(budget) ? isControlledBy(budget, owner) : isMadeByTutti(budget))
      ? budget
      : undefined;
  }

  private usersBudget(owner: Owner, pods: readonly Pod[]): PodDisruptionBudget | undefined {
    const own = this.ownBudget(owner);
    const all = this.budgets?.lookup(byNamespace, owner.metadata.namespace ?? '') ?? [];
    const others = all.filter((budget) => budget !== own && !isMadeByTutti(budget));
    const covered = pods.filter((pod) => lacksHook(pod, timeoutOf(owner)));
    return budgetsSelecting(others, covered).sort(byName)[0];
  }

  private async write(
    context: ReconcileContext,
    owner: Owner,
    pods: readonly Pod[],
    { annotations }: BudgetPlan,
  ): Promise<void> {
    const matchLabels = selectorLabels(WORKER, owner.metadata.name);
    const matchExpressions = budgetExpressions(pods, timeoutOf(owner));
    await this.children.ensure<PodDisruptionBudget>(context, {
      ownerKind: DSWorkers,
      owner,
      kind: PodDisruptionBudgets,
      cache: this.budgets,
      name: nameOf(owner),
      adoptable: isMadeByTutti,
      wanted: () => ({
        metadata: { labels: { ...matchLabels, [BUDGET_LABEL]: 'true' }, annotations },
        spec: { selector: { matchLabels, matchExpressions }, ...BUDGET_SPECS.none },
      }),
      enforce: ['spec'],
    });
  }

  private async remove({ client }: ReconcileContext, owner: Owner): Promise<void> {
    const budget = this.ownBudget(owner);
    if (budget && !isDeleting(budget)) await client.delete(PodDisruptionBudgets, budget.metadata);
  }

  private record(owner: Owner, { reason, message }: Cause): void {
    const stated = findCondition(owner.status?.conditions, TASKS_PROTECTED);
    if (stated?.message !== clipMessage(message)) this.events.warning(owner, reason, message);
  }
}

function nameOf({ metadata }: Owner): string {
  return shorten(`${metadata.name}-dsworker`, MAX_NAME_LENGTH);
}

function isWorker({ kind }: Owner): boolean {
  return kind === DSWorkers.kind;
}

function isMadeByTutti({ metadata }: PodDisruptionBudget): boolean {
  return metadata.labels?.[BUDGET_LABEL] !== undefined;
}

function ownersOf(pods: Pod[]): ObjectKey[] {
  return pods.filter(isPodLive).flatMap((pod) => {
    const controller = controllerOf(pod);
    return controller && refersTo(controller, DSWorkers)
      ? { name: controller.name, namespace: pod.metadata.namespace }
      : [];
  });
}

async function label(context: ReconcileContext, pod: Pod, value: string | undefined): Promise<void> {
  if (labelOf(pod) === value) return;
  try {
    await patchMetadata(context, Pods, pod, { labels: { [EVICTABLE_LABEL]: value ?? null } });
  } catch (error) {
    if (!isNotFound(error)) throw error;
  }
}

function standstillOf({ spec }: Owner): string {
  return spec?.paused ? 'the DSWorker is paused' : 'the DSWorker is blocked (its condition Ready says why)';
}

/** Without a readable spec nobody else sets the condition, and an earlier cause would stay in it. */
function withCause(conditions: ConditionUpdate[], cause: Cause | undefined): ConditionUpdate[] {
  const unknown = {
    type: TASKS_PROTECTED,
    status: undefined,
    reason: 'InvalidSpec',
    message: 'The spec cannot be read',
  };
  const protection = cause
    ? pending(cause.reason, cause.message, TASKS_PROTECTED)
    : (conditions.find(({ type }) => type === TASKS_PROTECTED) ?? unknown);
  return [...conditions.filter(({ type }) => type !== TASKS_PROTECTED), protection];
}

function besideUsers({ metadata }: PodDisruptionBudget): Cause {
  const message =
    `PodDisruptionBudget ${metadata.name} selects workers that cannot wait for their tasks when evicted. A pod can ` +
    'have only one, so that one alone decides. Delete it, or add any key to pod.annotations to replace the workers';
  return { reason: 'OtherBudget', message };
}
