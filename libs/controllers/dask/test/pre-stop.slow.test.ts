import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { type AddressInfo, connect, createServer as createTcpServer } from 'node:net';
import { join } from 'node:path';
import type { Container, PodSpec } from '@tutti/kube';
import { type Child, eventually, freePort } from '@tutti/testing';
import { DaskSession } from './support/dask-session.ts';
import { groupOf, hooked, templateWith } from './support/in-pod.ts';
import { describeVersions, INSTALL_TIMEOUT_MS, RealDask } from './support/real-dask.ts';
import { RealPod } from './support/real-pod.ts';

const WORKER = ['dask', 'worker', '--nthreads=1'];
const NAMED = [...WORKER, '--no-nanny', '--name=$(DASK_WORKER_NAME)'];

describeVersions((old) => {
  let dask: RealDask;
  let session: DaskSession;
  let scheduler: string;
  let started: Child[] = [];
  let pods = 0;

  beforeAll(async () => {
    dask = await RealDask.install(old);
    session = new DaskSession(dask);
  }, INSTALL_TIMEOUT_MS);
  afterAll(() => dask.stop());
  beforeEach(async () => {
    scheduler = await session.run('start_scheduler()');
  });
  afterEach(async () => {
    await Promise.all(started.map((child) => child.kill()));
    started = [];
  });

  function podOf(name: string, container: Partial<Container> = {}, spec: Partial<PodSpec> = {}): RealPod {
    const env = [
      { name: 'DASK_SCHEDULER_ADDRESS', value: scheduler },
      { name: 'DASK_WORKER_NAME', value: name },
      ...(container.env ?? []),
    ];
    const { pod } = hooked(groupOf(templateWith({ args: NAMED, ...container, env }, spec)));
    return new RealPod(dask, { name, ip: `127.1.0.${++pods}` }, pod.spec.containers[0]!);
  }

  async function run(workers: number, ...pods: RealPod[]): Promise<void> {
    started.push(...pods.map((pod) => pod.start()));
    await started.at(-1)!.waitUntil(async () => expect(await session.run('joined()')).toHaveLength(workers));
  }

  function preStop(pod: RealPod, env?: Record<string, string>): Child {
    const hook = pod.preStop(env);
    started.push(hook);
    return hook;
  }

  async function ends(hook: Child, code = 0): Promise<void> {
    await eventually(() => expect(hook.ended.aborted).toBe(true));
    expect({ ...(await hook.exited), output: hook.output }).toMatchObject({ code });
  }

  /** A hook that has asked for the workers several times more has decided to wait. */
  async function waits(hook: Child): Promise<void> {
    const count = () => session.run<number>('calls["identity"]');
    await session.run('calls = count_calls("identity"); None');
    await hook.waitUntil(async () => expect(await count()).toBeGreaterThan(3));
  }

  test('pods that go at once wait for another worker, and hand everything to it', async () => {
    const [a, b] = [podOf('a'), podOf('b')];
    await run(2, a, b);
    await session.run('scatter("a", "b", "a", "b")');
    await session.run('calls = count_calls("retire_workers"); None');
    const hooks = [preStop(a), preStop(b)];
    // Each would need two calls, if it were not refused.
    await session.until('calls["retire_workers"] > 5', true);
    expect(await session.run('unread()')).toEqual([]);

    await session.run('add_worker("late")');
    for (const hook of hooks) await ends(hook);
    expect(await session.run('joined()')).toEqual(['late']);
    await session.expectNothingLost();
  });

  test('a running task finishes once, and its result is handed over', async () => {
    const pod = podOf('a');
    await run(1, pod);
    await session.run('add_worker("a-b"); scatter("a")');
    await session.occupy('a', 'long');
    const hook = preStop(pod);
    await waits(hook);
    await session.run('finish("long")');
    await ends(hook);
    expect(await session.run('joined()')).toEqual(['a-b']);
    await session.expectNothingLost();
  });

  test('a task that outlasts the grace period starts again, and the values are saved', async () => {
    const pod = podOf('a', {}, { terminationGracePeriodSeconds: 6 });
    await run(1, pod);
    await session.run('add_worker("b"); scatter("a")');
    await session.occupy('a', 'endless');
    await ends(preStop(pod));
    expect(await session.run('joined(), unread()')).toEqual([['b'], []]);
    await session.until('journal()', ['endless', 'endless']);
  });

  test('the results beside an actor are handed over, and the task beside it finishes once', async () => {
    const pod = podOf('a');
    await run(1, pod);
    await session.run('add_worker("b"); scatter("a", "a"); add_actor("a")');
    await session.occupy('a', 'long');
    const hook = preStop(pod);
    await waits(hook);
    if (!old) await session.until('statuses()["a"], len(workers["b"].data)', ['closing_gracefully', 2]);
    await session.run('finish("long")');
    await ends(hook);
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test("all the pod's workers go, when they have nannies and no name", async () => {
    const pod = podOf('a', { args: [...WORKER, old ? '--nprocs=2' : '--nworkers=2'] });
    await run(2, pod);
    await session.run('scatter(*joined()); add_worker("b")');
    await ends(preStop(pod));
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
    // They are not started again, to take data that the SIGTERM would end.
    expect((await started[0]!.exited).code).toBe(0);
  });

  test("on the host's network, a worker with no name goes and its neighbour stays", async () => {
    const pod = podOf('a', { args: [...WORKER, '--no-nanny'] }, { hostNetwork: true });
    const neighbour = new RealPod(dask, { ...pod.place, name: 'node' }, podOf('b').container);
    await run(2, pod, neighbour);
    await session.run('scatter(*joined())');
    await ends(preStop(pod));
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test("under TLS, the worker's flags give the certificates, with their variables", async () => {
    scheduler = await session.run(`start_scheduler(cert="${await dask.certificate()}")`);
    const flags = ['ca-file', 'cert', 'key'].map((flag) => `--tls-${flag}=$(CERTS)/tls.pem`);
    const pod = podOf('a', { args: [...NAMED, ...flags], env: [{ name: 'CERTS', value: dask.folder }] });
    await run(1, pod);
    await session.run('add_worker("b"); scatter("a")');
    await ends(preStop(pod));
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test('it ends long before its deadline when the scheduler goes', async () => {
    const pod = podOf('a');
    await run(1, pod);
    await session.run('scatter("a")');
    const hook = preStop(pod);
    await waits(hook);
    await session.run('reset()');
    await ends(hook);
  });

  // The rest does not depend on the version, or needs workers that can be closed.
  if (old) return;

  /** For a pod whose worker is not started, so that no process shows the way to Python. */
  const withPython = () => ({ PATH: dask.path });

  test('a task that is queued on the worker runs elsewhere, once', async () => {
    const pod = podOf('a');
    await run(1, pod);
    await session.run('add_worker("b")');
    await session.occupy('a', 'running');
    await session.occupy('b', 'other');
    await session.run('submit("queued", "a")');
    await session.until('sorted(map(len, client.processing().values()))', [1, 2]);
    const hook = preStop(pod);
    await session.until('statuses()["a"]', 'closing_gracefully');
    await waits(hook);
    await session.run('finish("running")');
    await ends(hook);
    expect(await session.run('journal()')).toEqual(['other', 'running']);
    await session.expectNothingLost();
  });

  test('the results beside an actor are handed over by a worker that refuses to run functions', async () => {
    const pod = podOf(
      'a',
      { env: [{ name: 'DASK_DISTRIBUTED__WORKER__BLOCKED_HANDLERS', value: '["run"]' }] },
      { terminationGracePeriodSeconds: 10 },
    );
    await run(1, pod);
    await session.run('add_worker("b"); scatter("a"); add_actor("a")');
    // It would drop one of two copies at any time.
    await session.run('client.amm.stop()');
    await ends(preStop(pod));
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test('a call that fails at the deadline is made again', async () => {
    const pod = podOf('a', {}, { terminationGracePeriodSeconds: 3 });
    await run(1, pod);
    await session.run('add_worker("b"); scatter("a"); count_calls("retire_workers", failures=1)');
    await ends(preStop(pod));
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test('a worker whose task has seceded copies its results, and works on until that task ends', async () => {
    const pod = podOf('a');
    await run(1, pod);
    await session.run('add_worker("b"); scatter("a")');
    await session.occupy('a', 'parent', { secede: true });
    await session.until('len(scheduler.workers_to_close(n=2))', 1);
    const hook = preStop(pod);
    await session.until('len(workers["b"].data), statuses()["a"]', [1, 'running']);
    await waits(hook);
    await session.run('finish("parent")');
    await ends(hook);
    expect(await session.run('joined()')).toEqual(['b']);
    await session.expectNothingLost();
  });

  test('a worker is retired when the kernel shows another port than that of the Service', async () => {
    const service = createTcpServer((socket) => {
      const upstream = connect(Number(new URL(scheduler).port), '127.0.0.1');
      for (const each of [socket, upstream]) each.on('error', () => undefined);
      socket.pipe(upstream).pipe(socket);
    }).listen(0, '127.0.0.1');
    await once(service, 'listening');
    try {
      const pod = podOf('a');
      await run(1, pod);
      await session.run('add_worker("b"); scatter("a")');
      const { port } = service.address() as AddressInfo;
      await ends(preStop(pod, { DASK_SCHEDULER_ADDRESS: `tcp://127.0.0.1:${port}` }));
      expect(await session.run('joined()')).toEqual(['b']);
      await session.expectNothingLost();
    } finally {
      service.close();
    }
  });

  test('a pod whose worker never joined, or that has no scheduler, retires nobody', async () => {
    await session.run('add_worker("b")');
    await ends(preStop(podOf('a'), withPython()));
    for (const address of [`tcp://127.0.0.1:${await freePort()}`, 'tcp://no-service:1'])
      await ends(preStop(podOf('b'), { ...withPython(), DASK_SCHEDULER_ADDRESS: address }));
    expect(await session.run('joined()')).toEqual(['b']);
  });

  describe("the user's hook", () => {
    const exec = (script: string) => ({
      lifecycle: { preStop: { exec: { command: ['/bin/sh', '-c', script] } } },
    });

    test('ends before the worker does, and its failure is reported and loses nothing', async () => {
      const pod = podOf('a', exec('until [ -e go ]; do sleep 0.1; done; echo "said $0" >&2; exit 7'));
      await run(1, pod);
      await session.run('add_worker("b"); scatter("a")');
      const hook = preStop(pod);
      await waits(hook);
      expect(await session.run('joined()')).toEqual(['a', 'b']);
      await session.run('open("go", "w").close()');
      await ends(hook, 7);
      expect(hook.output).toBe('said /bin/sh\n');
      expect(await session.run('joined()')).toEqual(['b']);
      await session.expectNothingLost();
    });

    test('runs when there is no Python, which is an error only without it', async () => {
      await ends(preStop(podOf('a', exec(': > "no python"'))));
      expect(existsSync(join(dask.folder, 'no python'))).toBe(true);
      const bare = preStop(podOf('a'));
      await ends(bare, 1);
      expect(bare.output).toBe('No Python with distributed\n');
    });

    test('may be a sleep', async () => {
      scheduler = 'tcp://no-service:1';
      const began = performance.now();
      await ends(preStop(podOf('a', { lifecycle: { preStop: { sleep: { seconds: 4 } } } }), withPython()));
      expect(performance.now() - began).toBeGreaterThan(4000);
    });

    test.each([200, 503])('may be a GET to a named port of the pod, which answers %d', async (status) => {
      const server = createServer().listen(0, `127.1.0.${pods + 1}`);
      await once(server, 'listening');
      const ports = [{ name: 'admin', containerPort: (server.address() as AddressInfo).port }];
      const httpGet = {
        port: 'admin',
        path: '/stop?now=1',
        httpHeaders: [{ name: 'X-Why', value: 'drain' }],
      };
      const hook = preStop(podOf('a', { ports, lifecycle: { preStop: { httpGet } } }), withPython());
      try {
        const [request, response] = (await once(server, 'request')) as [IncomingMessage, ServerResponse];
        response.writeHead(status).end();
        expect([request.url, request.headers['x-why']]).toEqual(['/stop?now=1', 'drain']);
        await ends(hook);
      } finally {
        server.close();
      }
    });
  });
});
