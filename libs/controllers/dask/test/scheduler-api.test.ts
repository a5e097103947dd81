import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Pod } from '@tutti/kube';
import { PodCaller } from '@tutti/runtime';
import { canInstallOldDask, type Child, eventually, freePort, retryOnPortRace } from '@tutti/testing';
import { SchedulerApi, type SchedulerEndpoint } from '../src/scheduler-api/client.ts';
import { withApiRoute } from '../src/scheduler-api/routes.ts';
import { RealDask } from './support/real-dask.ts';

const INSTALL_TIMEOUT_MS = 900_000;
const HOST = '127.0.0.1';

const api = new SchedulerApi(new PodCaller({ assertLeading: () => undefined }));
const context = { signal: new AbortController().signal };
const pod = { metadata: { name: 'scheduler' }, status: { podIP: HOST } } as Pod;

describe('against a real scheduler', () => {
  let dask: RealDask;
  let endpoint: SchedulerEndpoint;
  let address: string;
  let workers: Child[];
  let values: string[];
  const listed = async () => (await api.workers(context, endpoint)).workers;

  beforeAll(async () => {
    dask = await RealDask.install();
    const env = Object.fromEntries(withApiRoute([]).map(({ name, value }) => [name, value!]));
    await retryOnPortRace(async () => {
      const [comm, port] = [await freePort(), await freePort()];
      endpoint = { pod, port, prefix: '/dask' };
      address = `tcp://${HOST}:${comm}`;
      const listen = [`--host=${HOST}`, `--port=${comm}`, `--dashboard-address=${HOST}:${port}`];
      const scheduler = dask.spawn(['scheduler', ...listen, '--dashboard-prefix=/dask'], env);
      await scheduler.waitUntil(() => api.workers(context, endpoint));
    });
    const listen = [`--host=${HOST}`, `--dashboard-address=${HOST}:0`];
    workers = ['7', 'a', 'b'].map((name) =>
      dask.spawn(['worker', address, ...listen, '--no-nanny', '--nthreads=1', `--name=${name}`]),
    );
    values = await dask.scatter(address, 3);
  }, INSTALL_TIMEOUT_MS);
  afterAll(() => dask.stop());

  test('workers are listed, with a numeric name as text', async () => {
    expect((await listed()).map(({ name }) => name).sort()).toEqual(['7', 'a', 'b']);
  });

  test('the default routes are still served', async () => {
    for (const path of ['health', 'json/counts.json', 'info/main/workers.html', 'metrics'])
      expect((await fetch(`http://${HOST}:${endpoint.port}/dask/${path}`)).status).toBe(200);
  });

  test('held data keeps a worker in the target, and does not end idleness', async () => {
    expect(await api.target(context, endpoint)).toBe(1);
    await eventually(async () =>
      expect(((await api.idleness(context, endpoint)) as { idleForMs: number }).idleForMs).toBeGreaterThan(0),
    );
  });

  test('no address, or an unknown one, retires nobody', async () => {
    expect(await api.retire(context, endpoint, [])).toEqual([]);
    expect(await api.retire(context, endpoint, [`tcp://${HOST}:1`])).toEqual([]);
    expect(await listed()).toHaveLength(3);
  });

  test('scattered data survives a retirement, and the last worker that holds it is refused', async () => {
    const all = await listed();
    const last = all.find(({ name }) => name === 'b')!;
    const others = all.filter((worker) => worker !== last).map((worker) => worker.address);
    expect((await api.retire(context, endpoint, others)).sort()).toEqual(others.sort());
    for (const worker of workers.slice(0, 2)) expect((await worker.exited).code).toBe(0);

    expect(await api.retire(context, endpoint, [last.address])).toEqual([]);
    expect(await listed()).toEqual([last]);
    expect(values).toHaveLength(3);
    expect(await dask.gather(address)).toEqual(values);
  });
});

describe.each([
  ['the present Dask', false],
  ['Dask from before the API', true],
])('against a real scheduler without the API: %s', (_, old) => {
  // Old Dask comes from conda-forge alone.
  (old && !canInstallOldDask() ? test.skip : test)(
    'only a worker with no data and no tasks shows as empty, and the target and idleness can be read',
    async () => {
      const dask = await RealDask.install(old);
      try {
        let endpoint!: SchedulerEndpoint;
        let address!: string;
        await retryOnPortRace(async () => {
          const [comm, port] = [await freePort(), await freePort()];
          endpoint = { pod, port, prefix: '' };
          address = `tcp://${HOST}:${comm}`;
          const listen = [`--host=${HOST}`, `--port=${comm}`, `--dashboard-address=${HOST}:${port}`];
          await dask.spawn(['scheduler', ...listen]).waitUntil(() => api.workers(context, endpoint));
        });
        const listen = [`--host=${HOST}`, `--dashboard-address=${HOST}:0`, '--no-nanny', '--nthreads=1'];
        expect(await api.target(context, endpoint)).toBe(0);
        expect(await api.idleness(context, endpoint)).toEqual({ unused: true });
        dask.spawn(['worker', address, ...listen, '--name=data']);
        await dask.scatter(address, 1);
        // A published dataset counts as a client.
        expect(await api.idleness(context, endpoint)).toEqual({ unused: false });
        for (const name of ['task', 'nothing']) dask.spawn(['worker', address, ...listen, `--name=${name}`]);
        await dask.occupy(address, 3, 'task');

        await eventually(async () => {
          const { workers, canRetire } = await api.workers(context, endpoint);
          const empty = Object.fromEntries(workers.map(({ name, emptyAt }) => [name, emptyAt !== undefined]));
          expect({ canRetire, empty }).toEqual({
            canRetire: false,
            empty: { data: false, task: false, nothing: true },
          });
        });
        expect(await api.target(context, endpoint)).toBeGreaterThan(0);
      } finally {
        await dask.stop();
      }
    },
    INSTALL_TIMEOUT_MS,
  );
});

describe('against a server that is no scheduler', () => {
  const answer =
    (code: number, body = '', headers = {}): RequestListener =>
    (_, response) =>
      void response.writeHead(code, headers).end(body);

  test.each<[string, RequestListener, string]>([
    ['a missing route', answer(404), 'SchedulerApiDisabled'],
    ['an error', answer(500, '{"Error":"private"}'), 'SchedulerError'],
    ['a redirect', answer(302, '', { Location: '/elsewhere' }), 'SchedulerError'],
    ['HTML', answer(200, '<html>private'), 'SchedulerError'],
    ['nothing', answer(200), 'SchedulerError'],
    ['null', answer(200, 'null'), 'SchedulerError'],
    ['a list', answer(200, '[]'), 'SchedulerError'],
    ['a null list of workers', answer(200, '{"workers":null}'), 'SchedulerError'],
    ['a worker with no address', answer(200, '{"workers":[{"name":"private"}]}'), 'SchedulerError'],
    ['too much', answer(200, ' '.repeat(17 * 1024 * 1024)), 'SchedulerUnreachable'],
    ['a closed connection', (request) => void request.socket.destroy(), 'SchedulerUnreachable'],
  ])('%s is a problem, and never an empty list', async (_, listener, reason) => {
    const server = createServer(listener).listen(0, HOST);
    await once(server, 'listening');
    const endpoint = { pod, port: (server.address() as AddressInfo).port, prefix: '' };
    const problem = { reason, message: expect.not.stringContaining('private') };
    try {
      await expect(api.workers(context, endpoint)).rejects.toMatchObject(problem);
      await expect(api.retire(context, endpoint, ['tcp://a:1'])).rejects.toMatchObject(problem);
    } finally {
      server.close().closeAllConnections();
    }
  });
});
