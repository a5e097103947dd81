import {
  isDeleting,
  keyOf,
  type KubeObject,
  type ObjectKey,
  type PodTemplate,
  PodTemplates,
} from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  controllerOf,
  type Index,
  inParallel,
  type ReconcileContext,
  refersTo,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { APIS, groupId, type PodGroupApi } from '../apis.ts';
import type { Candidate } from '../queue/verdict.ts';
import { type ProvisioningRequest, ProvisioningRequests } from './kinds.ts';
import { GANG_LABEL } from './labels.ts';
import { lastAnswerTo, planRequest, type RequestPlan } from './request-plan.ts';
import type { ShapeLookups } from './shapes.ts';

function ownerOf(api: PodGroupApi, child: KubeObject): ObjectKey[] {
  const owner = controllerOf(child);
  return owner && refersTo(owner, api.kind)
    ? [{ namespace: child.metadata.namespace, name: owner.name }]
    : [];
}

const byGroup: Index<KubeObject> = (child) =>
  child.metadata.labels?.[GANG_LABEL] === undefined
    ? []
    : APIS.flatMap((api) => ownerOf(api, child).map((key) => groupId(api, key)));

export function requestWatches(api: PodGroupApi): Watch[] {
  return [ProvisioningRequests, PodTemplates].map((resource) =>
    watches<KubeObject>(resource, {
      selector: { matchExpressions: [{ key: GANG_LABEL, operator: 'Exists' }] },
      mapToRequests: (child) => ownerOf(api, child),
    }),
  );
}

/** Keeps a group's ProvisioningRequest and its PodTemplates as planned. */
@injectable()
export class Requests {
  /** To any gang's request. */
  private lastAnswerAt = 0;

  constructor(
    @inject(cacheOf(ProvisioningRequests)) private readonly requests: Cache<ProvisioningRequest>,
    @inject(cacheOf(PodTemplates)) private readonly templates: Cache<PodTemplate>,
  ) {}

  async ask(
    context: ReconcileContext,
    api: PodGroupApi,
    gang: Candidate,
    lookups: ShapeLookups,
  ): Promise<RequestPlan> {
    const { client } = context;
    const [now, existing] = [Date.now(), this.requests.lookup(byGroup, gang.id)];
    this.lastAnswerAt = Math.max(this.lastAnswerAt, Math.min(lastAnswerTo(existing), now));
    const plan = planRequest(api, gang, existing, lookups, now, this.lastAnswerAt);
    const { request, templates = [] } = plan.wanted ?? {};
    const isMissing = (cache: Cache<KubeObject>, key: ObjectKey): boolean =>
      !cache.lookup(byGroup, gang.id).some(({ metadata }) => metadata.name === key.name);
    // The autoscaler fails a request whose templates it does not find.
    await inParallel(
      templates.filter(({ metadata }) => isMissing(this.templates, metadata)),
      (template) => client.create(PodTemplates, template),
    );
    // The old request goes last, since it holds the count of attempts.
    if (request && isMissing(this.requests, request.metadata))
      await client.create(ProvisioningRequests, request);
    const kept = [...templates, ...(request ? [request] : [])].map(({ metadata }) => keyOf(metadata));
    await this.withdraw(context, gang.id, kept);
    return plan;
  }

  async withdraw({ client }: ReconcileContext, id: string, kept: readonly string[] = []): Promise<void> {
    const isSpare = (child: KubeObject): boolean =>
      !isDeleting(child) && !kept.includes(keyOf(child.metadata));
    for (const { metadata } of this.requests.lookup(byGroup, id).filter(isSpare))
      await client.delete(ProvisioningRequests, metadata);
    await inParallel(this.templates.lookup(byGroup, id).filter(isSpare), ({ metadata }) =>
      client.delete(PodTemplates, metadata),
    );
  }
}
