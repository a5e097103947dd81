import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { readFinalStage } from '../images/dockerfile.ts';
import { repositoryPath } from '../paths.ts';
import { cached, installContext, type InstallOptions } from './cache.ts';
import { installFromCondaForge, PREFIX, requireConda } from './conda.ts';

/** Returns the path of a `node` of the image's major version, installing it into the cache on first use. */
export async function ensureImageNode(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const { base } = readFinalStage(readFileSync(repositoryPath('deploy/Dockerfile'), 'utf8'));
  const major = /nodejs(\d+)/.exec(base)?.[1];
  if (!major) throw new Error(`The Dockerfile's base, ${base}, names no version of Node`);
  const entry = await cached(`nodejs-${major}-${process.platform}-${process.arch}`, context, (sandbox) => {
    const conda = requireConda(`Node ${major} and its libraries`, context.env);
    return installFromCondaForge(conda, [`nodejs=${major}`], sandbox, context);
  });
  return join(entry, PREFIX, 'bin', 'node');
}
