import {
  isAlreadyExists,
  isDeleting,
  isForbidden,
  keyOf,
  type KubeClient,
  messageOf,
  type ObjectKey,
  parseKey,
  Pods,
  PodTemplates,
} from '@tutti/kube';
import {
  attempt,
  backoffMs,
  inParallel,
  OPTIONS,
  Problem,
  type ReconcileContext,
  type RuntimeOptions,
  tallies,
  tallyOf,
  valueOf,
  type Watch,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { groupId, type PodGroupApi } from '../apis.ts';
import type { Finding } from '../finding.ts';
import type { Candidate } from '../queue/verdict.ts';
import { MAX_IN_ALL, MAX_PER_NAMESPACE, PlaceholderBudget } from './placeholder-budget.ts';
import {
  blindSpotOf,
  placeholderOf,
  type PlaceholderPlan,
  planPlaceholders,
  PROVISIONING_MS,
  type Wanted,
} from './placeholder-plan.ts';
import { type Placeholder, PLACEHOLDERS, type PlaceholderTally } from './placeholder-tally.ts';
import { PLACEHOLDER_TEMPLATE } from './settings.ts';
import type { ShapeLookups } from './shapes.ts';

const FIRST_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 2 * 60_000;
const RETRY_MS = 30_000;
const FIRST_REST_MS = 60 * 60_000;
const MAX_REST_MS = 24 * 60 * 60_000;

const AWAITS_TURN = `it waits for its turn to ask for nodes: there are at most ${MAX_PER_NAMESPACE} placeholder pods for a namespace, and ${MAX_IN_ALL} in all`;

/** What is known of a gang's placeholders beyond the pods themselves. A new manager does without. */
interface History {
  /** The names of those that have existed. One that is missing was preempted, evicted or vacated. */
  seen: Set<string>;
  losses: number;
  lostAt: number;
  /** Since when all have had a node. */
  placedAt?: number;
  /** How often they were withdrawn because their nodes were of no use to the gang. */
  futileTries: number;
  /** None is made before this time. */
  pausedUntil: number;
  /** Why not, if that is worth saying. */
  obstacle?: string;
}

function groupKeyIn(id: string): ObjectKey {
  return parseKey(id.slice(id.indexOf(':') + 1));
}

/** It also wakes a group that went while no manager ran. */
export function placeholderWatch(api: PodGroupApi): Watch {
  return tallies(PLACEHOLDERS, (tally, wake) => {
    const { namespaces, unserved, owner } = tally;
    for (const [id] of namespaces.length > 0 ? tally.counts() : [])
      if (!namespaces.includes(groupKeyIn(id).namespace ?? '')) unserved.add(id);
    // Their own keys cannot be woken. Any reconcile clears them away, also one of a group that does not exist.
    if (owner && unserved.size > 0) for (const namespace of namespaces) wake({ namespace, name: owner.name });
    return tally.subscribe((id) => {
      const key = groupKeyIn(id);
      if (key.namespace && groupId(api, key) === id) wake(key);
    });
  });
}

/** Keeps each gang's placeholder pods as planned. */
@injectable()
export class Placeholders {
  private readonly budget = new PlaceholderBudget((id) => groupKeyIn(id).namespace);
  private readonly histories = new Map<string, History>();

  constructor(
    @inject(tallyOf(PLACEHOLDERS)) private readonly tally: PlaceholderTally,
    @inject(OPTIONS) { self, namespaces }: Pick<RuntimeOptions, 'self' | 'namespaces'>,
    @inject(valueOf(PLACEHOLDER_TEMPLATE)) name: string,
  ) {
    tally.owner = self && { namespace: self.namespace, name };
    tally.namespaces = namespaces;
  }

  async ask(context: ReconcileContext, gang: Candidate, lookups: ShapeLookups): Promise<Finding<string>> {
    const { owner } = this.tally;
    if (!owner) return { says: 'no nodes are asked for: placeholders need --manager-namespace' };
    const [now, existing] = [Date.now(), this.tally.of(gang.id)];
    const plan = planPlaceholders(gang, existing, owner, lookups, now);
    const { wanted, missing, spare, says, overdueAt } = plan;
    const history = this.historyOf(gang.id);

    const rest = this.restFor(gang, plan, history, now);
    await this.delete(context.client, rest ? existing : spare);
    if (rest) {
      this.budget.release(gang.id);
      history.seen.clear();
      history.obstacle = rest.says;
      history.pausedUntil = now + rest.requeueAfterMs;
      return rest;
    }
    // One that pauses for an obstacle takes no share meanwhile.
    const isHeldUp = history.obstacle !== undefined && now < history.pausedUntil;
    if (!isHeldUp && !this.budget.take(gang.id, wanted.length, this.tally.counts()))
      return { says: AWAITS_TURN, requeueAfterMs: RETRY_MS };

    noteLosses(history, existing, missing, now);
    if (missing.length > 0 && now >= history.pausedUntil) {
      const problem = await attempt('create a placeholder pod', () =>
        this.create(context.client, owner, gang.id, missing, history),
      );
      // A quota's present use would change the message from try to try.
      history.obstacle = problem?.message.replace(/, requested: .*/s, '');
      if (problem) {
        history.pausedUntil = now + RETRY_MS;
        this.budget.release(gang.id);
      }
    }
    if (missing.length > 0 && now < history.pausedUntil)
      return { says: history.obstacle ?? says, requeueAfterMs: history.pausedUntil - now };
    return { says, requeueAfterMs: now < overdueAt ? overdueAt - now : MAX_PAUSE_MS };
  }

  existFor(id: string): boolean {
    return this.tally.of(id).length > 0;
  }

  async withdraw({ client }: ReconcileContext, id: string): Promise<void> {
    this.histories.delete(id);
    this.budget.release(id);
    await this.delete(client, this.tally.of(id));
  }

  /** For after a namespace was taken off the manager's list. */
  async withdrawUnserved(context: ReconcileContext): Promise<void> {
    for (const id of this.tally.unserved) {
      await this.deleteInPassing(context, this.tally.of(id));
      this.tally.unserved.delete(id);
    }
  }

  vacate(context: ReconcileContext, nodes: ReadonlySet<string>): Promise<void> {
    const inTheWay = [...this.tally.all()].filter(({ node }) => node !== undefined && nodes.has(node));
    return this.deleteInPassing(context, inTheWay);
  }

  /** They may be another gang's, so a refusal must not hold up this one, whose members can still preempt them. */
  private async deleteInPassing(
    { client, log }: ReconcileContext,
    placeholders: readonly Placeholder[],
  ): Promise<void> {
    const problem = await attempt('delete a placeholder pod', () => this.delete(client, placeholders));
    if (problem) log.warn(problem.message);
  }

  /** Why the gang is to do without placeholders for now, and for how long. */
  private restFor(
    gang: Candidate,
    { allHaveNodes, overdueAt }: PlaceholderPlan,
    history: History,
    now: number,
  ): Required<Finding<string>> | undefined {
    history.placedAt = allHaveNodes ? (history.placedAt ?? now) : undefined;
    // No autoscaler removes a node that they are on, and somebody pays for it.
    if (history.placedAt !== undefined && now >= history.placedAt + PROVISIONING_MS) {
      history.futileTries++;
      return {
        says: `no nodes are asked for at present: it did not fit where its placeholder pods did${blindSpotOf(gang)}`,
        requeueAfterMs: backoffMs(history.futileTries, FIRST_REST_MS, MAX_REST_MS),
      };
    }
    // A gang that gets no nodes does not keep others from asking for ever.
    if (now >= overdueAt && this.budget.isAwaited(gang.id))
      return { says: AWAITS_TURN, requeueAfterMs: 2 * RETRY_MS };
    return undefined;
  }

  private historyOf(id: string): History {
    const history = this.histories.get(id) ?? {
      seen: new Set(),
      losses: 0,
      lostAt: 0,
      futileTries: 0,
      pausedUntil: 0,
    };
    this.histories.set(id, history);
    return history;
  }

  private async create(
    client: KubeClient,
    owner: ObjectKey,
    group: string,
    missing: readonly Wanted[],
    { seen }: History,
  ): Promise<void> {
    const template = await client.find(PodTemplates, owner);
    if (!template || isDeleting(template)) {
      const message = `no nodes are asked for: placeholders need the PodTemplate ${keyOf(owner)}, which the chart makes`;
      throw new Problem('TemplateMissing', message);
    }
    let withHostPorts = true;
    const createOne = async (wanted: Wanted): Promise<void> => {
      const hasPorts = withHostPorts && wanted.shape.container.ports !== undefined;
      try {
        await client.create(Pods, placeholderOf(template, group, wanted, hasPorts));
        seen.add(wanted.name);
      } catch (error) {
        // The last one of that name is still going.
        if (isAlreadyExists(error)) return void seen.add(wanted.name);
        if (!hasPorts || !isForbidden(error) || !/host ?port/i.test(messageOf(error))) throw error;
        withHostPorts = false;
        await createOne(wanted);
      }
    };
    // One goes first, so that a refusal costs one request.
    await inParallel(missing.slice(0, 1), createOne);
    await inParallel(missing.slice(1), createOne);
  }

  /** With no grace, so that the scheduler has seen them go before it sees a member without its gate. */
  private async delete(client: KubeClient, placeholders: readonly Placeholder[]): Promise<void> {
    await inParallel(placeholders, async (placeholder) => {
      await client.delete(Pods, placeholder, { gracePeriodSeconds: 0 });
      this.tally.forget(placeholder);
    });
  }
}

/** Each time that some are lost, their replacements wait longer. */
function noteLosses(
  history: History,
  existing: readonly Placeholder[],
  missing: readonly Wanted[],
  now: number,
): void {
  const hasLost = missing.some(({ name }) => history.seen.has(name));
  history.seen = new Set(existing.filter(({ hasEnded }) => !hasEnded).map(({ name }) => name));
  if (!hasLost || now < history.pausedUntil) return;
  history.losses = now - history.lostAt > 2 * MAX_PAUSE_MS ? 1 : history.losses + 1;
  history.lostAt = now;
  history.pausedUntil = now + backoffMs(history.losses, FIRST_PAUSE_MS, MAX_PAUSE_MS);
}
