import { createHash } from 'node:crypto';
import { isDeleting, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  controllerOf,
  controllerReference,
  isControlledBy,
  isPodFinished,
  isPodReady,
  podProblem,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { SchedulerEndpoint } from '../../scheduler-rpc/client.ts';
import { RELAY_PORT, relayPod } from '../in-pod/relay-pod.ts';
import { DASK_DEFAULT_PORTS, type DaskCluster, type Template, type WorkerGroup } from '../model.ts';
import { SchedulerSessions, type Unreachable } from './session.ts';

/** The digest of the token that the pod takes, and the revision of the workers' template that it was made from. */
const TOKEN_KEY = 'tutti.operator/relay-token-digest';
const MADE_FROM_KEY = 'tutti.operator/relay-made-from';

/** Longer than the slowest poll, so that a wait does not start one relay after another. */
const KEEP_MS = 45_000;
/** A relay that has failed stays for this long, for its log. One that starts more slowly than this is reported. */
const START_MS = 60_000;
const RECHECK_MS = 5_000;

/**
 * Reaches a scheduler that takes only the cluster's own certificates, through a short-lived pod that has them. So the
 * manager needs no right on Secrets. The pod belongs to the scheduler's pod, and goes with it.
 */
@injectable()
export class Relays {
  constructor(
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
  ) {}

  /** With `starts`, it starts the relay if there is none, and keeps it. */
  async endpointOf(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPod: Pod,
    protocol: string,
    starts: boolean,
  ): Promise<SchedulerEndpoint | Unreachable> {
    const { relay } = this.sessions.open(cluster.owner);
    if (starts) relay.neededAt = Date.now();
    const tls = protocol === 'tls' || protocol === 'wss';
    const digest = createHash('sha256').update(relay.token).digest('hex');
    const name = nameOf(cluster);
    const pod = this.find(cluster);
    const isOurs =
      pod && isControlledBy(pod, schedulerPod) && pod.metadata.annotations?.[TOKEN_KEY] === digest;
    if (isOurs && isPodReady(pod)) return { pod, port: RELAY_PORT, relay: { token: relay.token, tls } };

    if (!starts) return connecting(name);
    const source = sourceOf(cluster);
    if (source instanceof Problem) return blocked(protocol, source.message);
    if (!pod) {
      const { metadata, spec } = relayPod(cluster.scheduler, source.group, source.template, {
        digest,
        encrypt: tls,
      });
      const annotations = {
        ...metadata.annotations,
        [TOKEN_KEY]: digest,
        [MADE_FROM_KEY]: source.template.revision,
      };
      const ownerReferences = [
        { ...controllerReference(schedulerPod), apiVersion: 'v1', kind: 'Pod', blockOwnerDeletion: false },
      ];
      const { namespace } = cluster.owner.metadata;
      const refusal = await attempt(`create pod ${name}`, () =>
        context.client.create(Pods, {
          metadata: { ...metadata, name, namespace, annotations, ownerReferences },
          spec,
        }),
      );
      return refusal ? blocked(protocol, refusal.message) : connecting(name);
    }

    const isOverdue = Date.now() - Date.parse(pod.metadata.creationTimestamp) > START_MS;
    const isOutdated = pod.metadata.annotations?.[MADE_FROM_KEY] !== source.template.revision;
    if (isDeleting(pod)) {
      const isStuck = Date.now() - Date.parse(pod.metadata.deletionTimestamp ?? '') > START_MS;
      return isStuck
        ? blocked(protocol, `Pod ${name} is still terminating. If its node is dead, delete it with --force`)
        : connecting(name);
    }
    if (!isOurs || isOutdated || (isPodFinished(pod) && isOverdue)) {
      const refusal = await attempt(`delete pod ${name}`, () => context.client.delete(Pods, pod.metadata));
      return refusal ? blocked(protocol, refusal.message) : connecting(name);
    }
    const failure = podProblem(pod)?.message ?? (isOverdue ? `Pod ${name} is not Ready` : undefined);
    return failure ? blocked(protocol, `${failure}. Its Events or its log say more`) : connecting(name);
  }

  /** Deletes a relay that is no longer needed. Returns when to look again. */
  async removeUnused(context: ReconcileContext, cluster: DaskCluster): Promise<number | undefined> {
    const pod = this.find(cluster);
    if (!pod || isDeleting(pod)) return undefined;
    const session = this.sessions.find(cluster.owner);
    const left = session?.calls.running ? KEEP_MS : (session?.relay.neededAt ?? 0) + KEEP_MS - Date.now();
    if (left > 0) return left;
    const refusal = await attempt('delete the relay', () => context.client.delete(Pods, pod.metadata));
    return refusal && KEEP_MS;
  }

  /** Somebody else's pod of that name is not found, and so is reported when the relay cannot be created. */
  private find(cluster: DaskCluster): Pod | undefined {
    const pod = this.pods.get({ namespace: cluster.owner.metadata.namespace, name: nameOf(cluster) });
    return pod?.metadata.annotations?.[TOKEN_KEY] && (controllerOf(pod)?.kind ?? 'Pod') === 'Pod'
      ? pod
      : undefined;
  }
}

function nameOf({ scheduler }: DaskCluster): string {
  return `${scheduler.name}-relay`;
}

/** The first group whose template can be used. */
function sourceOf({
  scheduler,
  workerGroups,
}: DaskCluster): { group: WorkerGroup; template: Template } | Problem {
  const served = scheduler.service.ports?.find(({ name }) => name === scheduler.portNames.comm);
  let problem = new Problem('InvalidSpec', 'The cluster has no worker group');
  for (const group of workerGroups) {
    const template = group.template(served?.port ?? DASK_DEFAULT_PORTS.comm);
    if (!(template instanceof Problem)) return { group, template };
    problem = template;
  }
  return problem;
}

function connecting(name: string): Unreachable {
  const problem = new Problem(
    'RelayStarting',
    `Pod ${name}, which relays calls to the scheduler, is starting`,
  );
  return { state: 'unreachable', problem, retryAt: Date.now() + RECHECK_MS, isConnecting: true };
}

function blocked(protocol: string, cause: string): Unreachable {
  const message = `The scheduler speaks ${protocol}, so it is called through a pod made from the worker's template, which does not start. ${cause}`;
  return {
    state: 'unreachable',
    problem: new Problem('RelayUnavailable', message),
    retryAt: Date.now() + RECHECK_MS,
  };
}
