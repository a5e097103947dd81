import { realpathSync, symlinkSync } from 'node:fs';
import { join, relative } from 'node:path';
import { cached, installContext, type InstallOptions } from './cache.ts';
import { installFromCondaForge, PREFIX, requireConda } from './conda.ts';
import { POD_DASK_PACKAGES } from './dask.ts';

const FROM_PYPI = ['dask-kubernetes==2026.3.0', 'kopf==1.45.2', 'kr8s==0.20.15'];
const CRDS_IN_PACKAGE = 'operator/deployment/helm/dask-kubernetes-operator/crds';
const PRINT_FOLDER = 'import dask_kubernetes.operator.controller; print(dask_kubernetes.__path__[0])';

/** The official `dask-kubernetes` package, as PyPI has it. */
export interface DaskKubernetes {
  /** A Python with its `KubeCluster` client and its operator, and the same Dask as the real node's image. */
  python: string;
  /** The folder of the CRDs that its chart installs. */
  crds: string;
}

/** Installs it into the cache on first use. */
export async function ensureDaskKubernetes(options: InstallOptions = {}): Promise<DaskKubernetes> {
  const context = installContext(options);
  const { env, progress } = context;
  const pythonIn = (folder: string): string => join(folder, PREFIX, 'bin', 'python');
  const name = [...FROM_PYPI, ...POD_DASK_PACKAGES, process.arch].join('-').replaceAll('=', '');
  const entry = await cached(name, context, async (sandbox) => {
    const conda = requireConda("The official client's Python and Dask", env);
    await installFromCondaForge(conda, [...POD_DASK_PACKAGES, 'pip'], sandbox, context);
    progress(`Installing ${FROM_PYPI.join(', ')} with pip`);
    const python = pythonIn(sandbox.folder);
    await sandbox.run(python, ['-I', '-m', 'pip', 'install', '--no-input', ...FROM_PYPI], { env });
    const folder = (await sandbox.run(python, ['-I', '-c', PRINT_FOLDER], { env })).trim();
    symlinkSync(relative(sandbox.folder, join(folder, CRDS_IN_PACKAGE)), join(sandbox.folder, 'crds'));
  });
  // kubectl does not follow a link to a folder.
  return { python: pythonIn(entry), crds: realpathSync(join(entry, 'crds')) };
}
