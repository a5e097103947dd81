import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { canInstallOldDask, type Child, eventually, freePort, retryOnPortRace } from '@tutti/testing';
import type { DominoSpec } from '../src/apis/domino/kind.ts';
import { POD_NAME_VARIABLE, schedulerArgs, workerArgs } from '../src/apis/domino/templates.ts';
import { ROUTES_VARIABLE } from '../src/engine/scheduler/routes.ts';
import { RealDask } from './support/real-dask.ts';

const INSTALL_TIMEOUT_MS = 900_000;
const HOST = '127.0.0.1';

/** A module of the user's, found in the folder that PYTHONPATH names. */
const OWN_ROUTES = `
from tornado import web
class Own(web.RequestHandler):
    def initialize(self, dask_server): pass
    def get(self): self.write("own")
routes = [("/own", Own, {})]
`;

async function freshSpec(httpApi?: boolean): Promise<DominoSpec> {
  const ports = new Set<number>();
  while (ports.size < 4) ports.add(await freePort());
  const [schedulerPort, dashboardPort, workerPort, nannyPort] = ports;
  return { schedulerPort, dashboardPort, workerPort, nannyPort, scheduler: { httpApi } } as DominoSpec;
}

/** Runs a container's args as the kubelet would expand them, but listening on loopback alone. */
function run(dask: RealDask, [program, ...args]: string[], env: Record<string, string> = {}): Child {
  expect(program).toBe('python');
  const expanded = args.map((arg) =>
    arg
      .replace(`$(${POD_NAME_VARIABLE})`, 'calc-dask-worker-0')
      .replace(/^--dashboard-address=:/, `--dashboard-address=${HOST}:`)
      .replace(/^--local-directory=.*/, `--local-directory=${dask.folder}`),
  );
  expect(expanded.join(' ')).not.toContain('$');
  return dask.spawnPython('dask', [...expanded, `--host=${HOST}`], env);
}

const get = ({ dashboardPort }: DominoSpec, path: string): Promise<Response> =>
  fetch(`http://${HOST}:${dashboardPort}${path}`);

async function startScheduler(
  dask: RealDask,
  httpApi?: boolean,
  env?: Record<string, string>,
): Promise<DominoSpec> {
  return retryOnPortRace(async () => {
    const spec = await freshSpec(httpApi);
    await run(dask, schedulerArgs(spec), env).waitUntil(async () =>
      expect((await get(spec, '/health')).ok).toBe(true),
    );
    return spec;
  });
}

for (const old of [false, true]) {
  // Old Dask comes from conda-forge alone.
  (old && !canInstallOldDask() ? describe.skip : describe)(`on ${old ? 'old' : 'new'} Dask`, () => {
    let dask: RealDask;
    beforeAll(async () => {
      dask = await RealDask.install(old);
    }, INSTALL_TIMEOUT_MS);
    afterAll(() => dask.stop());

    test("with httpApi the scheduler serves the user's routes and any API, and the worker joins it", async () => {
      await writeFile(join(dask.folder, 'own_routes.py'), OWN_ROUTES);
      const spec = await startScheduler(dask, true, {
        PYTHONPATH: dask.folder,
        [ROUTES_VARIABLE]: "['own_routes', 'distributed.http.health', 'distributed.http.scheduler.json']",
      });
      expect(await (await get(spec, '/own')).text()).toBe('own');
      expect((await get(spec, '/api/v1/get_workers')).status).toBe(old ? 404 : 200);
      expect((await get(spec, '/info/main/workers.html')).status).toBe(404);

      const address = `${HOST}:${spec.schedulerPort}`;
      const own = await retryOnPortRace(async () => {
        const ports = await freshSpec();
        await run(dask, workerArgs(ports, address)).waitUntil(async () =>
          expect((await get(ports, '/health')).ok).toBe(true),
        );
        return ports;
      });
      expect(await dask.scatter(address, 1)).toEqual(['value 0']);
      // New Dask cannot write it as JSON for a moment after a worker has been busy.
      const identity: unknown = await eventually(async () => (await get(spec, '/json/identity.json')).json());
      expect(identity).toMatchObject({
        workers: {
          [`tcp://${HOST}:${own.workerPort}`]: {
            name: 'calc-dask-worker-0',
            nanny: `tcp://${HOST}:${own.nannyPort}`,
          },
        },
      });
    });

    test('the API is off by default', async () => {
      const spec = await startScheduler(dask);
      expect((await get(spec, '/api/v1/get_workers')).status).toBe(404);
      expect((await get(spec, '/json/identity.json')).status).toBe(200);
    });
  });
}
