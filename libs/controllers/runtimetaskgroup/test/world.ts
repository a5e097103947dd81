import { TASK_ANNOTATION } from '@tutti/agent';
import { type Draft, isDeleting, type KubeObject, Pods } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import {
  AGENT_NAMESPACE,
  eventsOf,
  eventually,
  findCondition,
  type FoundCondition,
  startTestCluster,
  type TestCluster,
  type TestClusterOptions,
} from '@tutti/testing';
import { type Group, RuntimeTaskGroups } from '../src/api/group.ts';
import { type Operation, Operations } from '../src/api/operation.ts';
import { RuntimeTasks, type Task } from '../src/api/task.ts';
import type { Run } from '../src/phase.ts';

export const NODES = ['n1', 'n2', 'n3'];

type GroupSpec = NonNullable<Group['spec']>;
type Commands = GroupSpec['template']['spec']['commands'];

export function groupDraft(
  name: string,
  { commands = [{ pass: {} }], ...spec }: Partial<GroupSpec> & { commands?: Commands } = {},
  owner?: KubeObject,
): Draft<Group> {
  return {
    metadata: { name, ownerReferences: owner && [controllerReference(owner)] },
    spec: {
      nodeSelector: { matchLabels: { pool: 'main' } },
      selector: { matchLabels: { app: name } },
      template: { metadata: { labels: { app: name } }, spec: { commands } },
      ...spec,
    },
  };
}

/**
 * A cluster with three nodes and simulated agents. The agent of a task named `manual-*` does not start
 * until the test calls `begin`, `finish` or `fail`.
 */
export class World {
  /** By task: what lets its first command end. */
  private readonly begun = new Map<string, () => void>();
  private removeGate = (): void => undefined;

  private constructor(readonly cluster: TestCluster) {
    this.renewGate();
  }

  static async start(options: TestClusterOptions = {}): Promise<World> {
    const nodes = NODES.map((name) => ({ name, labels: { pool: 'main' } }));
    return new World(
      await startTestCluster({ controllers: ['runtimetaskgroup'], agent: {}, nodes, ...options }),
    );
  }

  createGroup(...args: Parameters<typeof groupDraft>): Promise<Group> {
    return this.cluster.client.create(RuntimeTaskGroups, groupDraft(...args));
  }

  /** An Operation of one step, whose group has the same name. */
  createOperation(name: string, spec: Operation['spec'] = {}, commands?: Commands): Promise<Operation> {
    const workflow = [{ metadata: { name }, spec: groupDraft(name, { commands }).spec as GroupSpec }];
    return this.cluster.client.create(Operations, {
      metadata: { name },
      spec: { custom: { workflow }, ...spec },
    });
  }

  group(name: string): Promise<Group> {
    return this.cluster.client.get(RuntimeTaskGroups, { name });
  }

  /** Waits for the task to exist. */
  task(name: string): Promise<Task> {
    return eventually(() => this.cluster.client.get(RuntimeTasks, { name }));
  }

  tasks(app: string): Promise<Task[]> {
    return this.cluster.client.list(RuntimeTasks, { labelSelector: `app=${app}` });
  }

  /** Only while no manager runs: for what an earlier one has left. */
  async setStatus(name: string, status: Record<string, unknown>): Promise<void> {
    await this.task(name);
    await this.cluster.client.patch(RuntimeTasks, { name }, { status }, 'status');
  }

  /** Has the task's first command start, and keeps it running. */
  async begin(name: string): Promise<void> {
    if (this.begun.has(name)) return;
    this.begun.set(
      name,
      this.cluster.agents.hold(({ task }) => task === name),
    );
    this.renewGate();
    await eventually(() => expect(this.cluster.agents.journal.map(({ task }) => task)).toContain(name));
  }

  /** Lets the task's commands run to their end. */
  async finish(name: string): Promise<void> {
    await this.begin(name);
    this.begun.get(name)?.();
  }

  /** Fails the task's first command. */
  fail(name: string, message: string): Promise<void> {
    this.cluster.agents.failNext(({ task }) => task === name, message);
    return this.finish(name);
  }

  /** Deletes what is unfinished, since a node serves one task at a time. */
  async freeNodes(): Promise<void> {
    const { client } = this.cluster;
    for (const release of this.begun.values()) release();
    for (const kind of [Operations, RuntimeTaskGroups, RuntimeTasks]) {
      await eventually(async () => {
        const unfinished = (await client.list<Run>(kind)).filter(({ status }) => !status?.completionTime);
        for (const { metadata } of unfinished) await client.delete<Run>(kind, metadata);
        expect(unfinished).toEqual([]);
      });
    }
    await eventually(async () => expect(await client.list(Pods, { namespace: AGENT_NAMESPACE })).toEqual([]));
  }

  async relabel(name: string, app: string): Promise<void> {
    await this.cluster.client.patch(RuntimeTasks, { name }, { metadata: { labels: { app } } });
  }

  /** Waits until the Ready condition has this reason and speaks of the present spec. */
  reaches(
    name: string,
    reason: string,
    status: Group['status'] = {},
  ): Promise<Group & { ready: FoundCondition }> {
    return eventually(async () => {
      const group = await this.group(name);
      const ready = findCondition(group, 'Ready') as FoundCondition;
      expect({ ready, status: group.status }).toMatchObject({
        ready: { reason, observedGeneration: group.metadata.generation },
        status,
      });
      return { ...group, ready };
    });
  }

  /** Waits until a `manual-*` group can get no further: its task has its own agent, which the node keeps from starting. */
  async restsBeforeAgent(name: string, node: string): Promise<void> {
    await eventually(async () => {
      const { metadata, status } = await this.cluster.client.get(Pods, {
        namespace: AGENT_NAMESPACE,
        name: `agent-${node}`,
      });
      expect(metadata.annotations?.[TASK_ANNOTATION]).toBe(`${name}-${node}`);
      expect(status?.containerStatuses).toBeDefined();
      expect(findCondition(await this.group(name), 'Ready')).toMatchObject({
        reason: 'WaitingForAgent',
        message: expect.stringContaining(`The agent is starting on node ${node}`) as string,
      });
    });
  }

  async hasEvent(group: Group, reason: string, type = 'Normal'): Promise<void> {
    await eventually(async () =>
      expect(await eventsOf(this.cluster.client, group)).toContainEqual(
        expect.objectContaining({ reason, type, source: { component: 'runtime-taskgroup-controller' } }),
      ),
    );
  }

  async isGone(kind: typeof RuntimeTasks | typeof RuntimeTaskGroups, name: string): Promise<void> {
    await eventually(async () =>
      expect(await this.cluster.client.find<KubeObject>(kind, { name })).toBeUndefined(),
    );
  }

  async isTerminating(name: string): Promise<void> {
    await eventually(async () => expect(isDeleting(await this.task(name))).toBe(true));
  }

  /** The commands started for a group so far, such as `n1:2`. */
  ran(group: string): string[] {
    return this.cluster.agents.journal
      .filter(({ task, node }) => task === `${group}-${node}`)
      .map(({ node, number }) => `${node}:${number}`);
  }

  /** The nodes for which a manager has tried to create a group's task, by the audit log. */
  async creations(group: string): Promise<string[]> {
    return (await this.cluster.audit.writes())
      .filter(({ verb, resource }) => verb === 'create' && resource.startsWith('runtimetasks.'))
      .flatMap(({ name }) => (name?.startsWith(`${group}-`) ? [name.slice(group.length + 1)] : []));
  }

  /** The nodes look at their pods again only when a rule comes or goes. */
  private renewGate(): void {
    const removeOld = this.removeGate;
    this.removeGate = this.cluster.nodes.keepPending(({ metadata }) => {
      const task = metadata.annotations?.[TASK_ANNOTATION] ?? '';
      return task.startsWith('manual-') && !this.begun.has(task);
    }, 'ContainerCreating');
    removeOld();
  }
}
