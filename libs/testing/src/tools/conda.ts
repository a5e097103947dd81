import { accessSync, constants, statSync } from 'node:fs';
import { basename, delimiter, join, resolve } from 'node:path';
import type { Sandbox } from '../process/sandbox.ts';
import { type InstallContext, setting } from './cache.ts';

/** The folder of a cache entry that holds `bin`. Conda refuses to create an environment in one that exists. */
export const PREFIX = 'env';

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** The path of the first of `names` that is on PATH. */
export function findOnPath(names: readonly string[], env: NodeJS.ProcessEnv): string | undefined {
  const folders = (env.PATH ?? '').split(delimiter).filter(Boolean);
  return names.flatMap((name) => folders.map((folder) => resolve(folder, name))).find(isExecutable);
}

export function findConda(env: NodeJS.ProcessEnv): string | undefined {
  if (setting(env, 'TUTTI_NO_CONDA')) return undefined;
  return findOnPath(['micromamba', 'mamba', 'conda'], env);
}

/** For what has no other source than conda-forge. */
export function requireConda(what: string, env: NodeJS.ProcessEnv): string {
  const conda = findConda(env);
  if (conda) return conda;
  throw new Error(
    `${what} come from conda-forge: put micromamba, mamba or conda on PATH, and leave TUTTI_NO_CONDA unset.`,
  );
}

export async function installFromCondaForge(
  conda: string,
  packages: readonly string[],
  sandbox: Sandbox,
  { env, progress }: InstallContext,
): Promise<void> {
  progress(`Installing ${packages.join(', ')} from conda-forge with ${basename(conda)}`);
  const prefix = join(sandbox.folder, PREFIX);
  const args = ['create', '--yes', '--prefix', prefix, '--override-channels', '--channel', 'conda-forge'];
  try {
    await sandbox.run(conda, [...args, ...packages], { env });
  } catch (error) {
    throw new Error(
      `${(error as Error).message}\nSet TUTTI_NO_CONDA=1 to install without ${basename(conda)}.`,
      {
        cause: error,
      },
    );
  }
}
