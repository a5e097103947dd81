import { afterAll, beforeAll, expect } from '@jest/globals';
import { isConflict, isDeleting, isNotFound, type Resource } from '@tutti/kube';
import { follow } from '@tutti/testing';
import { nameOf } from '../upgrade/cluster-state.ts';
import { kindOf } from './kinds.ts';
import {
  cluster,
  isPod,
  manager,
  once,
  type Run,
  runsOf,
  type Stored,
  testAtOnce,
  titleOf,
  writtenMoreThan,
} from './run.ts';
import { NO_CHILDREN, subjectsBut } from './subjects.ts';

/** How often the manager may put a child right before it gives way. */
const MAX_REPAIRS = 5;
/** The other controller gives up after this many changes to one child, so that a fight ends and fails the test. */
const MAX_CHANGES = 40;

/** By kind: a merge patch for fields that the owner's spec, or the manager, sets otherwise. */
const CHANGES: Record<string, (child: Stored) => object> = {
  Deployment: () => ({ spec: { replicas: 2 } }),
  StatefulSet: () => ({ spec: { replicas: 2 } }),
  Service: ({ spec }) =>
    spec?.clusterIP === 'None' ? { spec: { selector: { zone: 'a' } } } : { spec: { type: 'NodePort' } },
  HorizontalPodAutoscaler: () => ({ spec: { maxReplicas: 9 } }),
  PodDisruptionBudget: () => ({ spec: { minAvailable: 1 } }),
  PodGroup: () => ({ spec: { minMember: 1 } }),
  NetworkPolicy: () => ({ spec: { ingress: [{ ports: [{ port: 1, protocol: 'TCP' }] }] } }),
  PeerAuthentication: () => ({ spec: { mtls: { mode: 'DISABLE' } } }),
  ConfigMap: () => ({ binaryData: { keytab: btoa('rotated') } }),
  ServiceAccount: () => ({ automountServiceAccountToken: true }),
  Role: () => ({ rules: [{ apiGroups: [''], resources: ['configmaps'], verbs: ['get'] }] }),
  DaskWorkerGroup: () => ({ spec: { worker: { forceRemovalAfterSeconds: 9999 } } }),
  DaskCluster: () => ({ spec: { worker: { forceRemovalAfterSeconds: 9999 } } }),
};

/**
 * Pods, groups and tasks are members by their labels, and one that loses those is replaced, as in a ReplicaSet. So they
 * lose only the user's labels and DolphinScheduler's owner label, and every other child loses all.
 */
function labelsToRemove(child: Stored): string[] {
  const labels = Object.keys(child.metadata.labels ?? {});
  if (!isPod(child) && kindOf(child).namespaced) return labels;
  return labels.filter((key) => /^(team|tier|tutti\.operator\/ds(worker|master))$/.test(key));
}

function holds(object: unknown, patch: unknown): boolean {
  if (typeof patch !== 'object' || patch === null) return (object ?? null) === patch;
  if (Array.isArray(patch) && (object as unknown[] | undefined)?.length !== patch.length) return false;
  return Object.entries(patch).every(([field, value]) =>
    holds((object as Record<string, unknown>)?.[field], value),
  );
}

/** Undoes each write of the manager to the children that it is given. */
class OtherController {
  private readonly changes = new Map<string, number>();
  private readonly errors: unknown[] = [];
  private readonly stops: (() => Promise<void>)[] = [];

  watch(kind: Resource): void {
    const changed = (child: Stored): void =>
      void this.change(child).catch((error) => this.errors.push(error));
    this.stops.push(follow(cluster.client, kind, { changed }));
  }

  async take(child: Stored): Promise<void> {
    this.changes.set(child.metadata.uid, 0);
    await this.change(child);
  }

  /** Whether it has nothing more to do to this child. */
  isDone(child: Stored): boolean {
    const count = this.changes.get(child.metadata.uid) ?? Infinity;
    return count >= MAX_CHANGES || isDeleting(child) || holds(child, patchFor(child));
  }

  async stop(): Promise<void> {
    await Promise.all(this.stops.map((stop) => stop()));
    expect(this.errors).toEqual([]);
  }

  private async change(child: Stored): Promise<void> {
    if (this.isDone(child)) return;
    const { uid, resourceVersion } = child.metadata;
    const patch = patchFor(child);
    try {
      await cluster.client
        .scoped({ fieldManager: 'other-controller' })
        .patch(kindOf(child), child.metadata, { ...patch, metadata: { ...patch.metadata, resourceVersion } });
      this.changes.set(uid, (this.changes.get(uid) ?? 0) + 1);
    } catch (error) {
      // The watch brings the newer version.
      if (!isConflict(error) && !isNotFound(error)) throw error;
    }
  }
}

function patchFor(child: Stored): { metadata: object } {
  const labels = Object.fromEntries(labelsToRemove(child).map((key) => [key, null]));
  return { ...CHANGES[child.kind]?.(child), metadata: { labels } };
}

export function otherController(): void {
  const runs = runsOf(
    'rival',
    subjectsBut({ ...NO_CHILDREN, task: "Its spec sets no field or label of the agent's pod" }),
  );
  const other = new OtherController();
  const marks = new Map<Run, number>();
  beforeAll(() =>
    new Set(runs.flatMap(({ subject }) => subject.children)).forEach((kind) => other.watch(kind)),
  );
  afterAll(() => other.stop());

  const hasItsWay = (run: Run): Promise<void> =>
    run.until(async () =>
      expect((await run.children()).filter((child) => !other.isDone(child)).map(titleOf)).toEqual([]),
    );

  async function expectBoundedWrites(run: Run): Promise<void> {
    await hasItsWay(run);
    const writes = (await run.writes(marks.get(run))).filter(({ subresource }) => subresource !== 'status');
    // This counts the writes that lost a race too.
    expect(writtenMoreThan(MAX_CHANGES - 1, writes)).toEqual({});
    expect(writes.filter(({ verb }) => verb === 'create').length).toBeLessThanOrEqual(MAX_REPAIRS);

    // Each change to a child that has children is an edit to their owner, which allows new repairs or brings new pods.
    const children = await run.children();
    const isNested = ({ metadata: { ownerReferences = [] } }: Stored): boolean =>
      ownerReferences.some(({ uid }) => children.some(({ metadata }) => metadata.uid === uid));
    const nested = children.filter(isNested);
    const isOfNestedDeployment = (pod = ''): boolean =>
      nested.some(({ kind, metadata }) => kind === 'Deployment' && pod.startsWith(`${metadata.name}-`));
    const toOthers = writes.filter(
      ({ resource, name, code }) =>
        code !== 409 &&
        !(resource === 'pods' && isOfNestedDeployment(name)) &&
        !nested.some((child) => nameOf(kindOf(child)) === resource && child.metadata.name === name),
    );
    expect(writtenMoreThan(MAX_REPAIRS, toOthers)).toEqual({});
  }

  testAtOnce('it takes over the children', runs, async (run) => {
    await run.start();
    marks.set(run, await cluster.audit.mark());
    const children = await run.children();
    expect(children.filter((child) => !holds(child, patchFor(child)))).not.toEqual([]);
    await Promise.all(children.map((child) => other.take(child)));
    await hasItsWay(run);
  });

  const idle = once(() => manager.idle());
  testAtOnce('the manager gives way', runs, async (run) => {
    await idle();
    await expectBoundedWrites(run);
  });

  const restart = once(async () => {
    await manager.restart();
    await manager.idle();
  });
  testAtOnce('a restarted manager does not begin again', runs, async (run) => {
    await restart();
    await expectBoundedWrites(run);
  });
}
