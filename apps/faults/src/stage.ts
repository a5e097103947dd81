import { Leases, type ObjectKey, sleep } from '@tutti/kube';
import {
  eventually,
  type Exchange,
  type FaultProxy,
  follow,
  type Manager,
  RELEASE,
  RELEASE_NAMESPACE,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
  type Verdict,
} from '@tutti/testing';
import type { Violation } from './invariants.ts';
import { type AnyObject, isPod, type Kind, KINDS } from './kinds.ts';
import { Plot } from './plot.ts';
import { type Reference, Run } from './run.ts';
import type { Scenario } from './scenarios/scenario.ts';

const RUN_ID = /run-\d{5}/;
/** In the name of a namespace that belongs to no run, and in which a fault may do anything. */
export const NEIGHBOUR = 'neighbour';
const QUIET_MS = 100;
/** A run that is held at a write keeps a worker busy, and must not hold up the others. */
export const MANY_WORKERS = '--max-concurrent-reconciles=256';

/** A manager, and the proxy that only it uses. */
export interface Replica {
  manager: Manager;
  proxy: FaultProxy;
}

/** One cluster, on which runs are played side by side. */
export class Stage {
  /** The manager's bundle, if it is not the built one. */
  bundle: string | undefined;
  /** The `node` that runs it, if not this process's. */
  node: string | undefined;
  /** How long a run may wait for one thing. */
  patienceMs = 90_000;
  private readonly runs = new Map<string, Run>();
  private readonly synced = new Set<Kind>();
  private playing: readonly Run[] = [];
  private replicas: Replica[] = [];
  /** Whose manager wrote the Lease last. */
  private leader: FaultProxy | undefined;

  private constructor(
    readonly cluster: TestCluster,
    private readonly dask: SimulatedDask,
  ) {
    const observe = (object: AnyObject, gone: boolean): void => {
      const { namespace = '', name, labels } = object.metadata;
      // A release that lists a run's namespace has its Roles there. The agent's pods have the label too.
      if (labels?.['app.kubernetes.io/managed-by'] === 'Helm' && !isPod(object)) return;
      this.runOf(`${namespace}/${name}`)?.observe(object, gone);
    };
    for (const kind of KINDS) {
      const follower = {
        changed: (object: AnyObject) => observe(object, false),
        deleted: (object: AnyObject) => observe(object, true),
        synced: (isSynced: boolean) => (isSynced ? this.synced.add(kind) : this.synced.delete(kind)),
      };
      cluster.onStop(follow(cluster.client, kind, follower));
    }
  }

  static async start(signal?: AbortSignal): Promise<Stage> {
    const dask = new SimulatedDask();
    const workloads = [dask, new SimulatedWorkers()];
    return new Stage(await startTestCluster({ agent: {}, workloads, signal }), dask);
  }

  /** `args` take the place of the many workers that most faults need. */
  async startReplica(args: readonly string[] = [MANY_WORKERS], account?: ObjectKey): Promise<Replica> {
    const proxy = await this.cluster.startProxy(account);
    proxy.intercept = (exchange) => this.intercept(proxy, exchange);
    const manager = await this.cluster.startManager({
      bundle: this.bundle,
      node: this.node,
      kubeconfig: proxy.kubeconfig,
      args: ['--log-level=info', ...args],
    });
    this.replicas.push({ manager, proxy });
    return { manager, proxy };
  }

  /** The replica that is running, or a new one. */
  async soleReplica(): Promise<Replica> {
    return this.replicas.find(({ manager }) => manager.running) ?? this.startReplica();
  }

  async stopReplicas(): Promise<void> {
    for (const { manager, proxy } of this.replicas.splice(0)) {
      await manager.kill();
      await proxy.stop();
    }
    this.leader = undefined;
    await this.cluster.client.delete(Leases, { namespace: RELEASE_NAMESPACE, name: RELEASE });
  }

  isLeader({ proxy }: Replica): boolean {
    return this.leader === proxy;
  }

  /** After a restart of the API server, waits until the plots show what it has now. */
  async catchUp(): Promise<void> {
    await eventually(() => {
      if (this.synced.size < KINDS.length) throw new Error('Not every kind has been listed again');
    });
  }

  async prepare(scenario: Scenario): Promise<Run> {
    const id = `run-${String(this.runs.size).padStart(5, '0')}`;
    const run = new Run(scenario, new Plot(id, this.cluster, this.dask, this.patienceMs));
    this.runs.set(id, run);
    await this.cluster.createNamespace(id);
    await scenario.prepare(run.plot);
    return run;
  }

  /** The clean runs. Throws if one of them fails. */
  async record(scenarios: readonly Scenario[]): Promise<Reference[]> {
    const [runs] = await Promise.all([
      Promise.all(scenarios.map((scenario) => this.prepare(scenario))),
      this.soleReplica(),
    ]);
    const references = runs.map(({ scenario, writes }): Reference => ({ scenario, writes, checkpoints: [] }));
    const changes = (): number => runs.reduce((sum, { plot }) => sum + plot.version, 0);
    await this.watchOver(runs, async () => {
      for (let step = 0; scenarios.some(({ steps }) => step < steps.length); step++) {
        for (let seen = -1; seen !== changes();) {
          await Promise.all(runs.map((run) => run.takeStep(step)));
          seen = changes();
          await this.rest();
        }
        runs.forEach((run, index) => references[index]?.checkpoints.push(run.checkpoint));
      }
    });
    for (const { scenario, violation } of runs)
      if (violation) throw new Error(`The clean run of ${scenario.name} failed ${violation.detail}`);
    return references;
  }

  /** Plays the runs side by side, while `direct` does to the manager what concerns them all. */
  async play(runs: ReadonlyMap<Run, Reference>, direct?: () => Promise<void>): Promise<void> {
    await this.watchOver([...runs.keys()], () =>
      Promise.all([direct?.(), ...[...runs].map(([run, reference]) => run.replay(reference))]),
    );
  }

  private async watchOver(runs: readonly Run[], play: () => Promise<unknown>): Promise<void> {
    this.playing = runs;
    await play();
    if (runs.every(({ violation }) => !violation)) await this.rest();
    this.playing = [];
    await Promise.all(runs.map((run) => run.conclude()));
  }

  private async rest(): Promise<void> {
    await sleep(QUIET_MS);
    const running = this.replicas.filter(({ manager }) => manager.running);
    if (running.length === 0) throw this.replicas.at(-1)?.manager.ended.reason;
    for (const { manager } of running) await manager.idle();
  }

  private runOf(text: string): Run | undefined {
    return this.runs.get(RUN_ID.exec(text)?.[0] ?? '');
  }

  private async intercept(proxy: FaultProxy, exchange: Exchange): Promise<Verdict> {
    const { method, path } = exchange.request;
    if (path.endsWith('accessreviews') || path.includes(NEIGHBOUR)) return 'relay';
    const isWrite = method !== 'GET';
    if (isWrite && path.includes('/leases')) {
      if ((await exchange.forward()) < 300) this.leader = proxy;
      return 'relay';
    }
    const run = this.runOf(path) ?? this.runOf(exchange.body);
    const blame = (invariant: Violation['invariant']): void => {
      for (const each of run ? [run] : this.playing) each.fail({ invariant, detail: `${method} ${path}` });
    };
    if (isWrite && this.leader && this.leader !== proxy) blame('write by a deposed leader');
    if (isWrite && !run) blame('foreign object touched');
    // Events are best effort, and all runs share their queue.
    return run && !path.includes('/events') ? run.intercept(exchange) : 'relay';
  }
}
