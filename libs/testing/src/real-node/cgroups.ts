import { dirname, join, relative } from 'node:path';

/** Returns a file's text, or undefined if there is no such file. */
export type ReadFile = (path: string) => string | undefined;

export interface CgroupPlan {
  version: 1 | 2;
  /** The cgroups under which the cluster makes its own, one for each hierarchy. */
  parents: string[];
}

interface Mount {
  type: string;
  root: string;
  path: string;
  options: string[];
}

const ROOT = '/sys/fs/cgroup';
const NEEDED_V1 = ['cpu', 'cpuacct', 'cpuset', 'memory', 'devices', 'pids'];
const NEEDED_V2 = ['cpu', 'memory', 'pids'];

/** Chooses a place for the cluster's cgroups where the caller's limits still hold, or says why there is none. */
export function planCgroups(read: ReadFile): CgroupPlan {
  const mounts = cgroupMounts(read('/proc/self/mountinfo') ?? '');
  const own = [...(read('/proc/self/cgroup') ?? '').matchAll(/^\d+:([^:]*):(.*)$/gm)].map(
    ([, names = '', path = '']) => ({ controllers: names.split(',').filter(Boolean), path }),
  );
  const folderOf = (mount: Mount, path: string): string => {
    if (!mount.options.includes('rw'))
      throw new Error(`${mount.path} is read-only, as in an unprivileged container`);
    const below = relative(mount.root, path);
    if (below.startsWith('..') || path.startsWith('/..'))
      throw new Error(`this process's cgroup is outside ${mount.path}`);
    return join(mount.path, below);
  };

  const unified = mounts.findLast(({ type, path }) => type === 'cgroup2' && path === ROOT);
  if (unified) {
    const path = own.find(({ controllers }) => controllers.length === 0)?.path ?? '/';
    return { version: 2, parents: [unifiedParent(folderOf(unified, path), read)] };
  }

  const hierarchies = own.flatMap(({ controllers, path }) => {
    const mount = mounts.findLast(({ options }) => options.includes(controllers[0] ?? ''));
    return mount ? [{ controllers, folder: folderOf(mount, path) }] : [];
  });
  const missing = NEEDED_V1.filter(
    (name) => !hierarchies.some(({ controllers }) => controllers.includes(name)),
  );
  if (missing.length > 0) throw new Error(`no cgroup is mounted in ${ROOT} for ${missing.join(', ')}`);
  return { version: 1, parents: hierarchies.map(({ folder }) => folder) };
}

// In version 2, a cgroup that holds processes hands no controller to its children. So this takes the nearest
// ancestor that already does, unless that would escape a limit.
function unifiedParent(folder: string, read: ReadFile): string {
  const offered = (read(join(folder, 'cgroup.subtree_control')) ?? '').trim().split(' ');
  if (NEEDED_V2.every((name) => offered.includes(name))) return folder;
  if (folder === ROOT) {
    throw new Error(`no cgroup above this process enables ${NEEDED_V2.join(', ')} in cgroup.subtree_control`);
  }
  for (const limit of ['memory.max', 'cpu.max'].map((name) => join(folder, name))) {
    if (!(read(limit) ?? 'max').startsWith('max')) throw new Error(`its containers would escape ${limit}`);
  }
  return unifiedParent(dirname(folder), read);
}

function cgroupMounts(mountinfo: string): Mount[] {
  return [...mountinfo.matchAll(/^\S+ \S+ \S+ (\S+) (\S+) (\S+) .*?- (cgroup2?) \S+ (\S+)$/gm)]
    .map(([, root = '', path = '', flags = '', type = '', options = '']) => ({
      type,
      root,
      path,
      // The file system may be writable where this mount of it is not.
      options: [...flags.split(','), ...options.split(',').slice(1)],
    }))
    .filter(({ path }) => path.startsWith(ROOT));
}
