import { type Draft, formatTime, isDeleting, type KubeObject } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import {
  eventsOf,
  eventually,
  findCondition,
  type FoundCondition,
  SimulatedTaskRunner,
  startTestCluster,
  type TestCluster,
  type TestClusterOptions,
} from '@tutti/testing';
import { type Group, RuntimeTaskGroups } from '../src/api/group.ts';
import { type Operation, Operations } from '../src/api/operation.ts';
import { RuntimeTasks, type Task } from '../src/api/task.ts';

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

/** A cluster with three nodes and a simulated runner, which leaves tasks named `manual-*` to the test. */
export class World {
  readonly runner: SimulatedTaskRunner;

  private constructor(readonly cluster: TestCluster) {
    this.runner = new SimulatedTaskRunner(
      cluster.client,
      ({ metadata }) => !metadata.name.startsWith('manual-'),
    );
    cluster.onStop(() => this.runner.stop());
  }

  static async start(options: TestClusterOptions = {}): Promise<World> {
    const nodes = NODES.map((name) => ({ name, labels: { pool: 'main' } }));
    return new World(await startTestCluster({ controllers: ['runtimetaskgroup'], nodes, ...options }));
  }

  createGroup(...args: Parameters<typeof groupDraft>): Promise<Group> {
    return this.cluster.client.create(RuntimeTaskGroups, groupDraft(...args));
  }

  createOperation(name: string, spec: Operation['spec'] = {}): Promise<Operation> {
    return this.cluster.client.create(Operations, {
      metadata: { name },
      spec: { custom: { workflow: [] }, ...spec },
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

  async setStatus(name: string, status: Record<string, unknown>): Promise<void> {
    await this.task(name);
    await this.cluster.client.patch(RuntimeTasks, { name }, { status }, 'status');
  }

  begin(name: string): Promise<void> {
    return this.setStatus(name, { startTime: formatTime(new Date()), currentCommand: 1 });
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
    return this.runner.journal
      .filter(({ task, node }) => task === `${group}-${node}`)
      .map(({ node, number }) => `${node}:${number}`);
  }

  /** The nodes for which a manager has tried to create a group's task, by the audit log. */
  async creations(group: string): Promise<string[]> {
    return (await this.cluster.audit.writes())
      .filter(({ verb, resource }) => verb === 'create' && resource.startsWith('runtimetasks.'))
      .flatMap(({ name }) => (name?.startsWith(`${group}-`) ? [name.slice(group.length + 1)] : []));
  }
}
