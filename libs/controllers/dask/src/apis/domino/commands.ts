import { API_ROUTE } from '../../scheduler-api/routes.ts';
import type { DominoSpec } from './kind.ts';

export const POD_NAME_VARIABLE = 'MY_POD_NAME';

/**
 * A listed route that the image lacks stops the scheduler from starting, so only the pod can decide. Kubernetes
 * expands `$(...)` in args: keep dollar signs out.
 */
const LAUNCHER = `import importlib, runpy
import dask, distributed
key = "distributed.scheduler.http.routes"
routes = [*dask.config.get(key, config=dask.config.merge(*dask.config.defaults)), *dask.config.get(key)]
try:
    routes.insert(0, importlib.import_module("${API_ROUTE}").__name__)
except ImportError:
    pass
dask.config.set({key: list(dict.fromkeys(routes))})
runpy.run_module("distributed.cli.dask_scheduler", run_name="__main__", alter_sys=True)
`;

/** Modules are run, as old Dask has no `dask` command and new Dask no `dask-scheduler`. */
export function schedulerArgs({ scheduler, schedulerPort, dashboardPort }: DominoSpec): string[] {
  return [
    'python',
    ...(scheduler?.httpApi === false ? ['-m', 'distributed.cli.dask_scheduler'] : ['-c', LAUNCHER]),
    `--port=${schedulerPort}`,
    `--dashboard-address=:${dashboardPort}`,
  ];
}

export function workerArgs(
  { workerPort, nannyPort, dashboardPort }: DominoSpec,
  scheduler: string,
): string[] {
  return [
    'python',
    '-m',
    'distributed.cli.dask_worker',
    `--name=$(${POD_NAME_VARIABLE})`,
    '--local-directory=/tmp',
    `--worker-port=${workerPort}`,
    `--nanny-port=${nannyPort}`,
    `--dashboard-address=:${dashboardPort}`,
    scheduler,
  ];
}
