import { createHash } from 'node:crypto';
import { createReadStream, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { create } from 'tar';

/** The part of an image's configuration that says how to run it, in the OCI's names. */
export interface RunConfig {
  User?: string;
  Env?: string[];
  Entrypoint?: string[];
  Cmd?: string[];
  WorkingDir?: string;
}

export interface Image {
  names: string[];
  /** The paths of tar files, the lowest layer first. */
  layers: string[];
  config: RunConfig;
}

/** Packs a root folder as a layer that any user can read whatever the umask. */
export function packLayer(root: string, file: string, keep?: (path: string) => boolean): string {
  const onWriteEntry = ({ stat }: { stat?: { mode: number } }): void => {
    if (stat) stat.mode |= stat.mode & 0o100 ? 0o055 : 0o044;
  };
  create({ file, cwd: root, filter: keep, onWriteEntry, sync: true }, readdirSync(root));
  return file;
}

/** Writes one archive, in the format of `docker save`, and returns its path. */
export async function writeImageArchive(images: readonly Image[], folder: string): Promise<string> {
  mkdirSync(folder);
  const digests = new Map<string, string>();
  for (const layer of new Set(images.flatMap(({ layers }) => layers))) {
    const hash = createHash('sha256');
    await pipeline(createReadStream(layer), hash);
    const digest = hash.digest('hex');
    digests.set(layer, digest);
    symlinkSync(layer, join(folder, digest));
  }
  const manifest = images.map(({ names, layers, config }, index) => {
    const Layers = layers.map((layer) => digests.get(layer) ?? '');
    const rootfs = { type: 'layers', diff_ids: Layers.map((digest) => `sha256:${digest}`) };
    const architecture = process.arch === 'x64' ? 'amd64' : process.arch;
    writeFileSync(
      join(folder, `${index}.json`),
      JSON.stringify({ os: 'linux', architecture, config, rootfs }),
    );
    return { Config: `${index}.json`, RepoTags: names, Layers };
  });
  writeFileSync(join(folder, 'manifest.json'), JSON.stringify(manifest));
  const file = `${folder}.tar`;
  await create({ file, cwd: folder, follow: true }, readdirSync(folder));
  return file;
}
