import { PodTemplates } from '@tutti/kube';
import {
  allow,
  attempt,
  type Permission,
  type ReconcileContext,
  soonest,
  valueOf,
  type Watch,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { groupId, type PodGroupApi } from '../apis.ts';
import { ClusterCache } from '../cluster/cache.ts';
import type { Finding } from '../finding.ts';
import type { Candidate } from '../queue/verdict.ts';
import { AUTOSCALER_PERMISSIONS, AUTOSCALER_WATCHES, Autoscalers } from './autoscalers.ts';
import { ProvisioningRequests } from './kinds.ts';
import { Placeholders, placeholderWatch } from './placeholders.ts';
import type { RequestPlan } from './request-plan.ts';
import { Requests, requestWatches } from './requests.ts';
import { PLACEHOLDER_TEMPLATE, SCALE_UP, type ScaleUpMode } from './settings.ts';
import type { ShapeLookups } from './shapes.ts';
import { VolumeTerms } from './volume-terms.ts';

export const SCALE_UP_SETTINGS = [SCALE_UP, PLACEHOLDER_TEMPLATE];

/** The rights for placeholders are not among these: the chart grants them, with the template that they need. */
export const SCALE_UP_PERMISSIONS: readonly Permission[] = [
  ...AUTOSCALER_PERMISSIONS,
  ...[ProvisioningRequests, PodTemplates].flatMap((resource) => [
    allow(resource, ['create'], { unless: { setting: SCALE_UP, is: ['placeholders', 'off'] } }),
    // Also for what was made in an earlier mode.
    allow(resource, ['delete']),
  ]),
];

export function scaleUpWatches(api: PodGroupApi): Watch[] {
  return [...AUTOSCALER_WATCHES, ...requestWatches(api), placeholderWatch(api)];
}

/** Cluster Autoscaler adds no node for a pod below this priority, so none is asked for on its behalf. */
const EXPENDABLE_BELOW = -10;
const RETRY_MS = 30_000;

const ONE_GROUP =
  'one node group must be able to add all its nodes: check the maximum size, or set --podgroup-scale-up=placeholders to use several groups';

/** Chooses how a gang asks for nodes, and withdraws what it has asked for in any other way. */
@injectable()
export class ScaleUp {
  /** The last request went unanswered, so the next gang need not wait to find that out. */
  private areRequestsIgnored = false;
  /**
   * The groups whose placeholders have replaced their request. Cluster Autoscaler would try that again, find the new
   * nodes taken by the placeholders, and add them a second time.
   */
  private readonly replaced = new Set<string>();

  constructor(
    @inject(valueOf(SCALE_UP)) private readonly mode: ScaleUpMode,
    @inject(Autoscalers) private readonly autoscalers: Autoscalers,
    @inject(Requests) private readonly requests: Requests,
    @inject(Placeholders) private readonly placeholders: Placeholders,
    @inject(ClusterCache) private readonly cluster: ClusterCache,
    @inject(VolumeTerms) private readonly volumes: VolumeTerms,
  ) {}

  /**
   * Call it in every reconcile, with the gang while it is held for lack of nodes and without it otherwise. What it
   * says is added to the gang's message. A refusal is said, and not thrown.
   */
  async sync(context: ReconcileContext, api: PodGroupApi, lacking?: Candidate): Promise<Finding<string>> {
    await this.placeholders.withdrawUnserved(context);
    const id = groupId(api, context.key);
    const gang = this.mode !== 'off' && lacking && lacking.priority >= EXPENDABLE_BELOW ? lacking : undefined;
    if (gang) this.autoscalers.follow(id, context.wake);
    else {
      this.autoscalers.unfollow(id);
      this.replaced.delete(id);
    }

    const findings: (Finding<string> | undefined)[] = [];
    let request: RequestPlan | undefined;
    const usesRequests = this.mode !== 'placeholders' && this.autoscalers.servesRequests;
    if (gang && usesRequests && !this.replaced.has(id)) {
      const refusal = await said('create a ProvisioningRequest', async () => {
        request = await this.requests.ask(context, api, gang, this.lookups());
      });
      if (request && request.answer !== 'awaited') this.areRequestsIgnored = request.answer === 'overdue';
      if (request?.wanted && request.fallsShort && this.mode === 'auto' && this.placeholders.existFor(id))
        this.replaced.add(id);
      else findings.push(refusal ?? request);
    }
    const isReplaced = this.replaced.has(id);
    if (!gang || !usesRequests || isReplaced)
      findings.push(await said('delete a ProvisioningRequest', () => this.requests.withdraw(context, id)));

    const usesPlaceholders =
      gang &&
      (isReplaced || (usesRequests ? this.backsUp(request) : await this.startsWithPlaceholders(context, id)));
    if (request?.isNotFound && !usesPlaceholders) findings.push({ says: ONE_GROUP });
    const refusal = await said('delete a placeholder pod', async () => {
      if (usesPlaceholders) findings.push(await this.placeholders.ask(context, gang, this.lookups()));
      else await this.placeholders.withdraw(context, id);
    });
    findings.push(refusal, gang && !usesRequests && !usesPlaceholders ? { says: this.hint() } : undefined);
    return {
      says: findings.flatMap((finding) => finding?.says ?? []).join('; ') || undefined,
      requeueAfterMs: soonest(findings.map((finding) => finding?.requeueAfterMs)),
    };
  }

  /** Clears placeholders off these nodes, before a gang is released to them. */
  vacate(context: ReconcileContext, nodes: ReadonlySet<string>): Promise<void> {
    return this.placeholders.vacate(context, nodes);
  }

  /** Where no request can bring the gang's nodes, or none is answered. A request that was refused is not got round. */
  private backsUp(request: RequestPlan | undefined): boolean {
    if (this.mode !== 'auto' || !request) return false;
    return request.fallsShort || (request.answer !== 'given' && this.areRequestsIgnored);
  }

  private async startsWithPlaceholders(context: ReconcileContext, id: string): Promise<boolean> {
    return this.mode === 'auto' ? this.autoscalers.isAnySeen(context, id) : this.mode === 'placeholders';
  }

  /** For a gang that asks for nothing. A cluster of fixed size needs no word on it. */
  private hint(): string | undefined {
    if (this.mode === 'provisioning-request')
      return 'no nodes are asked for: the cluster serves no ProvisioningRequest in autoscaling.x-k8s.io/v1';
    return this.autoscalers.isInCloud
      ? 'no node autoscaler is seen (if there is one, set --podgroup-scale-up=placeholders)'
      : undefined;
  }

  private lookups(): ShapeLookups {
    const view = this.cluster.view();
    return {
      nodes: view.nodes,
      labelsOfNamespace: (namespace) => view.labelsOfNamespace(namespace),
      volumeTermsOf: (member) => this.volumes.of(member),
    };
  }
}

/** What to say if the step is refused. */
async function said(action: string, step: () => Promise<unknown>): Promise<Finding<string> | undefined> {
  const problem = await attempt(action, step);
  return problem && { says: problem.message, requeueAfterMs: RETRY_MS };
}
