import {
  ConfigMaps,
  type Draft,
  isDeleting,
  isInvalid,
  type Labels,
  type OwnerReference,
  type Pod,
  Pods,
  type PodSpec,
  sleep,
  versionReached,
} from '@tutti/kube';
import { buildPod, type NodeOptions, type SimulatedDask, type TestCluster } from '@tutti/testing';
import { type AnyObject, isLive, isPod, type Kind, kindOf } from './kinds.ts';

/** The label and the taint that keep a plot's nodes to itself. */
export const PLOT_KEY = 'faults.test/plot';
export const DECOY = 'decoy';
const POLL_MS = 40;

export class Halted extends Error {}

/** One run's share of the cluster: a namespace, and whatever has that name in its own. */
export class Plot {
  /** How many pods it has ever had. */
  podsMade = 0;
  /** The name in each of the manager's deletions of a pod. */
  readonly podsDeleted: string[] = [];
  /** Whether the node that the scenario drains is. */
  isCordoned = false;
  /** From then on, an object with an earlier one's name is that object, whatever its uid. */
  wasRestored = false;
  /** Counts the changes to its objects. */
  version = 0;
  /** Throws if waiting has lost its point. Returns true if the time spent so far is not the manager's fault. */
  onWait: () => boolean = () => false;
  private readonly present = new Map<string, AnyObject>();
  private readonly seen = new Map<string, { identity: string; owner?: string; version: string }>();
  private readonly identities = new Map<string, string>();
  private readonly nodes: string[] = [];
  private readonly decoys: Pod[] = [];

  constructor(
    readonly id: string,
    readonly cluster: TestCluster,
    readonly dask: SimulatedDask,
    private readonly patienceMs: number,
  ) {}

  /** As the harness's own watches show them, without the decoys and the nodes. */
  get objects(): AnyObject[] {
    return [...this.present.values()];
  }

  get pods(): Pod[] {
    return this.objects.filter(isPod);
  }

  find(kind: Kind, name: string): AnyObject | undefined {
    return this.objects.find((object) => object.metadata.name === name && kindOf(object) === kind);
  }

  has({ metadata }: AnyObject): boolean {
    return this.present.has(metadata.uid);
  }

  /** The uid that the object had before any restore. */
  identityOf(uid = ''): string {
    return this.seen.get(uid)?.identity ?? uid;
  }

  firstOwnerOf(uid: string): string | undefined {
    const owner = this.seen.get(this.identityOf(uid))?.owner;
    return owner && this.identityOf(owner);
  }

  observe(object: AnyObject, gone: boolean): void {
    const { uid, name, ownerReferences, resourceVersion: version } = object.metadata;
    if (isPod(object) && !this.seen.has(uid) && !this.isRepeated(object)) this.podsMade++;
    const key = `${object.kind}/${name}`;
    const identity = (this.wasRestored ? this.identities.get(key) : undefined) ?? this.identityOf(uid);
    this.identities.set(key, identity);
    this.seen.set(uid, { identity, owner: this.seen.get(uid)?.owner ?? ownerReferences?.[0]?.uid, version });
    if (gone) this.present.delete(uid);
    else this.present.set(uid, object);
    this.version++;
  }

  /** Kubernetes' ReplicaSet controller repeats a creation whose answer it has lost. No Deployment here has two replicas. */
  private isRepeated({ metadata }: Pod): boolean {
    const [owner] = metadata.ownerReferences ?? [];
    return (
      owner?.kind === 'ReplicaSet' &&
      this.pods.some((pod) => isLive(pod) && pod.metadata.ownerReferences?.[0]?.uid === owner.uid)
    );
  }

  async until(what: string, holds: () => boolean): Promise<void> {
    for (let since = performance.now(); ;) {
      if (this.onWait()) since = performance.now();
      else if (holds()) return;
      else if (performance.now() - since > this.patienceMs)
        throw new Halted(`waited ${this.patienceMs / 1000} s for ${what}`);
      await sleep(POLL_MS);
    }
  }

  /** This and `delete` return once `objects` shows the change. */
  async apply(kind: Kind, draft: Draft<AnyObject>): Promise<void> {
    const { uid, name, resourceVersion } = (await this.cluster.client.apply(kind, draft)).metadata;
    await this.until(`${name} to show`, () =>
      versionReached(this.seen.get(uid)?.version ?? '0', resourceVersion),
    );
  }

  async delete(object: AnyObject | undefined): Promise<void> {
    if (!object) return;
    const { uid, name } = object.metadata;
    await this.cluster.client.delete(kindOf(object), object.metadata);
    await this.until(`the deletion of ${name} to show`, () => {
      const now = this.present.get(uid);
      return !now || isDeleting(now);
    });
  }

  /** For an edit that the CRD's schema may turn down. */
  async mayBeRefused(edit: Promise<unknown>): Promise<void> {
    await edit.catch((error: unknown) => {
      if (!isInvalid(error)) throw error;
    });
  }

  async addNode(suffix: string, options: Omit<NodeOptions, 'name'> = {}): Promise<void> {
    const name = `${this.id}-${suffix}`;
    const taints = [{ key: PLOT_KEY, effect: 'NoSchedule' }];
    await this.cluster.nodes.add({ name, labels: { [PLOT_KEY]: this.id }, taints, ...options });
    this.nodes.push(name);
  }

  /** Somebody else's pod. No scheduler takes it, so only the manager could change it. */
  async plantPod(
    name: string,
    labels: Labels,
    {
      owned = false,
      namespace = this.id,
      spec,
    }: { owned?: boolean; namespace?: string; spec?: Partial<PodSpec> } = {},
  ): Promise<void> {
    const ownerReferences = owned ? [await this.strangerReference()] : undefined;
    const metadata = { namespace, name: `${name}-${DECOY}`, labels, ownerReferences };
    const pod = buildPod(metadata, { ...spec, schedulerName: 'nobody' });
    this.decoys.push(await this.cluster.client.create(Pods, pod));
  }

  /** A pod that a drain of the node has to evict. Nothing makes it again. */
  async addTenant(nodeSuffix: string): Promise<void> {
    const metadata = {
      namespace: this.id,
      name: 'tenant',
      ownerReferences: [await this.strangerReference()],
    };
    await this.cluster.client.create(Pods, buildPod(metadata, { nodeName: `${this.id}-${nodeSuffix}` }));
  }

  /** The namespace stays: deleting it would cost more than the run did. */
  async clear(): Promise<void> {
    const { client, nodes } = this.cluster;
    for (const object of [...this.decoys, ...this.objects])
      await client.delete(kindOf(object), object.metadata);
    for (const node of this.nodes) await nodes.remove(node);
  }

  private async strangerReference(): Promise<OwnerReference> {
    const draft = { metadata: { namespace: this.id, name: DECOY } };
    const { name, uid } = (await this.cluster.client.apply(ConfigMaps, draft)).metadata;
    return { apiVersion: 'v1', kind: 'ConfigMap', name, uid, controller: true };
  }
}
