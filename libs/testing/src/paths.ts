import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { setting } from './tools/cache.ts';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));

/** The absolute path of a file in this checkout, such as `deploy/examples/dask.yaml`. */
export function repositoryPath(...parts: string[]): string {
  return join(ROOT, ...parts);
}

/**
 * The folder of the upstream operators' sample manifests, which is no part of this repository. Without it,
 * this warns on stderr and returns undefined: use `test.skip` then, so that Jest counts the skip too.
 */
export function samplesFolder(env: NodeJS.ProcessEnv = process.env): string | undefined {
  const named = setting(env, 'TUTTI_SAMPLES_DIR');
  const folder = resolve(ROOT, named ?? '../shared/samples');
  if (existsSync(folder)) return folder;
  if (named) throw new Error(`TUTTI_SAMPLES_DIR is ${named}, which does not exist`);
  process.stderr.write(
    `Skipping the tests of upstream samples: ${folder} is absent and TUTTI_SAMPLES_DIR is not set.\n`,
  );
  return undefined;
}
