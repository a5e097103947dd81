import { setMaxListeners } from 'node:events';
import { abortable, formatTime, isConflict, type KubeClient, Nodes, sleep } from '@tutti/kube';
import { follow } from '../follow.ts';
import {
  clearanceOf,
  completeStatus,
  Groups,
  Operations,
  type SimulatedTask,
  Tasks,
  type TaskStatus,
} from './task-rules.ts';

const RETRY_MS = 250;

/** One command that the runner pretended to run. */
export interface JournalEntry {
  task: string;
  taskUid: string;
  node: string;
  /** Counted from 1. */
  number: number;
  command: string;
  dryRun: boolean;
  /** By `performance.now()`. */
  startedAt: number;
  endedAt?: number;
}

/**
 * Stands in for a node agent: it moves RuntimeTasks through their status, and never runs anything. `fail`
 * fails, `wait` waits, and every other command passes, as all do in a dry run.
 */
export class SimulatedTaskRunner {
  readonly journal: JournalEntry[] = [];
  private readonly unfinished = new Map<string, SimulatedTask>();
  /** The tasks being worked on, and whether each has been woken again meanwhile. */
  private readonly woken = new Map<string, boolean>();
  private readonly workers = new Set<Promise<void>>();
  private readonly holds = new Set<{ matches: (entry: JournalEntry) => boolean; released: Promise<void> }>();
  private readonly stopping = new AbortController();
  private readonly client: KubeClient;
  private readonly followers: (() => Promise<void>)[];

  constructor(
    client: KubeClient,
    private readonly accepts: (task: SimulatedTask) => boolean = () => true,
  ) {
    setMaxListeners(0, this.stopping.signal);
    this.client = client.scoped({ signal: this.stopping.signal });
    const wakeAll = (): void => this.unfinished.forEach((task) => this.wake(task));
    this.followers = [
      follow(client, Tasks, {
        changed: (task) => this.observe(task),
        deleted: ({ metadata }) => this.unfinished.delete(metadata.uid),
      }),
      follow(client, Groups, { changed: wakeAll }),
      follow(client, Operations, { changed: wakeAll }),
    ];
  }

  /** Keeps matching commands running once they start, until the returned function is called. */
  hold(matches: (entry: JournalEntry) => boolean): () => void {
    let release: () => void;
    const hold = { matches, released: new Promise<void>((resolve) => (release = resolve)) };
    this.holds.add(hold);
    return () => {
      this.holds.delete(hold);
      release();
    };
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all(this.followers.map((stop) => stop()));
    await Promise.all(this.workers);
  }

  private observe(task: SimulatedTask): void {
    if (task.status?.completionTime || !this.accepts(task)) {
      this.unfinished.delete(task.metadata.uid);
      return;
    }
    this.unfinished.set(task.metadata.uid, task);
    this.wake(task);
  }

  private wake(task: SimulatedTask): void {
    const isWorking = this.woken.has(task.metadata.uid);
    this.woken.set(task.metadata.uid, true);
    if (isWorking) return;
    const worker = this.work(task).finally(() => this.workers.delete(worker));
    this.workers.add(worker);
  }

  private async work(task: SimulatedTask): Promise<void> {
    const { uid } = task.metadata;
    while (this.woken.get(uid) && !this.stopping.signal.aborted) {
      this.woken.set(uid, false);
      try {
        await this.step(task);
      } catch (error) {
        this.woken.set(uid, true);
        if (!isConflict(error)) await sleep(RETRY_MS, this.stopping.signal).catch(() => undefined);
      }
    }
    this.woken.delete(uid);
  }

  /** Makes at most one move. Its write comes back through the watch and brings on the next. */
  private async step(known: SimulatedTask): Promise<void> {
    const task = await this.read(known);
    if (!task?.spec.nodeName || task.status?.completionTime) return;
    if (!(await this.client.find(Nodes, { name: task.spec.nodeName }))) return;
    const status = task.status ?? {};
    const mode = await clearanceOf(this.client, task);

    if (status.errorReason ?? status.errorMessage) {
      if (mode && task.spec.recoveryMode) await this.recover(task);
    } else if (!mode) {
      if (status.startTime && !status.paused) await this.write(task, { ...status, paused: true });
    } else if (task.spec.recoveryMode) {
      await this.client.patch(Tasks, task.metadata, { spec: { recoveryMode: null } });
    } else if (!status.startTime || status.paused) {
      const startTime = status.startTime ?? formatTime(new Date());
      await this.write(task, { currentCommand: 1, ...status, startTime, paused: undefined });
    } else {
      await this.pretend(task, mode === 'DryRun');
    }
  }

  private async recover(task: SimulatedTask): Promise<void> {
    const { errorReason, errorMessage, ...status } = task.status ?? {};
    const skips = task.spec.recoveryMode === 'SkipFailedCommand';
    await this.write(task, skips ? afterCommand(task, status) : status);
    await this.client.patch(Tasks, task.metadata, { spec: { recoveryMode: null } });
  }

  private async pretend(task: SimulatedTask, dryRun: boolean): Promise<void> {
    const { signal } = this.stopping;
    const number = task.status?.currentCommand ?? 1;
    const [command = 'none', { seconds = 0 } = {}] =
      Object.entries(task.spec.commands[number - 1] ?? {})[0] ?? [];
    const entry: JournalEntry = {
      task: task.metadata.name,
      taskUid: task.metadata.uid,
      node: task.spec.nodeName ?? '',
      number,
      command,
      dryRun,
      startedAt: performance.now(),
    };
    this.journal.push(entry);
    if (command === 'wait' && !dryRun) await sleep(Math.min(seconds * 1000, 2 ** 31 - 1), signal);
    for (const { matches, released } of this.holds) if (matches(entry)) await abortable(released, signal);
    entry.endedAt = performance.now();

    const error = { errorReason: 'ExecutionError', errorMessage: 'the fail command always fails' };
    await this.report(
      task,
      command === 'fail' && !dryRun ? error : afterCommand(task, { currentCommand: number }),
    );
  }

  /** Retries until the result is stored, since giving up would repeat the command. */
  private async report(known: SimulatedTask, result: TaskStatus): Promise<void> {
    for (;;) {
      try {
        const task = await this.read(known);
        if (task) await this.write(task, { ...task.status, ...result });
        return;
      } catch (error) {
        if (!isConflict(error)) await sleep(RETRY_MS, this.stopping.signal);
      }
    }
  }

  private async read({ metadata }: SimulatedTask): Promise<SimulatedTask | undefined> {
    const task = await this.client.find(Tasks, metadata);
    return task?.metadata.uid === metadata.uid ? task : undefined;
  }

  private async write(task: SimulatedTask, status: TaskStatus): Promise<void> {
    await this.client.update(Tasks, { ...task, status: completeStatus(task, status) }, 'status');
  }
}

function afterCommand({ spec }: SimulatedTask, status: TaskStatus): TaskStatus {
  const number = status.currentCommand ?? 1;
  return number < spec.commands.length
    ? { ...status, currentCommand: number + 1 }
    : { ...status, completionTime: formatTime(new Date()) };
}
