import { lstat, readFile, readlink, stat } from 'node:fs/promises';
import { join } from 'node:path';

/** In the order of systemd's PATH, and then where systems with a read-only /usr keep them. */
export const PROGRAM_FOLDERS = [
  '/usr/local/sbin',
  '/usr/local/bin',
  '/usr/sbin',
  '/usr/bin',
  '/sbin',
  '/bin',
  '/opt/bin',
];

const MAX_LINKS = 40;

/** A file of the node. */
export interface HostFile {
  /** As the node names it, for messages. */
  path: string;
  /** As this process reaches it. */
  local: string;
}

export function unlessMissing<T>(work: Promise<T>): Promise<T | undefined> {
  return work.catch((error: unknown) => {
    if (['ENOENT', 'ENOTDIR'].includes((error as NodeJS.ErrnoException).code ?? '')) return undefined;
    throw error;
  });
}

/** The node's root folder, wherever it is mounted. */
export class HostRoot {
  constructor(readonly folder: string) {}

  /** Follows symbolic links within the node's root. The kernel would resolve an absolute one in the agent's container. */
  async resolve(path: string): Promise<HostFile> {
    const pending = path.split('/');
    let resolved = '/';
    let links = 0;
    for (let name = pending.shift(); name !== undefined; name = pending.shift()) {
      // At the root, `join` leaves ".." where it is.
      const next = join(resolved, name);
      const local = join(this.folder, next);
      if (next === '/' || !(await unlessMissing(lstat(local)))?.isSymbolicLink()) {
        resolved = next;
        continue;
      }
      if (++links > MAX_LINKS) throw new Error(`${path} leads through too many symbolic links`);
      const target = await readlink(local);
      if (target.startsWith('/')) resolved = '/';
      pending.unshift(...target.split('/'));
    }
    return { path: resolved, local: join(this.folder, resolved) };
  }

  async read(path: string): Promise<string | undefined> {
    return unlessMissing(readFile((await this.resolve(path)).local, 'utf8'));
  }

  async findProgram(name: string): Promise<HostFile | undefined> {
    for (const folder of PROGRAM_FOLDERS) {
      const file = await this.resolve(join(folder, name));
      const found = await unlessMissing(stat(file.local));
      if (found?.isFile() && found.mode & 0o111) return file;
    }
    return undefined;
  }

  async program(name: string): Promise<HostFile> {
    const file = await this.findProgram(name);
    if (file) return file;
    if (!(await unlessMissing(stat(this.folder))))
      throw new Error(`The node's root folder is not mounted at ${this.folder}`);
    throw new Error(`The node has no ${name} in ${PROGRAM_FOLDERS.join(', ')}`);
  }
}
