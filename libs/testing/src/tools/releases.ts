import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { extract } from 'tar';
import { messageOf } from '../eventually.ts';
import { repositoryPath } from '../paths.ts';
import { cached, installContext, type InstallOptions } from './cache.ts';

/** The commits from which an upgrade is tested. Add each release here. */
export const RELEASES = ['5497f894f8d45c84b0d89967f47938fd98025adf'] as const;

/** The absolute paths of what a release ships. */
export interface Release {
  bundle: string;
  chart: string;
  crds: string;
  dockerfile: string;
  examples: string;
}

const SHIPPED = ['crds', 'deploy', 'dist', 'package.json'];

/** Builds a commit of this repository with its own lockfile and build script, into the cache on first use. */
export async function ensureRelease(commit: string, options: InstallOptions = {}): Promise<Release> {
  const context = installContext(options);
  const { env, progress } = context;
  const entry = await cached(`tutti-${commit}`, context, async (sandbox) => {
    const { folder } = sandbox;
    const archive = join(folder, 'source.tar');
    progress(`Building Tutti at commit ${commit}`);
    await sandbox
      .run('git', ['archive', `--output=${archive}`, commit], { env, cwd: repositoryPath() })
      .catch((error: unknown) => {
        throw new Error(
          `The upgrade test needs commit ${commit}, which git cannot read from ${repositoryPath()}. ` +
            `Use a full clone, or run "git fetch --unshallow".\n${messageOf(error)}`,
          { cause: error },
        );
      });
    await extract({ file: archive, cwd: folder });
    // An npm that is running the tests passes its own settings down, its prefix among them.
    const npm = (...args: string[]): Promise<string> =>
      sandbox.run('npm', [...args, `--prefix=${folder}`], { env });
    await npm('ci', '--include=dev', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund');
    await npm('run', 'prepare');
    if (!existsSync(releaseIn(folder).bundle)) throw new Error(`Commit ${commit} built no dist/tutti.mjs`);
    for (const name of readdirSync(folder)) {
      if (!SHIPPED.includes(name)) rmSync(join(folder, name), { recursive: true });
    }
  });
  return releaseIn(entry);
}

function releaseIn(folder: string): Release {
  return {
    bundle: join(folder, 'dist/tutti.mjs'),
    chart: join(folder, 'deploy/helm/tutti'),
    crds: join(folder, 'crds'),
    dockerfile: join(folder, 'deploy/Dockerfile'),
    examples: join(folder, 'deploy/examples'),
  };
}
