import { mkdtemp, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { runProgram } from '../host/process.ts';
import type { HostFile } from '../host/root.ts';
import type { Context } from './context.ts';
import { versionOf } from './versions.ts';

export function commandLine(args: readonly string[]): string {
  return ['kubeadm', ...args].join(' ');
}

/** The node's own kubeadm. It enters the node's root folder by itself, which Node cannot do for it. */
export class Kubeadm {
  private constructor(
    private readonly context: Context,
    readonly file: HostFile,
  ) {}

  static async find(context: Context): Promise<Kubeadm> {
    return new Kubeadm(context, await context.root.program('kubeadm'));
  }

  version(): Promise<string> {
    return versionOf('kubeadm', this.file.local, this.context.signal);
  }

  async run(
    args: readonly string[],
    { env, onLine }: { env?: Record<string, string>; onLine?: (line: string) => void } = {},
  ): Promise<void> {
    const { root, signal, print } = this.context;
    print(`Running ${commandLine(args)}`);
    await runProgram(this.file.local, [...args, `--rootfs=${root.folder}`], {
      name: commandLine(args),
      signal,
      env,
      onLine(line) {
        print(line);
        onLine?.(line);
      },
    });
  }

  /** Left alone, an upgrade's own dry run leaves files under /etc/kubernetes/tmp. */
  async rehearse(args: readonly string[]): Promise<void> {
    const temporary = await this.context.root.resolve('/tmp');
    const scratch = await mkdtemp(join(temporary.local, 'tutti-dry-run-'));
    try {
      const env = { KUBEADM_UPGRADE_DRYRUN_DIR: join(temporary.path, basename(scratch)) };
      await this.run([...args, '--dry-run'], { env });
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  }
}

export async function preflight(context: Context): Promise<string> {
  const kubeadm = await Kubeadm.find(context);
  await kubeadm.run(['version']);
  return `${kubeadm.file.path} works, and is ${await kubeadm.version()}`;
}
