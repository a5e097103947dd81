import { ApiError, isNotFound, type KubeObject, type Labels, type Resource } from '@tutti/kube';
import { attempt, FEATURES, ObjectMemory, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { AuxiliaryResources } from './auxiliary-resources.ts';
import type { DominoCluster, DominoSpec } from './kind.ts';
import { childName, selectorOf } from './naming.ts';

export const ISTIO_FEATURE = 'istio';

/** The kind may not be installed, so it is polled instead of watched. */
const POLL_MS = 30_000;
const REMEMBER_MS = 10 * 60_000;

interface PeerAuthentication extends KubeObject {
  spec?: { selector?: { matchLabels?: Labels }; mtls?: { mode?: string } };
}

export const PeerAuthentications: Resource<PeerAuthentication> = {
  group: 'security.istio.io',
  version: 'v1beta1',
  kind: 'PeerAuthentication',
  plural: 'peerauthentications',
  namespaced: true,
};

export interface MeshReport {
  /** Why the mode has no effect. */
  ignored?: Problem;
  /** A request that was refused. */
  problem?: Problem;
  requeueAfterMs?: number;
}

/** Keeps a cluster's PeerAuthentication. */
@injectable()
export class MutualTls {
  /** The generation that is known to have neither a mode nor a PeerAuthentication. It only spares a request. */
  private readonly cleared = new ObjectMemory<{ generation?: number }>(REMEMBER_MS, () => ({}));

  constructor(
    @inject(AuxiliaryResources) private readonly resources: AuxiliaryResources,
    @inject(FEATURES) private readonly features: ReadonlySet<string>,
  ) {}

  async ensure(context: ReconcileContext, cluster: DominoCluster, spec: DominoSpec): Promise<MeshReport> {
    const { name, namespace, generation = 0 } = cluster.metadata;
    const mode = spec.istioMutualTLSMode;
    if (!this.features.has(ISTIO_FEATURE))
      return mode ? ignored('IstioDisabled', 'the manager runs without --dask-istio') : {};
    if (!mode && this.cleared.find(cluster)?.generation === generation) return {};

    const found: { stored?: PeerAuthentication; isKindMissing?: boolean } = {};
    let problem = await attempt(`read PeerAuthentication ${childName(name)}`, async () => {
      try {
        found.stored = await context.client.get(PeerAuthentications, { namespace, name: childName(name) });
      } catch (error) {
        if (!(error instanceof ApiError) || !isNotFound(error)) throw error;
        // Only a kind that is served names the object that it lacks.
        found.isKindMissing = !error.status.details?.name;
      }
    });
    if (mode && found.isKindMissing)
      return {
        ...ignored('IstioNotInstalled', 'PeerAuthentication has no CRD here'),
        requeueAfterMs: POLL_MS,
      };

    problem ??= await this.resources.ensure(context, cluster, spec, {
      kind: PeerAuthentications,
      cache: { get: () => found.stored },
      enforce: ['spec'],
      body: mode ? { spec: { selector: { matchLabels: selectorOf(name) }, mtls: { mode } } } : undefined,
    });
    if (!mode && !problem) this.cleared.open(cluster).generation = generation;
    return { problem, requeueAfterMs: mode ? POLL_MS : undefined };
  }
}

function ignored(reason: string, cause: string): MeshReport {
  return { ignored: new Problem(reason, `spec.istioMutualTLSMode has no effect: ${cause}`) };
}
