import { MAX_OUTPUT_LENGTH } from '@tutti/agent';
import {
  ApiError,
  isConflict,
  isDeleting,
  isNotFound,
  keyOf,
  type KubeClient,
  type Node,
  Nodes,
  type Pod,
  Pods,
  resourcePath,
} from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  listOf,
  OPTIONS,
  problemOf,
  type ReconcileContext,
  type RuntimeOptions,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Task, TaskAttempt } from '../../api/task.ts';
import { nodeOf } from '../../group/slots.ts';
import { msLeft, type Standing } from '../progress.ts';
import { cordon, CORDON_ANNOTATION, cordonerOf, uncordon } from './cordons.ts';
import { selectPods } from './selection.ts';

const POLL_MS = 2_000;

const namesOf = (pods: readonly Pod[]): string[] => pods.map(({ metadata }) => keyOf(metadata));

/**
 * Runs the two commands that need rights on nodes and pods. Each pass starts from what the API server shows,
 * so a manager that has just evicted its predecessor carries on.
 */
@injectable()
export class Drainer {
  constructor(
    @inject(cacheOf(Nodes)) private readonly nodes: Cache<Node>,
    @inject(OPTIONS) private readonly options: Pick<RuntimeOptions, 'self'>,
  ) {}

  async step({ client }: ReconcileContext, task: Task, attempt: TaskAttempt): Promise<Standing> {
    if (isDeleting(task)) return { result: 'Interrupted', message: 'The task was deleted' };
    const { nodes: named = [], force = false } = (attempt.arguments ?? {}) as {
      nodes?: string[];
      force?: boolean;
    };
    try {
      const nodes: Node[] = [];
      for (const name of named.length > 0 ? named : [nodeOf(task)]) {
        const node = await client.find(Nodes, { name });
        if (!node) return { result: 'Failed', message: `Node ${name} does not exist` };
        nodes.push(node);
      }
      return attempt.command === 'kubectlDrain'
        ? await this.drain(client, task, attempt, nodes, force)
        : await this.uncordon(client, attempt, nodes);
    } catch (error) {
      const problem = problemOf(error, `run ${attempt.command}`);
      if (!problem) throw error;
      // An API server that has just been upgraded refuses everybody for a moment.
      const { reason, message } = problem;
      if (msLeft(attempt, new Date()) > 0) return { waiting: { reason, message }, requeueAfterMs: POLL_MS };
      return { result: 'DeadlineExceeded', message };
    }
  }

  /** For a task that is deleted unfinished. */
  async undoCordons({ client }: ReconcileContext, task: Task): Promise<void> {
    const drained = (task.status?.locks ?? []).flatMap((lock) => /^node\/(.+)$/.exec(lock)?.[1] ?? []);
    for (const name of drained) {
      const node = await client.find(Nodes, { name });
      if (node?.metadata.annotations?.[CORDON_ANNOTATION] === task.metadata.name)
        await uncordon(client, node);
    }
  }

  private async uncordon(
    client: KubeClient,
    { dryRun }: TaskAttempt,
    nodes: readonly Node[],
  ): Promise<Standing> {
    const lines: string[] = [];
    for (const node of nodes) {
      const { name } = node.metadata;
      if (node.spec?.unschedulable && cordonerOf(node) === undefined)
        lines.push(`${name} stays cordoned, because somebody else cordoned it`);
      else lines.push(dryRun ? `Would uncordon ${name}` : `${name} is schedulable`);
      if (!dryRun) await uncordon(client, node);
    }
    return { result: 'Succeeded', message: lines.join('; ') };
  }

  private async drain(
    client: KubeClient,
    task: Task,
    attempt: TaskAttempt,
    nodes: readonly Node[],
    force: boolean,
  ): Promise<Standing> {
    const names = nodes.map(({ metadata }) => metadata.name);
    const otherNodes = this.nodes.list().filter(({ metadata }) => !names.includes(metadata.name));
    const select = async (): Promise<ReturnType<typeof selectPods>> => {
      const pods: Pod[] = [];
      for (const name of names)
        pods.push(...(await client.list(Pods, { fieldSelector: `spec.nodeName=${name}` })));
      return selectPods({ pods, since: attempt.issueTime, force, self: this.options.self, otherNodes });
    };

    const before = await select();
    if (before.unmanaged.length > 0) {
      const message = `Nothing would make these pods again: ${listOf(namesOf(before.unmanaged))}. Remove them and retry, or start anew with force`;
      return { result: 'Failed', message };
    }
    if (attempt.dryRun) {
      const output = namesOf(before.leaving).join('\n').slice(-MAX_OUTPUT_LENGTH) || undefined;
      return {
        result: 'Succeeded',
        message: `Would cordon ${listOf(names)} and evict ${before.leaving.length} pods`,
        output,
      };
    }
    // A pod may have been bound between that list and the cordon, so the next pass does the rest.
    if (nodes.some(({ spec }) => !spec?.unschedulable)) {
      for (const node of nodes) await cordon(client, node, task);
      return { waiting: { reason: 'Draining', message: `Cordoned ${listOf(names)}` }, requeueAfterMs: 0 };
    }
    if (before.leaving.length === 0) return { result: 'Succeeded', message: `Drained ${listOf(names)}` };

    const refusals = new Map<Pod, string | undefined>();
    const left = msLeft(attempt, new Date());
    for (const pod of before.evict) refusals.set(pod, await evict(client, pod, left <= 0));
    const blockers = before.leaving
      .map((pod) => ({ name: keyOf(pod.metadata), refusal: refusals.get(pod) }))
      .sort((a, b) => Number(!a.refusal) - Number(!b.refusal))
      .map(({ name, refusal }) => (refusal ? `${name} (${refusal})` : name));
    if (left > 0) {
      const waiting = { reason: 'Draining', message: `Waiting for ${listOf(blockers)}` };
      return { waiting, requeueAfterMs: Math.min(POLL_MS, left) };
    }
    return {
      result: 'DeadlineExceeded',
      message: `The drain did not end within ${attempt.timeoutSeconds} s. Still there: ${listOf(blockers)}`,
      output: blockers.join('\n').slice(0, MAX_OUTPUT_LENGTH),
    };
  }
}

/** Returns why the API server refuses, in its words, which name the disruption budget. */
async function evict(client: KubeClient, { metadata }: Pod, dryRun: boolean): Promise<string | undefined> {
  const { name, namespace, uid } = metadata;
  try {
    await client.request({
      method: 'POST',
      path: `${resourcePath(Pods, metadata)}/eviction`,
      query: dryRun ? { dryRun: 'All' } : undefined,
      body: {
        apiVersion: 'policy/v1',
        kind: 'Eviction',
        metadata: { name, namespace },
        deleteOptions: { preconditions: { uid } },
      },
      retry: false,
    });
    return undefined;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (isNotFound(error) || isConflict(error)) return undefined;
    return error.status.details?.causes?.[0]?.message ?? error.message;
  }
}
