import { join, resolve } from 'node:path';
import { cached, installContext, type InstallOptions, setting } from './cache.ts';
import { findConda, findOnPath, installFromCondaForge, isExecutable, PREFIX } from './conda.ts';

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

  const pythonIn = (folder: string): string => join(folder, PREFIX, 'bin', 'python');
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
