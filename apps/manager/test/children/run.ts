import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Events, isDeleting, type KubeObject, type Pod, Pods, type Resource } from '@tutti/kube';
import {
  AGENT_NAMESPACE,
  type AuditedRequest,
  describeRequest,
  eventually,
  findCondition,
  type Manager,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
  writesAtRest,
} from '@tutti/testing';
import { readiness } from '../upgrade/cluster-state.ts';
import { kindOf, PEER_AUTHENTICATION_CRD, SERVED } from './kinds.ts';
import {
  imageTag,
  type Manifest,
  type Subject,
  type SubjectName,
  SUBJECTS,
  type Variant,
} from './subjects.ts';

export const dask = new SimulatedDask();
export const actuators = new SimulatedWorkers();
export let cluster: TestCluster;
export let manager: Manager;

/** Gives a test file its `cluster` and `manager`. */
export function useCluster(): void {
  beforeAll(async () => {
    cluster = await startTestCluster({
      agent: {},
      features: { dask: { istio: true } },
      crds: [PEER_AUTHENTICATION_CRD],
      workloads: [dask, actuators],
    });
    manager = await cluster.startManager();
  });
  afterAll(() => cluster?.stop());
}

export type Stored = KubeObject & {
  spec?: { replicas?: number; template?: object; [field: string]: unknown };
  status?: Record<string, unknown>;
};

/** The start of the names of objects that stand beside a run, and are no part of it. */
export const NEIGHBOUR = 'notebook';

export const titleOf = ({ kind, metadata }: Pick<Manifest, 'kind' | 'metadata'>): string =>
  `${kind} ${metadata.name}`;

export const isPod = ({ kind }: { kind: string }): boolean => kind === Pods.kind;

/** One subject's objects in the cluster, apart from those of every other run. */
export class Run {
  readonly id: string;
  readonly subject: Subject;
  /** Node work is cluster-scoped, has a node of its own, and stays in its first command until `finish`. */
  readonly isNodeWork: boolean;
  private variant: Variant;
  private releaseCommand?: () => void;
  private failure?: unknown;

  constructor(
    suite: string,
    readonly name: SubjectName,
    row: string = name,
  ) {
    // No id is the start of another.
    this.id = `${suite}-${row}-0`;
    this.subject = SUBJECTS[name];
    this.variant = { id: this.id, version: 1 };
    this.isNodeWork = !kindOf(this.owner).namespaced;
  }

  get manifests(): Manifest[] {
    return this.subject.manifests(this.variant).map((each) => this.place(each));
  }

  get owner(): Manifest {
    return this.manifests[0];
  }

  get isEditable(): boolean {
    return this.subject.pods[1] !== undefined;
  }

  place(object: Manifest): Manifest {
    const namespace = kindOf(object).namespaced ? this.id : undefined;
    return { ...object, metadata: { ...object.metadata, namespace } };
  }

  has({ namespace, name }: { namespace?: string; name?: string }): boolean {
    return namespace === this.id || (name?.includes(this.id) ?? false);
  }

  async prepare(): Promise<void> {
    await cluster.createNamespace(this.id);
    if (!this.isNodeWork) return;
    await this.addNode(this.id);
    this.releaseCommand = cluster.agents.hold(({ node }) => node === this.id);
  }

  async addNode(name: string): Promise<void> {
    await cluster.nodes.add({ name, taints: [{ key: 'no-workloads', effect: 'NoSchedule' }] });
  }

  async start(): Promise<void> {
    await this.prepare();
    await this.apply(this.manifests);
    await this.settle();
  }

  async apply(manifests: Manifest[]): Promise<void> {
    for (const each of manifests) await cluster.client.apply(kindOf(each), this.place(each));
  }

  async edit(change: Partial<Variant>): Promise<void> {
    this.variant = { ...this.variant, ...change };
    await this.apply(this.manifests);
    await this.settle();
  }

  /** Makes the manager act again: it rolls version 2 out, or sees node work to its end. */
  async proceed(): Promise<void> {
    if (this.isEditable) await this.edit({ version: 2 });
    else if (this.isNodeWork) await this.finish();
  }

  async finish(): Promise<void> {
    this.releaseCommand?.();
    this.releaseCommand = undefined;
    await this.settle();
  }

  read({ apiVersion, kind, metadata } = this.owner): Promise<Stored> {
    return cluster.client.get(kindOf({ apiVersion, kind }), metadata);
  }

  async list<T extends KubeObject = Stored>(kinds: Resource[]): Promise<T[]> {
    const namespace = this.isNodeWork ? AGENT_NAMESPACE : this.id;
    const lists = kinds.map((kind) => cluster.client.list(kind, kind.namespaced ? { namespace } : {}));
    const objects = (await Promise.all(lists)).flat() as T[];
    return objects.filter(({ metadata }) => this.has(metadata) && !metadata.name.startsWith(NEIGHBOUR));
  }

  /** Its children and theirs, without the objects of the manifests. */
  async children(): Promise<Stored[]> {
    const written = this.manifests.map(titleOf);
    return (await this.list(this.subject.children)).filter(
      (object) => object.metadata.ownerReferences && !written.includes(titleOf(object)),
    );
  }

  /** The custom objects, whether the test wrote them or the manager. */
  customObjects(): Promise<Stored[]> {
    const kinds = new Set([...this.manifests.map(kindOf), ...this.subject.children]);
    return this.list(SERVED.filter((kind) => kinds.has(kind)));
  }

  async podUids(): Promise<string[]> {
    const pods = await this.list([Pods]);
    return pods.map((pod) => `${titleOf(pod)} ${pod.metadata.uid}${isDeleting(pod) ? ' (deleted)' : ''}`);
  }

  /** Waits until all is Ready, or for node work in its first command, and only pods of the present version run. */
  settle(): Promise<void> {
    const { version } = this.variant;
    const isHeld = this.releaseCommand !== undefined;
    return this.until(async () => {
      const [state, count] = isHeld ? ['Running', 1] : ['Ready', this.subject.pods[version - 1]];
      const unready = (await this.customObjects())
        .filter((object) => readiness(object) !== state)
        .map(
          (object) => `${titleOf(object)}: ${readiness(object)}: ${findCondition(object, 'Ready')?.message}`,
        );
      expect(unready).toEqual([]);
      if (isHeld) expect(cluster.agents.journal.map(({ node }) => node)).toContain(this.id);

      const pods = await this.list<Pod>([Pods]);
      expect(pods.map(titleOf)).toHaveLength(this.isNodeWork && !isHeld ? 0 : (count ?? 0));
      const isOutdated = ({ metadata: { name }, spec }: Pod): boolean =>
        // A job's runner is never replaced, and no edit is made to the cluster that a worker group joins.
        !/^(app-runner|shared-)/.test(name) &&
        version === 2 &&
        !spec.containers[0].image?.endsWith(imageTag(2));
      const isUp = (pod: Pod): boolean => !isDeleting(pod) && findCondition(pod, 'Ready')?.status === 'True';
      expect(pods.filter((pod) => !isUp(pod) || isOutdated(pod)).map(titleOf)).toEqual([]);
    });
  }

  /** As `eventually`. Once one wait has timed out, the run's later ones fail at once. */
  async until<T>(check: () => T | Promise<T>): Promise<T> {
    if (this.failure) throw new Error('An earlier step of this row timed out', { cause: this.failure });
    try {
      return await eventually(check);
    } catch (error) {
      this.failure = error;
      throw error;
    }
  }

  /** What the manager has tried to write, apart from Events and dry runs. */
  async writes(since?: number): Promise<AuditedRequest[]> {
    return (await cluster.audit.writes({ since })).filter(
      (write) => this.has(write) && write.resource !== 'events' && !write.uri.includes('dryRun=All'),
    );
  }

  /** The messages of the Warning Events with this reason. */
  async warnings(reason: string): Promise<string[]> {
    const events = await cluster.client.list(Events, {
      namespace: this.isNodeWork ? 'default' : this.id,
      fieldSelector: `type=Warning,reason=${reason}`,
    });
    return events.filter(({ involvedObject }) => this.has(involvedObject)).map(({ message = '' }) => message);
  }
}

export const runsOf = (suite: string, names: SubjectName[]): Run[] =>
  names.map((name) => new Run(suite, name));

/**
 * A test for each row, of which the first starts the work of all. Unlike `test.concurrent`, that runs more than five
 * at a time, and rows share the restarts between one such step and the next.
 */
export function testAtOnce<Row extends { name: string }>(
  title: string,
  rows: Row[],
  body: (row: Row) => Promise<void>,
): void {
  let started: Promise<void>[] | undefined;
  rows.forEach(({ name }, index) =>
    test(`${title}: ${name}`, async () => {
      started ??= rows.map(body);
      await Promise.allSettled(started);
      await started[index];
    }),
  );
}

/** Runs `step` for the first caller, and gives every caller its result. */
export function once<T>(step: () => Promise<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () => (result ??= step());
}

/** One restart, after which the manager has reconciled everything again, and a check for each row. */
export function testNoWritesAtRest(runs: Run[], more?: (run: Run) => Promise<void>): void {
  const restart = once(() => writesAtRest(cluster, manager));
  testAtOnce('a restarted manager writes nothing', runs, async (run) => {
    const writes = (await restart()).filter((write) => run.has(write) && write.resource !== 'events');
    expect(writes.map(describeRequest)).toEqual([]);
    await more?.(run);
  });
}

/** The objects that were written more often than `limit`, with the count. Subresources count apart. */
export function writtenMoreThan(limit: number, writes: AuditedRequest[]): Record<string, number> {
  const counts = new Map<string, number>();
  for (const { resource, subresource = '', name = '' } of writes) {
    const target = `${resource} ${name} ${subresource}`.trim();
    counts.set(target, (counts.get(target) ?? 0) + 1);
  }
  return Object.fromEntries([...counts].filter(([, count]) => count > limit));
}
