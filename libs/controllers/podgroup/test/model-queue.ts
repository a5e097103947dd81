import { afterEach, beforeEach, expect, jest } from '@jest/globals';
import { isDeleting, keyOf, type Node, type Pod, type PodSpec } from '@tutti/kube';
import { GATE, isGated } from '../src/admission/gate.ts';
import { CURRENT, groupId } from '../src/apis.ts';
import type { Occupant } from '../src/cluster/view.ts';
import { plan } from '../src/placement/plan.ts';
import { OccupantPriorities } from '../src/preemption/occupant-priorities.ts';
import { planPreemption } from '../src/preemption/plan-preemption.ts';
import { targetsAmong } from '../src/preemption/targets-among.ts';
import { CapacityQueue } from '../src/queue/capacity-queue.ts';
import type { Candidate, Nodes, Verdict } from '../src/queue/verdict.ts';
import { ModelCluster, modelPod } from './model-cluster.ts';

export const JOB = { restartPolicy: 'Never' };

export interface ModelGang extends Partial<Pick<Candidate, 'arrival' | 'minResources' | 'topology'>> {
  namespace?: string;
  /** The PodGroup that it shares with other gangs. By default it has one of its own. */
  shares?: string;
  /** As a running gang. By default it needs every member. */
  minMember?: number;
  /** Of each member. */
  requests?: Record<string, string | number>;
  spec?: Partial<PodSpec>;
  /** The nodes of the members that have one already. */
  boundTo?: string[];
  /** How many members have lost their gate. */
  ungated?: number;
  trouble?: 'hangs' | 'is not nominated' | 'is not admitted' | 'evicts nobody' | 'is not bound';
}

interface Group extends ModelGang {
  name: string;
  keys: string[];
  isReleased?: boolean;
  verdict?: Verdict;
}

/**
 * The real queue, planner and cache, for tests with fake timers. It stands in for the reconciles, which do as they are
 * told, and for the scheduler, which binds a released member to its planned node.
 */
export class ModelQueue {
  /** The names of the gangs, as they were released. */
  readonly released: string[] = [];
  /** The names of the victims, once for each verdict that named them. */
  readonly evicted: string[] = [];
  readonly errors: unknown[] = [];
  /** How often the reconciles were woken, and how often the planner was asked. */
  readonly counts = { wakes: 0, plans: 0 };
  readonly groups = new Map<string, Group>();
  cluster: ModelCluster;
  private readonly pods = new Map<string, Pod>();
  private queue: CapacityQueue;

  constructor(private readonly nodes: readonly Node[]) {
    this.cluster = new ModelCluster(nodes);
    this.queue = this.newQueue();
  }

  /** A new manager, which has reconciled nothing yet. */
  restart(): void {
    this.cluster = new ModelCluster(this.nodes, [...this.pods.values()]);
    this.queue = this.newQueue();
  }

  put(pod: Pod): void {
    this.pods.set(keyOf(pod.metadata), pod);
    this.cluster.putPod(pod);
  }

  /** A pod outside any gang. */
  run(name: string, nodeName: string | undefined, gpu: number, spec: Partial<PodSpec> = {}): void {
    this.put(modelPod(name, { gpu }, { nodeName, ...spec }));
  }

  change(name: string, change: (pod: Pod) => Pod): void {
    for (const pod of this.podsOf(name)) this.put(change(pod));
  }

  terminate(name: string, graceMs = 30_000): void {
    const deletionTimestamp = new Date(Date.now() + graceMs).toISOString();
    this.change(name, (pod) => ({ ...pod, metadata: { ...pod.metadata, deletionTimestamp } }));
  }

  /** A pod goes, or a whole gang. */
  end(name: string): void {
    for (const pod of this.podsOf(name)) {
      this.pods.delete(keyOf(pod.metadata));
      this.cluster.removePod(pod);
    }
    const group = this.groups.get(name);
    this.groups.delete(name);
    if (group) this.reconcileGroup(idOf(group));
  }

  /** `size` counts the members that have no node. */
  add(name: string, size: number, gang: ModelGang = {}): void {
    const { namespace = 'default', requests = { gpu: 1 }, spec, boundTo = [], ungated = 0 } = gang;
    const pods = Array.from({ length: size + boundTo.length }, (_, index) => {
      const nodeName = boundTo[index - size];
      const schedulingGates = nodeName || index < ungated ? [] : [{ name: GATE }];
      const metadata = { namespace, labels: { [CURRENT.label]: gang.shares ?? name } };
      return modelPod(`${name}-${index}`, requests, { ...JOB, ...spec, nodeName, schedulingGates }, metadata);
    });
    for (const pod of pods) this.put(pod);
    this.groups.set(name, { ...gang, name, namespace, keys: pods.map(({ metadata }) => keyOf(metadata)) });
    this.reconcile(name);
  }

  /** A gang's reason and message, or its step if it has none. */
  says(name: string): string | undefined {
    const { verdict } = this.groups.get(name) ?? {};
    return verdict && 'reason' in verdict ? `${verdict.reason}: ${verdict.message}` : verdict?.step;
  }

  /** Where its members are bound or nominated. */
  nodesOf(name: string): string[] {
    return this.podsOf(name)
      .flatMap(({ spec, status }) => spec.nodeName ?? status?.nominatedNodeName ?? [])
      .sort();
  }

  reconcile(name: string): void {
    const group = this.groups.get(name);
    if (group) this.reconcileGroup(idOf(group));
  }

  private reconcileGroup(id: string): void {
    const { queue } = this;
    const gangs = [...this.groups.values()].filter((each) => idOf(each) === id);
    const wake = (): void => {
      this.counts.wakes += 1;
      if (gangs[0]?.trouble !== 'hangs') setTimeout(() => queue === this.queue && this.reconcileGroup(id));
    };
    const candidates = gangs.flatMap((each) => this.candidateOf(each) ?? []);
    const { candidate, verdict } = queue.consult(id, candidates, wake) ?? {};
    const group = gangs.find((each) => each.name === candidate?.gang);
    if (!group) return;
    const { name } = group;
    group.verdict = verdict ?? group.verdict;
    const unreserved = gangs.filter((each) => verdict && (each !== group || verdict.step === 'hold'));
    for (const each of unreserved) this.nominate(each, new Map());
    if (verdict?.step === 'reserve' && group.trouble !== 'is not nominated')
      this.nominate(group, verdict.nodes);
    for (const victim of verdict?.step === 'preempt' ? verdict.victims : []) {
      this.evicted.push(victim.name);
      if (group.trouble !== 'evicts nobody') this.terminate(victim.name);
    }
    if (verdict?.step !== 'release' || group.trouble === 'is not admitted') return;
    group.isReleased = true;
    this.released.push(name);
    this.reconcile(name);
    this.change(name, (pod) => {
      const planned = group.trouble === 'is not bound' ? undefined : verdict.nodes.get(pod.metadata.uid);
      return { ...pod, spec: { ...pod.spec, schedulingGates: [], nodeName: pod.spec.nodeName ?? planned } };
    });
  }

  podsOf(name: string): Pod[] {
    const keys = this.groups.get(name)?.keys ?? [`default/${name}`];
    return keys.flatMap((key) => this.pods.get(key) ?? []);
  }

  private nominate({ name }: Group, nodes: Nodes): void {
    for (const pod of this.podsOf(name).filter(isGated)) {
      const nominatedNodeName = nodes.get(pod.metadata.uid);
      if (nominatedNodeName !== pod.status?.nominatedNodeName)
        this.put({ ...pod, status: { nominatedNodeName } });
    }
  }

  private candidateOf(group: Group): Candidate | undefined {
    const {
      name,
      namespace,
      shares = name,
      isReleased,
      spec,
      arrival = 0,
      minResources = {},
      topology,
    } = group;
    const members = this.podsOf(name).filter((pod) => !pod.spec.nodeName);
    const bound = this.podsOf(name).filter((pod) => pod.spec.nodeName);
    const request = { members, required: members.length, bound, minResources, topology };
    const place = { priority: spec?.priority ?? 0, arrival };
    return isReleased
      ? undefined
      : {
          id: idOf(group),
          gang: name,
          group: { namespace, name: shares, uid: shares },
          ...place,
          ...request,
        };
  }

  private newQueue(): CapacityQueue {
    const priorities = new OccupantPriorities(this.cluster.cache);
    const counting = {
      open: () => {
        this.counts.plans += 1;
        return { needsOf: () => undefined, refusal: () => undefined, assume: () => () => undefined };
      },
    };
    const gangsBeside = ({ labels }: Occupant) => {
      const name = labels[CURRENT.label] ?? '';
      const live = this.podsOf(name).filter((pod) => !isDeleting(pod));
      return [{ live, quorum: this.groups.get(name)?.minMember ?? live.length }];
    };
    return new CapacityQueue(
      this.cluster.cache,
      { all: [counting], onceEnded: [counting], subscribe: () => undefined },
      {
        plan: (candidate, view) =>
          planPreemption(candidate, view, {
            place: (request, cluster) => plan(request, cluster, [counting]),
            lowestPriority: priorities.lowest,
            mayEvictIn: () => true,
            targetsAmong: (occupants) => targetsAmong(occupants, { budgetsOf: () => [], gangsBeside }),
          }),
        gangsBeside,
      },
      { candidates: () => [...this.groups.values()].flatMap((group) => this.candidateOf(group) ?? []) },
      { error: (details: unknown) => void this.errors.push(details) },
    );
  }
}

function idOf({ namespace, name, shares = name }: Group): string {
  return groupId(CURRENT, { namespace, name: shares });
}

/** Gives each test of the file fake timers, and fails it if its queue has logged an error. */
export function useFakeTime(modelOf: () => ModelQueue): void {
  beforeEach(() => void jest.useFakeTimers());
  afterEach(() => {
    jest.useRealTimers();
    expect(modelOf().errors).toEqual([]);
  });
}
