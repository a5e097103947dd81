import { AGENT_LABEL, AGENT_TEMPLATE, HOST_VOLUME, TASK_ANNOTATION } from '@tutti/agent';
import {
  type Draft,
  isAlreadyExists,
  isDeleting,
  type Node,
  type Pod,
  Pods,
  type PodTemplate,
  PodTemplates,
} from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  findCondition,
  type Index,
  isPodFinished,
  isPodReady,
  podProblem,
  Problem,
  type ReconcileContext,
  shorten,
  slowStart,
  valueOf,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Task } from '../api/task.ts';
import { needsHost } from '../family/commands.ts';
import { AGENT_NAMESPACE, ALLOWED_COMMANDS, MIRROR } from '../settings.ts';
import type { Hold } from './clearance.ts';
import type { AgentState } from './plan.ts';

const TEMPLATE_FRESH_MS = 5_000;
const RETRY_MS = 5_000;
/** A pod that its node refuses at once must not be made in a hot loop. */
const MIN_LIFETIME_MS = 15_000;
const TASK_UID_ANNOTATION = 'tutti.operator/task-uid';

/** The agents of a manager. */
export interface Agents {
  observe(context: ReconcileContext, task: Task, node: Node | undefined): Promise<AgentState>;
  /** Starts the task's agent, and returns what keeps it from that. */
  provide(context: ReconcileContext, task: Task, node: Node): Promise<Hold | undefined>;
  /** Removes the agents of the reconciled name, apart from that of this very task. */
  dismiss(context: ReconcileContext, keep?: Task): Promise<void>;
}

export const NO_AGENTS: Agents = {
  observe: () => {
    const message = "Nothing can run the task's commands until the chart's agent.enabled is set";
    return Promise.resolve({ hold: { reason: 'NoAgent', message, warn: true } });
  },
  provide: () => Promise.resolve(undefined),
  dismiss: () => Promise.resolve(),
};

export function taskNameOf({ metadata }: Pod): string | undefined {
  return metadata.annotations?.[TASK_ANNOTATION];
}

const byTask: Index<Pod> = (pod) => [`${pod.metadata.namespace ?? ''}/${taskNameOf(pod) ?? ''}`];

/** One pod for each task that has work. It is named after the node, so that a node never has two. */
@injectable()
export class AgentPods implements Agents {
  private read?: { at: number; template?: PodTemplate };

  constructor(
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(valueOf(AGENT_NAMESPACE)) private readonly namespace: string,
    @inject(valueOf(ALLOWED_COMMANDS)) private readonly allowedCommands: readonly string[],
    @inject(valueOf(MIRROR)) private readonly mirror: string,
  ) {}

  async observe(context: ReconcileContext, task: Task, node: Node | undefined): Promise<AgentState> {
    let template: PodTemplate | undefined;
    const refusal = await attempt("read the agent's pod template", async () => {
      template = await this.template(context);
    });
    if (!template) {
      const message =
        refusal?.message ?? `The chart's PodTemplate ${this.namespace}/${AGENT_TEMPLATE} is missing`;
      return { hold: { reason: 'NoAgent', message, warn: true, requeueAfterMs: RETRY_MS } };
    }
    const installedAt = template.metadata.creationTimestamp;
    const pod = node && this.podOn(node);
    if (pod && serves(pod, task) && isPodReady(pod)) return { installedAt };
    return { installedAt, hold: waitFor(context, pod, task, node) };
  }

  async provide(context: ReconcileContext, task: Task, node: Node): Promise<Hold | undefined> {
    const pod = this.podOn(node);
    const wait = pod ? Date.parse(pod.metadata.creationTimestamp) + MIN_LIFETIME_MS - Date.now() : 0;
    const isDead = pod && serves(pod, task) && isPodFinished(pod) && !isDeleting(pod);
    if (isDead && wait > 0) return { ...waitFor(context, pod, task, node), requeueAfterMs: wait };
    const refusal = await attempt("create the agent's pod", async () => {
      if (isDead) await context.client.delete(Pods, pod.metadata);
      const template = pod ? undefined : await this.template(context);
      if (!template) return;
      await context.client.create(Pods, this.podFor(template, task, node)).catch((error: unknown) => {
        // Another task has just taken the node, and its pod's end wakes this one.
        if (!isAlreadyExists(error)) throw error;
      });
    });
    return (
      refusal && { reason: 'AgentRefused', message: refusal.message, warn: true, requeueAfterMs: RETRY_MS }
    );
  }

  async dismiss({ client, key }: ReconcileContext, keep?: Task): Promise<void> {
    for (const pod of this.pods.lookup(byTask, `${this.namespace}/${key.name}`))
      if (!isDeleting(pod) && !(keep && serves(pod, keep))) await client.delete(Pods, pod.metadata);
  }

  private podOn(node: Node): Pod | undefined {
    return this.pods.get({ namespace: this.namespace, name: podNameOf(node) });
  }

  /** Read and not watched, which would take a permission in every namespace. */
  private async template({ client }: ReconcileContext): Promise<PodTemplate | undefined> {
    if (!this.read?.template || Date.now() > this.read.at + TEMPLATE_FRESH_MS) {
      const template = await client.find(PodTemplates, { namespace: this.namespace, name: AGENT_TEMPLATE });
      this.read = { at: Date.now(), template };
    }
    return this.read.template;
  }

  private podFor({ template }: PodTemplate, task: Task, node: Node): Draft<Pod> {
    const { metadata, spec } = template ?? {};
    const [agent, ...others] = spec?.containers ?? [];
    if (!agent) throw new Problem('InvalidSpec', `PodTemplate ${AGENT_TEMPLATE} has no container`);
    const isGranted = ({ name }: { name: string }): boolean =>
      name !== HOST_VOLUME || needsHost(task.spec?.commands ?? []);
    const args = [
      `--node=${node.metadata.name}`,
      `--task=${task.metadata.name}`,
      `--allowed-commands=${this.allowedCommands.join(',')}`,
      // The kubelet would expand $(NAME).
      `--mirror=${this.mirror.split('$').join('$$')}`,
    ];
    const container = {
      ...agent,
      args: [...(agent.args ?? []), ...args],
      volumeMounts: agent.volumeMounts?.filter(isGranted),
    };
    return {
      metadata: {
        name: podNameOf(node),
        namespace: this.namespace,
        labels: { ...metadata?.labels, [AGENT_LABEL]: 'true' },
        annotations: {
          ...metadata?.annotations,
          [TASK_ANNOTATION]: task.metadata.name,
          [TASK_UID_ANNOTATION]: task.metadata.uid,
        },
        // Not the task, whose deletion in the foreground would kill a running command.
        ownerReferences: [
          {
            apiVersion: 'v1',
            kind: 'Node',
            name: node.metadata.name,
            uid: node.metadata.uid,
            controller: true,
          },
        ],
      },
      spec: {
        ...spec,
        nodeName: node.metadata.name,
        containers: [container, ...others],
        volumes: spec?.volumes?.filter(isGranted),
      },
    };
  }
}

function podNameOf({ metadata }: Node): string {
  return shorten(`agent-${metadata.name}`, 253);
}

function serves({ metadata }: Pod, task: Task): boolean {
  return metadata.annotations?.[TASK_UID_ANNOTATION] === task.metadata.uid;
}

function waitFor(context: ReconcileContext, pod: Pod | undefined, task: Task, node: Node | undefined): Hold {
  const name = node?.metadata.name ?? '';
  if (findCondition(node?.status?.conditions, 'Ready')?.status !== 'True')
    return {
      reason: 'AgentNotReady',
      message: `The agent cannot start, because node ${name} is not Ready`,
      warn: true,
    };
  if (pod && !serves(pod, task))
    return {
      reason: 'WaitingForAgent',
      message: `Node ${name} still has the agent of task ${taskNameOf(pod) ?? ''}`,
    };
  const problem = pod && !isDeleting(pod) ? (podProblem(pod) ?? slowStart(context, [pod])) : undefined;
  if (problem)
    return { reason: 'AgentNotReady', message: `The agent does not start. ${problem.message}`, warn: true };
  return { reason: 'WaitingForAgent', message: `The agent is starting on node ${name}` };
}
