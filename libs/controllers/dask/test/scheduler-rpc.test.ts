import { networkInterfaces } from 'node:os';
import type { Pod } from '@tutti/kube';
import { PodCaller } from '@tutti/runtime';
import { eventually } from '@tutti/testing';
import { type Activity, ActivityTracker } from '../src/engine/scheduler/activity.ts';
import { carryOut, type Order } from '../src/engine/scheduler/orders.ts';
import { type Call, NoHandshake, type SchedulerEndpoint, SchedulerRpc } from '../src/scheduler-rpc/client.ts';
import {
  adaptiveTarget,
  hasWork,
  holdsActor,
  idleness,
  idleWorkers,
  listWorkers,
  readLosses,
  removalOrder,
} from '../src/scheduler-rpc/operations.ts';
import { DaskSession } from './support/dask-session.ts';
import { describeVersions, INSTALL_TIMEOUT_MS, RealDask } from './support/real-dask.ts';

const rpc = new SchedulerRpc(new PodCaller({ assertLeading: () => undefined }));
const context = { signal: new AbortController().signal };

const hasIpv6 = Object.values(networkInterfaces()).some((each) =>
  each?.some(({ address }) => address === '::1'),
);
if (!hasIpv6) process.stderr.write('Skipping the scheduler on IPv6: this machine has no ::1.\n');

describeVersions((old) => {
  let dask: RealDask;
  let session: DaskSession;
  let endpoint: SchedulerEndpoint;
  let tracker: ActivityTracker;
  let addresses: Record<string, string>;

  beforeAll(async () => {
    dask = await RealDask.install(old);
    session = new DaskSession(dask);
  }, INSTALL_TIMEOUT_MS);
  afterAll(() => dask.stop());

  async function start(workers: string[], options = ''): Promise<void> {
    const { hostname, port } = new URL(await session.run<string>(`start_scheduler(${options})`));
    const pod = { metadata: { name: 'scheduler' }, status: { podIP: hostname.replace(/[[\]]/g, '') } } as Pod;
    [endpoint, tracker, addresses] = [{ pod, port: Number(port) }, new ActivityTracker(), {}];
    for (const name of workers) addresses[name] = await session.run(`add_worker("${name}")`);
  }

  /** With the long deadline of a write, which a loaded machine does not miss. */
  const ask = <T>(talk: (call: Call) => Promise<T>) => rpc.connect(context, endpoint, talk, { writes: true });
  const nameOf = (address: string) => Object.keys(addresses).find((name) => addresses[name] === address)!;

  /** By worker name. */
  const look = (): Promise<Record<string, Activity>> =>
    ask(async (call) => {
      const workers = await listWorkers(call);
      const listing = { workers, order: await removalOrder(call, 1000), idle: await idleWorkers(call) };
      return Object.fromEntries(
        [...tracker.observe(listing)].map(([address, each]) => [nameOf(address), each]),
      );
    });
  const shows = (expected: Record<string, Partial<Activity>>) =>
    eventually(async () => expect(await look()).toMatchObject(expected));

  /** Returns the names of those that the scheduler keeps. */
  async function order(step: Order['step'], ...names: string[]): Promise<string[]> {
    const orders = new Map(
      names.map((name) => [
        name,
        { step, addresses: [addresses[name]!], hasFinished: true, checkActors: old },
      ]),
    );
    return [...(await ask((call) => carryOut(call, orders, tracker.actors)))].map(nameOf);
  }

  test('idle workers come first, those with least data before the others', async () => {
    await start(['busy', 'full', '7']);
    await session.run('scatter("full")');
    await session.occupy('busy', 'long');
    await shows({
      7: { rank: 0, isIdle: true, neededFor: undefined, closing: old ? 'unsupported' : 'none' },
      full: { rank: 1, isIdle: true },
      busy: { rank: 2, isIdle: false, hasFinished: false, neededFor: undefined },
    });
    await eventually(async () => {
      const executing = (await ask(listWorkers)).map(({ name, executing }) => [name, executing]);
      expect(Object.fromEntries(executing)).toEqual({ busy: 1, full: 0, 7: 0 });
    });
  });

  test('workers that retire together hand their values over, and the last one is refused', async () => {
    await start(['a', 'b', 'c']);
    await session.run('scatter("a", "b", "c")');
    expect(await order('retire', 'a', 'b')).toEqual([]);
    expect(await order('close', 'c')).toEqual(['c']);
    await shows({ c: { closing: old ? 'unsupported' : 'none', neededFor: undefined } });
    expect(await order('retire', 'c')).toEqual(['c']);
    expect(await session.run('joined()')).toEqual(['c']);
    await session.expectNothingLost();
  });

  test('a worker with an actor is kept and named, until the actor is released', async () => {
    await start(['a', 'b']);
    await session.run('scatter("a", "b"); add_actor("a")');
    expect(await ask((call) => holdsActor(call, addresses.b!))).toBe(false);
    expect(await order('retire', 'a')).toEqual(['a']);
    await shows({ a: { neededFor: 'actor' } });
    await session.run('actor.release()');
    await eventually(async () => expect(await order('retire', 'a')).toEqual([]));
    expect(tracker.actors.size).toBe(0);
    await session.expectNothingLost();
  });

  test('the target is 0 only with neither tasks nor results', async () => {
    await start([]);
    const becomes = (target: number) =>
      eventually(async () => expect(await ask(adaptiveTarget)).toBe(target));
    expect(await ask(adaptiveTarget)).toBe(0);
    await session.run('submit("first")');
    await becomes(1);
    await session.run('add_worker("a"); add_worker("b")');
    await session.until('journal()', ['first']);
    expect(await ask(adaptiveTarget)).toBe(1);
    await session.run('finish("first"); results()');
    expect(await ask(adaptiveTarget)).toBe(1);
    await session.run('tasks.clear()');
    await becomes(0);
  });

  test('a task that waits for a resource counts as work, unless the version cannot tell', async () => {
    await start(['a', 'b']);
    await eventually(async () => expect(await ask(hasWork)).toBe(false));
    await session.run('tasks["gpu"] = client.submit(abs, 1, resources={"GPU": 1}, key="gpu"); None');
    await session.until('client.sync(client.scheduler.get_task_status, keys=["gpu"])', { gpu: 'no-worker' });
    expect([await ask(hasWork), (await ask(idleness)) === undefined]).toEqual([!old, !old]);
  });

  test('a scheduler is not idle while a task runs, and is idle since a later time after it', async () => {
    await start(['a']);
    const idleSince = () =>
      eventually(async () => {
        const idle = await ask(idleness);
        expect(idle?.exact).toBe(!old);
        return idle!.since;
      });
    const before = await idleSince();
    expect(await idleSince()).toBe(before);
    await session.occupy('a', 'long');
    expect([await ask(idleness), await ask(idleness)]).toEqual([undefined, undefined]);
    await session.run('finish("long"); results(); tasks.clear()');
    expect(await idleSince()).toBeGreaterThan(before);
  });

  test('a worker that leaves unretired shows in the log with what it held', async () => {
    await start(['a', 'b', 'retired']);
    expect(await order('retire', 'retired')).toEqual([]);
    await session.run('scatter("a", "a", "b")');
    await session.run('finish("done"); submit("done", "a"); results(); stop_worker("a")');
    await session.until('joined()', ['b']);
    const losses = await ask(readLosses);
    expect(losses).toEqual([
      { time: expect.any(Number), results: old ? undefined : { computed: 1, scattered: 2 } },
    ]);
    const ownLog = (name: string) => ask((call) => readLosses(call, addresses[name]));
    expect([await ownLog('a'), await ownLog('retired')]).toEqual([
      [{ ...losses[0], time: expect.any(Number) }],
      [],
    ]);
  });

  test('an interrupted task starts again elsewhere', async () => {
    await start(['a', 'b']);
    await session.occupy('a', 'long');
    expect(await order('interrupt', 'a')).toEqual([]);
    await session.until('journal()', ['long', 'long']);
  });

  test('a log that Dask cannot serialize is an error of that call alone', async () => {
    await start(['a', 'b']);
    await session.run('client.scatter("everywhere", broadcast=True).release()');
    await expect(ask(readLosses)).rejects.toMatchObject({ reason: 'SchedulerError' });
    await eventually(async () => expect(await ask(idleness)).toBeDefined());
  });

  test('a blocked operation is an error that names it', async () => {
    await start(['a', 'b'], 'blocked_handlers=["retire_workers"]');
    await expect(order('retire', 'a')).rejects.toMatchObject({
      reason: 'SchedulerError',
      message: expect.stringMatching(/retire_workers.*blocked-handlers/),
    });
    expect(await session.run('joined()')).toEqual(['a', 'b']);
  });

  test('TLS is told from plain TCP', async () => {
    const speaksTls = (answer: boolean) =>
      eventually(async () => expect(await rpc.speaksTls(context, endpoint)).toBe(answer));
    await start([]);
    expect(await rpc.speaksTls(context, endpoint)).toBe(false);
    expect(await ask(listWorkers)).toEqual([]);
    await start([], `cert="${await dask.certificate()}"`);
    await expect(ask(listWorkers)).rejects.toBeInstanceOf(NoHandshake);
    await speaksTls(true);
  });

  (hasIpv6 ? test : test.skip)('a scheduler on IPv6 is reached', async () => {
    await start(['a'], 'host="[::1]"');
    expect(endpoint.pod.status?.podIP).toBe('::1');
    expect(await ask(listWorkers)).toMatchObject([{ name: 'a' }]);
  });

  // Old versions cannot close a worker, and veto no removal.
  if (old) return;

  test('a closed worker finishes its task, starts none of those queued on it, and then retires', async () => {
    await start(['a', 'b']);
    await session.run('scatter("a")');
    await session.occupy('a', 'running');
    await session.occupy('b', 'other');
    await session.run('submit("queued", "a")');
    await session.until('len(workers["a"].state.ready)', 1);
    expect(await order('close', 'a')).toEqual([]);
    await session.until('workers["a"].status.name', 'closing_gracefully');

    const beats = new Set<number>();
    await eventually(async () => {
      beats.add((await ask(listWorkers)).find(({ name }) => name === 'a')!.lastSeen);
      await look();
      expect(beats.size).toBeGreaterThan(4);
    });
    expect((await look()).a).toMatchObject({ closing: 'all', hasFinished: false });
    await session.run('finish("running")');
    await shows({ a: { isIdle: false, hasFinished: true } });
    expect(await session.run('journal()')).toEqual(['other', 'running']);
    expect(await order('retire', 'a')).toEqual([]);
    await session.expectNothingLost();
  });

  test('a closed worker that is resumed takes tasks again', async () => {
    await start(['a', 'b']);
    expect(await order('close', 'a')).toEqual([]);
    await session.until('workers["a"].status.name', 'closing_gracefully');
    await shows({ a: { closing: 'all', hasFinished: true } });
    await session.occupy('b', 'other');
    expect(await order('resume', 'a')).toEqual([]);
    await shows({ a: { closing: 'none', hasFinished: false } });
    await session.occupy('a', 'next');
  });

  test('a worker that cannot be resumed is retired', async () => {
    await start(['a', 'b'], 'blocked_handlers=["broadcast"]');
    await session.run('scatter("a")');
    await order('close', 'a');
    expect(await order('resume', 'a')).toEqual([]);
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test('a worker is needed while its task has seceded', async () => {
    await start(['a', 'b']);
    await session.occupy('a', 'parent', { secede: true });
    await shows({ a: { neededFor: 'shuffle', isIdle: false }, b: { neededFor: undefined } });
    await eventually(async () =>
      expect(await ask(listWorkers)).toContainEqual(expect.objectContaining({ name: 'a', executing: 1 })),
    );
    expect(await ask(adaptiveTarget)).toBeGreaterThan(0);
    await session.run('finish("parent")');
    await shows({ a: { neededFor: undefined, isIdle: true } });
  });
});
