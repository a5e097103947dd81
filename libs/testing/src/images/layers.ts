import { copyFileSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { cached, type InstallContext } from '../tools/cache.ts';
import { installFromCondaForge, PREFIX, requireConda } from '../tools/conda.ts';
import { packLayer } from './archive.ts';

const LAYER = 'layer.tar';
const NOT_NEEDED_TO_RUN = /^(usr\/local|nodejs)\/(include|conda-meta|man|share\/(doc|man))$|\.a$/;
const NPM = /^(usr\/local|nodejs)\/lib\/node_modules$/;

/** A file's text, or the path of a file to copy. */
export type Content = string | { copyOf: string };

/** Returns the path of a layer with these files. Those in a `bin` folder are executable. */
export function layerOfFiles(folder: string, files: Record<string, Content>): string {
  writeFiles(folder, files);
  return packLayer(folder, `${folder}.tar`);
}

/** Returns the path of a cached layer that holds conda-forge packages under `prefix`. */
export async function condaLayer(
  { packages, prefix, withNpm = false }: { packages: string[]; prefix: string; withNpm?: boolean },
  context: InstallContext,
): Promise<string> {
  const name = `layer-${packages.join('-').replaceAll('=', '')}${withNpm ? '-npm' : ''}-${process.arch}`;
  const entry = await cached(name, context, async (sandbox) => {
    await installFromCondaForge(
      requireConda("The images' contents", context.env),
      packages,
      sandbox,
      context,
    );
    const root = join(sandbox.folder, 'root');
    mkdirSync(dirname(join(root, prefix)), { recursive: true });
    renameSync(join(sandbox.folder, PREFIX), join(root, prefix));
    packLayer(
      root,
      join(sandbox.folder, LAYER),
      (path) => !NOT_NEEDED_TO_RUN.test(path) && (withNpm || !NPM.test(path)),
    );
    rmSync(root, { recursive: true });
  });
  return join(entry, LAYER);
}

export function writeFiles(root: string, files: Record<string, Content>): void {
  for (const [name, content] of Object.entries(files)) {
    const path = join(root, name);
    mkdirSync(dirname(path), { recursive: true });
    if (typeof content === 'string')
      writeFileSync(path, content, { mode: name.includes('bin/') ? 0o755 : 0o644 });
    // Not cpSync, which on Node 22 takes a link to a file for a folder.
    else copyFileSync(content.copyOf, path);
  }
}
