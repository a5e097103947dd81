import { createHash } from 'node:crypto';
import type { Pod } from '@tutti/kube';
import { PodCaller } from '@tutti/runtime';
import { type Child, freePort, retryOnPortRace } from '@tutti/testing';
import * as z from 'zod';
import { relayPod } from '../src/engine/in-pod/relay-pod.ts';
import { type Call, type SchedulerEndpoint, SchedulerRpc } from '../src/scheduler-rpc/client.ts';
import * as operations from '../src/scheduler-rpc/operations.ts';
import { DaskSession } from './support/dask-session.ts';
import { groupOf, SCHEDULER, templateWith } from './support/in-pod.ts';
import { describeVersions, INSTALL_TIMEOUT_MS, RealDask } from './support/real-dask.ts';
import { RealPod } from './support/real-pod.ts';

const HOST = '127.0.0.1';
const TOKEN = 'the token';
const rpc = new SchedulerRpc(new PodCaller({ assertLeading: () => undefined }));
const context = { signal: new AbortController().signal };

describeVersions((old) => {
  let dask: RealDask;
  let session: DaskSession;
  let flags: string[];
  let endpoint: SchedulerEndpoint;
  let [a, b] = ['', ''];

  /** The pod's own command, but on a port of loopback. */
  function spawnRelay(args: string[], changes: object): Child {
    const template = templateWith({ args: ['dask', 'worker', ...args] });
    const digest = createHash('sha256').update(TOKEN).digest('hex');
    const container = relayPod(SCHEDULER, groupOf(template), template, { digest, encrypt: true }).spec
      .containers[0]!;
    const settings = JSON.stringify({ ...JSON.parse(container.args!.at(-1)!), host: HOST, ...changes });
    const pod = new RealPod(dask, { name: 'relay', ip: HOST }, container);
    return pod.exec([...container.args!.slice(0, -1), settings], { PATH: dask.path });
  }

  const ask = <T>(talk: (call: Call) => Promise<T>, at = endpoint) =>
    rpc.connect(context, at, talk, { writes: true });

  beforeAll(async () => {
    dask = await RealDask.install(old);
    session = new DaskSession(dask);
    const cert = await dask.certificate();
    const address = await session.run<string>(`start_scheduler(cert="${cert}")`);
    flags = [address, ...['ca-file', 'cert', 'key'].map((flag) => `--tls-${flag}=${cert}`)];
    [a, b] = await session.run<[string, string]>('add_worker("a"), add_worker("b")');
    await retryOnPortRace(async () => {
      const pod = { metadata: { name: 'relay' }, status: { podIP: HOST } } as Pod;
      endpoint = { pod, port: await freePort(), relay: { token: TOKEN, tls: true } };
      await spawnRelay(flags, { port: endpoint.port }).waitUntil(() => ask(operations.listWorkers));
    });
  }, INSTALL_TIMEOUT_MS);
  afterAll(() => dask.stop());

  test('a wrong token, or no TLS, gets nothing done', async () => {
    for (const relay of [
      { token: 'another', tls: true },
      { token: '', tls: true },
      { token: TOKEN, tls: false },
    ])
      await expect(
        ask((call) => operations.retireWorkers(call, [a]), { ...endpoint, relay }),
      ).rejects.toThrow(/^Relay pod relay (does not answer|answered the handshake)/);
    expect(await session.run('joined()')).toEqual(['a', 'b']);
  });

  test.each<[string, () => Parameters<Call>[0]]>([
    ['another operation', () => ({ op: 'terminate' })],
    ['another argument', () => ({ op: 'retire_workers', names: ['a'] })],
    ['another broadcast', () => ({ op: 'broadcast', msg: { op: 'terminate' }, workers: [a] })],
    [
      'another function',
      () => {
        const pickle = operations.RESUME_PICKLE.replace('running', 'paused');
        return { op: 'broadcast', msg: { op: 'run', function: Buffer.from(pickle) }, workers: [a] };
      },
    ],
  ])('%s is not passed on', async (_, request) => {
    const { op } = request();
    await session.run(`calls = count_calls("${op}"); None`);
    await expect(ask((call) => call(request(), z.unknown()))).rejects.toThrow('Its log says why');
    expect(await ask(operations.listWorkers)).toHaveLength(2);
    expect(await session.run('calls')).toEqual({ [op]: 0 });
  });

  test("each of the manager's operations works through it", async () => {
    await ask(async (call) => {
      expect(await operations.idleness(call)).toMatchObject({ exact: !old });
      await session.run('scatter("a"); add_actor("b")');
      expect(await operations.adaptiveTarget(call)).toBe(1);
      expect((await operations.removalOrder(call, 10)).sort()).toEqual([a, b].sort());
      expect(await operations.idleWorkers(call)).toHaveLength(2);
      expect([await operations.holdsActor(call, a), await operations.holdsActor(call, b)]).toEqual([
        false,
        true,
      ]);
      expect(await operations.readLosses(call)).toEqual([]);
      expect(await operations.closeWorkers(call, [a])).toEqual(new Set([a]));
      if (!old) {
        await session.until('workers["a"].status.name', 'closing_gracefully');
        await operations.resumeWorkers(call, [a]);
        await session.until('statuses()["a"]', 'running');
      }
      expect(await operations.retireWorkers(call, [a])).toEqual(new Set([a]));
    });
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test('a log that Dask cannot serialize is an error of that call alone', async () => {
    await session.run('client.scatter("everywhere", broadcast=True).release()');
    await expect(ask(operations.readLosses)).rejects.toMatchObject({ reason: 'SchedulerError' });
    expect(await ask(operations.listWorkers)).toMatchObject([{ name: 'b' }]);
  });

  test('it ends by itself when nobody calls, and says so when it has no certificate', async () => {
    const [unused, bare] = [
      spawnRelay(flags, { port: 0, seconds: 1 }),
      spawnRelay(flags.slice(0, 1), { port: 0 }),
    ];
    expect([(await unused.exited).code, (await bare.exited).code]).toEqual([0, 1]);
    expect(bare.output).toContain('gives no certificate');
  });
});
