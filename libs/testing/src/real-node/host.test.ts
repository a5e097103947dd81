import { expect, test } from '@jest/globals';
import { checkHost, type Host } from './host.ts';

const V1 = ['cpu,cpuacct', 'cpuset', 'memory', 'devices', 'pids'];
const SESSION = '/user.slice/session-1.scope';

function version1(names = V1, { root = '/', flags = 'rw' } = {}) {
  return {
    '/proc/self/cgroup': [...names.map((name, index) => `${index + 1}:${name}:/job/1`), '0::/'].join('\n'),
    '/proc/self/mountinfo': [
      ...names.map(
        (name) =>
          `30 25 0:26 ${root} /sys/fs/cgroup/${name} ${flags},nosuid shared:9 - cgroup cgroup rw,${name}`,
      ),
      '31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw',
    ].join('\n'),
  };
}

const version2 = {
  '/proc/self/cgroup': `0::${SESSION}\n`,
  '/proc/self/mountinfo': '35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n',
  '/sys/fs/cgroup/cgroup.subtree_control': 'cpuset cpu io memory pids\n',
  '/sys/fs/cgroup/user.slice/cgroup.subtree_control': 'cpu memory pids\n',
  [`/sys/fs/cgroup${SESSION}/memory.max`]: 'max\n',
  [`/sys/fs/cgroup${SESSION}/cpu.max`]: 'max 100000\n',
};

function host(files: Record<string, string>, changes: Partial<Host> = {}): Host {
  const all: Record<string, string> = { '/proc/self/status': 'CapEff:\t000001ffffffffff\n', ...files };
  return {
    platform: 'linux',
    uid: 0,
    folders: ['/tmp', '/var/library'],
    read: (path) => all[path],
    ...changes,
  };
}

test("version 1 nests under the caller's cgroup in each hierarchy", () => {
  expect(checkHost(host(version1()))).toEqual({
    version: 1,
    parents: V1.map((name) => `/sys/fs/cgroup/${name}/job/1`),
  });
});

test('a container sees only its own part of a hierarchy', () => {
  expect(checkHost(host(version1(V1, { root: '/job' }))).parents[0]).toBe('/sys/fs/cgroup/cpu,cpuacct/1');
});

test('version 2 nests under the nearest cgroup that hands down the controllers', () => {
  expect(checkHost(host(version2))).toEqual({ version: 2, parents: ['/sys/fs/cgroup/user.slice'] });
  const withoutCpu = { ...version2, '/sys/fs/cgroup/user.slice/cgroup.subtree_control': 'memory pids\n' };
  expect(checkHost(host(withoutCpu)).parents).toEqual(['/sys/fs/cgroup']);
});

test.each([
  ['it needs Linux, and this is darwin', host({}, { platform: 'darwin' })],
  ['it needs root', host(version2, { uid: 1000 })],
  ['root lacks CAP_NET_ADMIN', host({ ...version2, '/proc/self/status': 'CapEff:\t00000000a80425fb\n' })],
  ['would hide /var/lib/ci/.cache', host(version2, { folders: ['/var/lib/ci/.cache'] })],
  ['is read-only', host(version1(V1, { flags: 'ro' }))],
  ['is outside /sys/fs/cgroup/', host(version1(V1, { root: '/other' }))],
  ['for memory, devices, pids', host(version1(V1.slice(0, 2)))],
  ['would escape', host({ ...version2, [`/sys/fs/cgroup${SESSION}/memory.max`]: '1073741824\n' })],
  [
    'no cgroup above this process enables',
    host({ ...version2, '/proc/self/cgroup': '0::/\n', '/sys/fs/cgroup/cgroup.subtree_control': '\n' }),
  ],
])('it refuses with "%s"', (reason, unfit) => {
  expect(() => checkHost(unfit)).toThrow(new RegExp(`^A real node cannot run here: .*${reason}`));
});
