// Kills the manager after a chosen write in each of many arenas at once, and checks what the next manager leaves.
import { isDeleting, Jobs, Nodes, type Pod, Pods, type PodSpec } from '@tutti/kube';
import { eventually, type Exchange, type TestCluster, type Verdict } from '@tutti/testing';
import { isGated } from '../src/admission/gate.ts';
import { CURRENT } from '../src/apis.ts';
import { jobUidOf } from '../src/jobs.ts';
import { isPreempted } from '../src/preemption/mark.ts';
import { Arena } from './arena.ts';
import { deletedByManager, gpus, livePods, namesOf, ranked, runPods } from './contest.ts';
import { addJob } from './workloads.ts';

/** The gang under test. */
const GANG = 'gang';
const JOB_TRACKING = 'batch.kubernetes.io/job-tracking';

export interface Procedure {
  name: string;
  /** Returns the pods that the manager is to delete: gangs of them, each of which goes whole or not at all. */
  prepare(cluster: TestCluster, arena: Arena): Promise<Pod[][]>;
  begin(cluster: TestCluster, arena: Arena): Promise<unknown>;
  /** Writes count from the first whose body has this. */
  firstWrite: string;
  /** Throws until the procedure has run its course. */
  expectDone(arena: Arena, doomed: readonly string[]): Promise<void>;
}

export const AFTERMATHS = ['nothing changes', 'the group is deleted', 'the room has gone'] as const;

export interface Crash {
  procedure: Procedure;
  /** The last write that reaches the API server. */
  after: number;
  aftermath: (typeof AFTERMATHS)[number];
}

async function expectPlaced(arena: Arena): Promise<void> {
  expect(await arena.census(GANG)).toEqual({ gated: 0, bound: 2 });
  expect((await arena.read(GANG)).status?.admission?.state).toBe('Placed');
}

async function startJob(
  cluster: TestCluster,
  arena: Arena,
  name: string,
  spec: Partial<PodSpec>,
): Promise<Pod[]> {
  await arena.group(name, { minMember: 2, scheduleTimeoutSeconds: 3600 });
  await addJob(cluster, arena, name, { parallelism: 2, backoffLimit: 0, pod: spec });
  return eventually(async () => {
    const pods = await arena.pods(name);
    expect(pods.map(isGated)).toEqual([false, false]);
    return pods;
  });
}

async function setTimeoutOf(cluster: TestCluster, { namespace }: Arena, seconds: number): Promise<void> {
  await cluster.client.patch(
    CURRENT.kind,
    { namespace, name: GANG },
    { spec: { scheduleTimeoutSeconds: seconds } },
  );
}

async function askForGang(arena: Arena, spec: Partial<PodSpec>): Promise<void> {
  await arena.add(GANG, 2, spec);
  await arena.group(GANG, { minMember: 2, scheduleTimeoutSeconds: 3600 });
}

export const RESERVATION: Procedure = {
  name: 'a reservation',
  prepare: (_cluster, arena) => arena.addNode(gpus(2)).then(() => []),
  begin: (_cluster, arena) => askForGang(arena, ranked('low')),
  firstWrite: '',
  expectDone: expectPlaced,
};

export const PREEMPTION: Procedure = {
  name: 'a preemption',
  async prepare(cluster, arena) {
    await arena.addNode(gpus(4));
    const plain = await runPods(cluster, arena, 1, ranked('low', 2));
    const members = await startJob(cluster, arena, 'victim', ranked('low'));
    await arena.isPlaced('victim', 2);
    // A manager that chose anew, without counting on the first victims' room, would take this one.
    const nodeName = await arena.addNode(gpus(4));
    await runPods(cluster, arena, 1, ranked('middle', 4, { nodeName }));
    return [plain, members];
  },
  begin: (_cluster, arena) => askForGang(arena, ranked('high', 2)),
  firstWrite: '',
  expectDone: expectPlaced,
};

export const ROLLBACK: Procedure = {
  name: 'a rollback',
  async prepare(cluster, arena) {
    await arena.addNode(gpus(2));
    return [await startJob(cluster, arena, GANG, ranked('low', 1, { schedulerName: 'absent' }))];
  },
  begin: (cluster, arena) => setTimeoutOf(cluster, arena, 1),
  firstWrite: '"RollingBack"',
  async expectDone(arena, doomed) {
    const names = namesOf(await arena.pods(GANG));
    expect(names.filter((name) => !doomed.includes(name))).toHaveLength(2);
    expect((await arena.read(GANG)).status?.admission).toMatchObject({
      requeues: 1,
      state: expect.not.stringMatching('RollingBack') as string,
    });
  },
};

/** One crash, in an arena of its own. */
class Trial {
  /** How many writes of the procedure the API server has applied. */
  writes = 0;
  isCounting = false;
  doomed: string[][] = [];
  private turn: Promise<unknown> = Promise.resolve();

  constructor(
    readonly crash: Crash,
    readonly arena: Arena,
  ) {}

  get isOver(): boolean {
    return this.writes >= this.crash.after;
  }

  /** One at a time, and none after the last: to this arena, the manager is dead from then on. */
  pass({ body, forward }: Exchange): Promise<Verdict> {
    const verdict = this.turn.then(async (): Promise<Verdict> => {
      if (this.isOver) return { code: 500 };
      const counts = this.isCounting && (this.writes > 0 || body.includes(this.crash.procedure.firstWrite));
      if ((await forward()) < 300 && counts) this.writes += 1;
      return 'relay';
    });
    this.turn = verdict.catch(() => undefined);
    return verdict;
  }

  /** Retries `check`, and names this trial if it keeps failing. */
  async reaches(check: () => Promise<void>): Promise<void> {
    const { procedure, after, aftermath } = this.crash;
    await eventually(check).catch(async (error: Error) => {
      const group = await this.arena.read(GANG).catch(() => undefined);
      const title = `${procedure.name}, killed after write ${after}, then ${aftermath}`;
      throw new Error(
        `${title} (${this.arena.namespace}): ${error.message}\n${JSON.stringify(group?.status)}`,
      );
    });
  }

  expectDone(): Promise<void> {
    return this.crash.procedure.expectDone(this.arena, this.doomed.flat());
  }
}

/** No other manager may run. Returns how many writes each procedure made before its crash or its end. */
export async function playCrashes(cluster: TestCluster, crashes: readonly Crash[]): Promise<number[]> {
  const trials = await Promise.all(
    crashes.map(async (crash) => new Trial(crash, await Arena.create(cluster, []))),
  );
  const each = (step: (trial: Trial) => Promise<unknown>): Promise<unknown> => Promise.all(trials.map(step));
  const proxy = await cluster.startProxy();
  proxy.intercept = async (exchange) => {
    const { method, path } = exchange.request;
    const trial = trials.find(({ arena }) => path.includes(`/namespaces/${arena.namespace}/`));
    return trial && method !== 'GET' && !path.includes('/events') ? trial.pass(exchange) : 'relay';
  };
  const first = await cluster.startManager({ kubeconfig: proxy.kubeconfig });
  await each(async (trial) => {
    trial.doomed = (await trial.crash.procedure.prepare(cluster, trial.arena)).map(namesOf);
  });
  // Victims that are still terminating are what the next manager could evict again.
  const isHeld = ({ metadata }: Pod): boolean =>
    trials.some(({ crash, arena }) => arena.namespace === metadata.namespace && crash.after < Infinity);
  const letVictimsGo = cluster.nodes.holdDeletion(isHeld);
  await first.idle();
  await each(async (trial) => {
    trial.isCounting = true;
    await trial.crash.procedure.begin(cluster, trial.arena);
    await trial.reaches(async () => {
      if (trial.isOver) return;
      // These wait for the victims, and no further write comes until they have gone.
      await letGoOnceAllAreDeleted(cluster, trial);
      await trial.expectDone();
    });
  });
  await first.kill();
  await proxy.stop();

  await each((trial) => bringAbout(cluster, trial));
  const second = await cluster.startManager();
  try {
    await second.idle();
    letVictimsGo();
    await each((trial) => trial.reaches(() => expectSound(cluster, trial)));
    await second.idle();
    await each((trial) => trial.reaches(() => expectNobodyEvictedTwice(cluster, trial)));
  } finally {
    await second.stop();
  }
  return trials.map(({ writes }) => writes);
}

/** Ends the terminating victims of a trial that is to crash later than their deletion. */
async function letGoOnceAllAreDeleted(cluster: TestCluster, trial: Trial): Promise<void> {
  const pods = await cluster.client.list(Pods, { namespace: trial.arena.namespace });
  const doomed = pods.filter(({ metadata }) => trial.doomed.flat().includes(metadata.name));
  if (trial.isOver || !doomed.every(isDeleting)) return;
  for (const { metadata } of doomed) await cluster.client.delete(Pods, metadata, { gracePeriodSeconds: 0 });
}

async function bringAbout(cluster: TestCluster, trial: Trial): Promise<void> {
  const { crash, arena } = trial;
  if (crash.procedure === PREEMPTION && crash.aftermath !== 'nothing changes') {
    const live = await livePods(cluster, arena);
    const untouched = namesOf(live.filter((pod) => !isPreempted(pod)));
    // A preemption that has lost its point before it touched anybody must cost nobody.
    if (trial.doomed.flat().every((name) => untouched.includes(name))) trial.doomed = [];
  }
  // The gang's next try is then not rolled back, so any further deletion is a fault.
  await setTimeoutOf(cluster, arena, 3600);
  if (crash.aftermath === 'the group is deleted')
    await cluster.client.delete(CURRENT.kind, { namespace: arena.namespace, name: GANG });
  if (crash.aftermath === 'the room has gone')
    for (const name of cluster.nodes.names.filter((each) => each.startsWith(arena.namespace)))
      await cluster.client.patch(Nodes, { name }, { spec: { unschedulable: true } });
}

async function expectSound(cluster: TestCluster, trial: Trial): Promise<void> {
  const { arena, crash, doomed } = trial;
  if (crash.aftermath === 'nothing changes') await trial.expectDone();
  const live = await livePods(cluster, arena);
  const reserved = namesOf(live.filter((pod) => isGated(pod) && pod.status?.nominatedNodeName));
  expect({ reserved }).toEqual({ reserved: [] });
  // With its own group the gang has ceased to be one, and the record of its rollback has gone.
  if (crash.procedure === ROLLBACK && crash.aftermath === 'the group is deleted') return;
  const untracked = namesOf(
    live.filter((pod) => jobUidOf(pod) && !pod.metadata.finalizers?.includes(JOB_TRACKING)),
  );
  expect({ untracked }).toEqual({ untracked: [] });
  for (const gang of doomed) {
    const left = namesOf(live).filter((name) => gang.includes(name));
    if (crash.aftermath === 'nothing changes' || left.length < gang.length)
      expect({ left }).toEqual({ left: [] });
  }
}

async function expectNobodyEvictedTwice(cluster: TestCluster, { arena, doomed }: Trial): Promise<void> {
  const live = namesOf(await livePods(cluster, arena));
  const gone = doomed.flat().filter((name) => !live.includes(name));
  expect(await deletedByManager(cluster, arena)).toEqual(gone.sort());
  const jobs = await cluster.client.list(Jobs, { namespace: arena.namespace });
  expect(jobs.filter(({ status }) => status?.failed)).toEqual([]);
}
