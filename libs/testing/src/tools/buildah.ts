import { join } from 'node:path';
import { cached, type InstallContext } from './cache.ts';
import { unpackDebianPackages } from './debian.ts';
import { libraryFolders } from './node-tools.ts';

const PROGRAM = 'root/usr/bin/buildah';

/** Returns the path of Debian's buildah. */
export async function ensureBuildah(context: InstallContext): Promise<string> {
  const entry = await cached(`buildah-${process.arch}`, context, async (sandbox) => {
    const { folder } = sandbox;
    // The host's programs could not run on another build of its C library, so that is kept apart.
    const targetOf = (name: string): string => join(folder, name === 'libc6' ? 'libc' : 'root');
    await unpackDebianPackages(['buildah', 'patchelf'], targetOf, sandbox, context);
    // buildah starts copies of itself with an empty environment, so LD_LIBRARY_PATH would not do.
    const rpath = ['--force-rpath', '--set-rpath', libraryFolders(folder).join(':')];
    await sandbox.run(join(folder, 'root/usr/bin/patchelf'), [...rpath, PROGRAM]);
  });
  return join(entry, PROGRAM);
}
