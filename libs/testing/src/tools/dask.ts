import { join, resolve } from 'node:path';
import { cached, installContext, type InstallOptions, setting } from './cache.ts';
import { findConda, findOnPath, installFromCondaForge, isExecutable, PREFIX, requireConda } from './conda.ts';

const POD_DASK_VERSION = '2026.8.0';
/** What the real node's Dask image holds. A client has to have the same, or its pickles may not load. */
export const POD_DASK_PACKAGES = ['python=3.12', `distributed=${POD_DASK_VERSION}`];

/** The version in Domino's default image. It has no HTTP API and no `dask` command. */
export const OLD_DASK_VERSION = '2021.7.2';
/** It sets no upper bounds, and does not run on these packages' present versions. */
export const OLD_DASK_PACKAGES = [
  'python=3.9',
  `distributed=${OLD_DASK_VERSION}`,
  'click=8.0',
  'tornado=6.1',
  'msgpack-python=1.0',
];

const pythonIn = (folder: string): string => join(folder, PREFIX, 'bin', 'python');

/** Returns the path of a Python that has Dask's `distributed`, installing it into the cache on first use. */
export async function ensureDask(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const { env, progress } = context;
  const named = setting(env, 'TUTTI_DASK_PYTHON');
  if (named) {
    const python = named.includes('/') ? resolve(named) : findOnPath([named], env);
    if (!python || !isExecutable(python))
      throw new Error(`TUTTI_DASK_PYTHON is ${named}, which is not an executable`);
    return python;
  }

  const entry = await cached(`dask-${process.platform}-${process.arch}`, context, async (sandbox) => {
    const python = pythonIn(sandbox.folder);
    const conda = findConda(env);
    if (conda) {
      await installFromCondaForge(conda, ['python=3.12', 'distributed'], sandbox, context);
    } else {
      const system = findOnPath(['python3', 'python'], env);
      if (!system) {
        throw new Error(
          'Dask needs micromamba, mamba, conda or python3 on PATH, or TUTTI_DASK_PYTHON to be set',
        );
      }
      progress('Installing distributed into a Python virtual environment with pip');
      await sandbox.run(system, ['-m', 'venv', PREFIX], { env });
      await sandbox.run(python, ['-m', 'pip', 'install', '--no-input', 'distributed'], { env });
    }
    // Proves the install, and compiles the modules now instead of inside a test.
    await sandbox.run(python, ['-c', 'import distributed'], { env });
  });
  return pythonIn(entry);
}

/** Returns the path of a Python that has `distributed` at `OLD_DASK_VERSION`, installing it on first use. */
export async function ensureOldDask(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const { env } = context;
  const name = `dask-${OLD_DASK_VERSION}-${process.platform}-${process.arch}`;
  const entry = await cached(name, context, async (sandbox) => {
    const conda = requireConda(`Dask ${OLD_DASK_VERSION} and a Python of its time`, env);
    await installFromCondaForge(conda, OLD_DASK_PACKAGES, sandbox, context);
    await sandbox.run(pythonIn(sandbox.folder), ['-m', 'distributed.cli.dask_scheduler', '--help'], { env });
  });
  return pythonIn(entry);
}

/** Only conda-forge has a Python old enough. If this is false it warns on stderr: use `test.skip` then. */
export function canInstallOldDask(env: NodeJS.ProcessEnv = process.env): boolean {
  if (findConda(env)) return true;
  process.stderr.write(`Skipping Dask ${OLD_DASK_VERSION}: it needs micromamba, mamba or conda.\n`);
  return false;
}
