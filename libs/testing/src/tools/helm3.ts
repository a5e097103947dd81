import { join, resolve } from 'node:path';
import { cached, installContext, type InstallOptions, setting } from './cache.ts';
import { findConda, installFromCondaForge, isExecutable, PREFIX } from './conda.ts';
import { helmRelease, installRelease } from './downloads.ts';

export const HELM3_VERSION = '3.19.0';

/** The path of Helm 3, installed into the cache on first use. `ensureBinaries` gives Helm 4. */
export async function ensureHelm3(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const { env } = context;
  const named = setting(env, 'TUTTI_TOOLS_DIR');
  if (named) return executable(resolve(named, 'helm3'), 'Put Helm 3 there, or unset TUTTI_TOOLS_DIR.');

  const name = `helm-${HELM3_VERSION}-${process.platform}-${process.arch}`;
  const entry = await cached(name, context, async (sandbox) => {
    const bin = join(sandbox.folder, PREFIX, 'bin');
    const conda = findConda(env);
    if (conda) await installFromCondaForge(conda, [`kubernetes-helm=${HELM3_VERSION}`], sandbox, context);
    else await installRelease(helmRelease(HELM3_VERSION, env), bin, context);
    executable(join(bin, 'helm'), 'Set TUTTI_TOOLS_DIR to a folder that holds it as helm3.');
  });
  return executable(join(entry, PREFIX, 'bin', 'helm'), `Delete ${entry} to install again.`);
}

function executable(path: string, advice: string): string {
  if (!isExecutable(path)) throw new Error(`${path} is not an executable. ${advice}`);
  return path;
}
