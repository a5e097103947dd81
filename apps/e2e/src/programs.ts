import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { type Child, eventually, repositoryPath, type Sandbox } from '@tutti/testing';

const HOST_SETTINGS = [
  'vm/overcommit_memory',
  'kernel/panic',
  'kernel/panic_on_oops',
  'kernel/hostname',
  'vm/panic_on_oom',
  'kernel/keys/root_maxkeys',
  'kernel/keys/root_maxbytes',
];

/** Starts what `npm start` or `npm run test:e2e` starts, without the build before it. */
export function startApp(
  sandbox: Sandbox,
  app: 'local-cluster' | 'e2e',
  args: readonly string[],
  env: NodeJS.ProcessEnv = {},
): Child {
  const loader = repositoryPath('node_modules/tsx/dist/loader.mjs');
  return sandbox.spawn(
    process.execPath,
    ['--import', loader, repositoryPath('apps', app, 'src/main.ts'), ...args],
    {
      env: { ...process.env, TSX_DISABLE_CACHE: '1', FORCE_COLOR: '0', ...env },
    },
  );
}

export function hostSettings(): string[] {
  return HOST_SETTINGS.map((name) => readFileSync(join('/proc/sys', name), 'utf8'));
}

/** What shows on the host of the one real-node cluster whose files are under `temp`. */
export class Footprint {
  private readonly name: string;

  constructor(private readonly temp: string) {
    const name = readdirSync(temp).find((entry) => entry.startsWith('tutti-node-'));
    if (!name) throw new Error(`${temp} holds no cluster`);
    this.name = name;
  }

  /** The command lines of the processes in its cgroups, containers included, or that name its folder. */
  processes(): string[] {
    return readdirSync('/proc')
      .filter((entry) => /^\d+$/.test(entry))
      .flatMap((pid) => {
        try {
          const [cgroup, command = ''] = ['cgroup', 'cmdline'].map((file) =>
            readFileSync(`/proc/${pid}/${file}`, 'utf8'),
          );
          return `${cgroup ?? ''}${command}`.includes(this.name) ? [command.replaceAll('\0', ' ')] : [];
        } catch {
          return [];
        }
      });
  }

  cgroups(folder = '/sys/fs/cgroup'): string[] {
    return readdirSync(folder, { withFileTypes: true })
      .filter((entry) => entry.isDirectory())
      .flatMap(({ name }) => (name === this.name ? [join(folder, name)] : this.cgroups(join(folder, name))));
  }

  expectGone(): Promise<void> {
    return eventually(() => {
      expect(this.processes()).toEqual([]);
      expect(this.cgroups()).toEqual([]);
      expect(readFileSync('/proc/self/mountinfo', 'utf8')).not.toContain(this.name);
      expect(readdirSync(this.temp).filter((entry) => entry.startsWith('tutti-'))).toEqual([]);
    });
  }
}
