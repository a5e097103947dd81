import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { createInterface } from 'node:readline';
import type { Labels } from '@tutti/kube';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { repositoryPath } from '../paths.ts';
import type { Child, Exit } from '../process/child.ts';
import { setting } from '../tools/cache.ts';
import { imageTuning } from './image-tuning.ts';
import { parseMetrics, type Series, sumOf } from './metrics.ts';

export interface ManagerOptions {
  /** Added after the defaults, so they override them. */
  args?: readonly string[];
  env?: Record<string, string>;
  /** By default, one with a new token of the chart's service account. */
  kubeconfig?: string;
  /** By default, `TUTTI_BUNDLE` or dist/tutti.mjs. */
  bundle?: string;
  /** The one that gives Node's flags and malloc's settings; by default, deploy/Dockerfile. */
  dockerfile?: string;
  /** The `node` that runs it; by default, this process's. */
  node?: string;
  /** Whether to wait for /readyz; true by default. */
  waitUntilReady?: boolean;
  /** Receives each line of output as it comes. */
  onOutput?: (line: string) => void;
}

/** One line of output. One that is not JSON has the level `raw`, and its text as `msg`. */
export interface LogLine {
  level: string;
  msg: string;
  [field: string]: unknown;
}

const BUSY_GAUGES = ['workqueue_depth', 'controller_runtime_active_workers', 'tutti_writes_in_flight'];
const WAIT_MS = 60_000;

/** The real bundle, running as a child process. */
export class Manager {
  /** What the present process has logged. */
  logs: LogLine[] = [];
  private child: Child;

  constructor(
    private readonly plane: ControlPlane,
    private readonly options: ManagerOptions & { kubeconfig: string },
    /** How the audit log names this manager's token. */
    readonly credentialId: string | undefined,
  ) {
    this.child = this.spawn();
  }

  get exited(): Promise<Exit> {
    return this.child.exited;
  }

  /** Aborted when the process ends. The reason says how, with the end of its log. */
  get ended(): AbortSignal {
    return this.child.ended;
  }

  get running(): boolean {
    return !this.child.ended.aborted;
  }

  get pid(): number | undefined {
    return this.child.process.pid;
  }

  /** The end of stdout and stderr, as text. */
  get output(): string {
    return this.child.output;
  }

  /** The base URL of one of the manager's servers, once it is listening. */
  url(server: 'metrics' | 'health'): Promise<string> {
    return this.waitUntil(() => this.urlNow(server));
  }

  async waitUntilReady(): Promise<void> {
    await this.waitUntil(() => this.get('health', '/readyz'));
  }

  /** Like `eventually`, but fails at once if the manager exits. Either failure shows the end of its log. */
  waitUntil<T>(check: () => T | Promise<T>): Promise<T> {
    return this.child.waitUntil(check, WAIT_MS);
  }

  async metrics(): Promise<Series[]> {
    await this.url('metrics');
    return parseMetrics(await this.get('metrics', '/metrics'));
  }

  /** The sum of the series of that name that have all the given labels; 0 if there are none. */
  async metric(name: string, labels?: Labels): Promise<number> {
    return sumOf(await this.metrics(), name, labels);
  }

  /**
   * Waits until nothing is queued, running or in flight in two scrapes with no reconcile between them.
   * It cannot know of a change that has not reached the manager, so first wait for that change's effect.
   */
  async idle(): Promise<void> {
    let quietAt: number | undefined;
    await this.waitUntil(async () => {
      const series = await this.metrics();
      const busy = BUSY_GAUGES.filter((name) => sumOf(series, name) !== 0);
      const before = quietAt;
      quietAt = busy.length === 0 ? sumOf(series, 'controller_runtime_reconcile_total') : undefined;
      if (busy.length > 0) throw new Error(`it is not idle: ${busy.join(', ')} above 0`);
      if (quietAt !== before) throw new Error('it keeps reconciling');
    });
  }

  signal(signal: NodeJS.Signals): void {
    this.child.signal(signal);
  }

  /** Sends SIGTERM and returns the exit code, or null if a signal ended the process. */
  async stop(): Promise<number | null> {
    this.signal('SIGTERM');
    return (await this.exited).code;
  }

  /** Sends SIGKILL and waits for the end. */
  async kill(): Promise<void> {
    await this.child.kill();
  }

  /** Stops the process if it still runs, starts another with the same options, and waits until it is ready. */
  async restart(): Promise<void> {
    await this.stop();
    this.child = this.spawn();
    await this.waitUntilReady();
  }

  private spawn(): Child {
    const {
      args = [],
      bundle = bundlePath(),
      env,
      kubeconfig,
      node = process.execPath,
      onOutput,
    } = this.options;
    const inherited = Object.entries(process.env).filter(
      ([name]) => !/^(TUTTI_|KUBECONFIG$|KUBERNETES_)/.test(name),
    );
    const defaults = [
      `--kubeconfig=${kubeconfig}`,
      '--log-format=json',
      '--log-level=debug',
      '--metrics-bind-address=127.0.0.1:0',
      '--health-probe-bind-address=127.0.0.1:0',
    ];
    const tuning = imageTuning(node, this.options.dockerfile);
    const child = this.plane.sandbox.spawn(node, [...tuning.flags, bundle, ...defaults, ...args], {
      name: 'The manager',
      env: { ...Object.fromEntries(inherited), HOME: this.plane.state.home, ...tuning.env, ...env },
    });
    const logs: LogLine[] = [];
    this.logs = logs;
    for (const input of [child.process.stdout, child.process.stderr]) {
      if (!input) continue;
      createInterface({ input }).on('line', (line) => {
        logs.push(parseLogLine(line));
        onOutput?.(line);
      });
    }
    return child;
  }

  private urlNow(server: string): string {
    const { address, secure } =
      this.logs.find((line) => line.msg === 'Serving' && line.server === server) ?? ({} as LogLine);
    if (typeof address !== 'string') throw new Error(`it has not logged the address of its ${server} server`);
    return `${secure ? 'https' : 'http'}://${address}`;
  }

  private async get(server: string, path: string): Promise<string> {
    const response = await fetch(this.urlNow(server) + path, { signal: AbortSignal.timeout(WAIT_MS) });
    const body = await response.text();
    if (!response.ok) throw new Error(`${path} answered ${response.status}: ${body}`);
    return body;
  }
}

export function bundlePath(): string {
  const path = resolve(setting(process.env, 'TUTTI_BUNDLE') ?? repositoryPath('dist/tutti.mjs'));
  if (!existsSync(path)) throw new Error(`${path} does not exist. Run "npm run build" first.`);
  return path;
}

function parseLogLine(line: string): LogLine {
  try {
    if (line.startsWith('{')) return { level: 'raw', msg: '', ...(JSON.parse(line) as object) };
  } catch {
    // Kept as text below.
  }
  return { level: 'raw', msg: line };
}
