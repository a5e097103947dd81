import { type ChildProcess, spawn } from 'node:child_process';
import { mkdirSync, mkdtempSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { Child } from './child.ts';

export interface SpawnOptions {
  /** The whole environment; this process's by default. */
  env?: NodeJS.ProcessEnv;
  /** What error messages call the program. */
  name?: string;
  /** The sandbox's folder by default. */
  cwd?: string;
}

export interface RunOptions extends SpawnOptions {
  stdin?: string;
}

// No handler in this process runs after SIGKILL, but the kernel closes its pipes. The watchdog reads lines
// that each give the present state, and acts on the last one when the pipe closes. Removal is retried
// because a process that was just killed may still finish a write.
const WATCHDOG = `
trap '' HUP INT TERM
state=remove
while read -r line; do state=$line; done
folder=$1
set -- $state
action=$1
shift
for group; do kill -s KILL -- "-$group"; done
[ "$action" = keep ] && exit
for attempt in 1 2 3; do rm -rf "$folder" && exit; sleep 1; done
`;

/** A temporary folder and a set of programs. Neither outlives this process, however it ends. */
export class Sandbox {
  readonly folder: string;
  private readonly children = new Set<Child>();
  private readonly watchdog: ChildProcess;
  private readonly watchdogDone: Promise<unknown>;
  private keepsFolder = false;
  private closing: Promise<void> | undefined;

  constructor(prefix = 'tutti-', parent = tmpdir()) {
    mkdirSync(parent, { recursive: true });
    this.folder = mkdtempSync(join(parent, prefix));
    this.watchdog = spawn('/bin/sh', ['-c', WATCHDOG, 'tutti-watchdog', this.folder], {
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
      env: { PATH: '/usr/bin:/bin:' + (process.env.PATH ?? '') },
    });
    this.watchdogDone = new Promise((resolve) => this.watchdog.once('close', resolve));
    this.watchdog.unref();
    (this.watchdog.stdin as Socket).unref().on('error', () => undefined);
  }

  /** Starts a program in the folder, in a process group of its own. */
  spawn(command: string, args: readonly string[], options: SpawnOptions = {}): Child {
    if (this.closing) throw new Error(`Cannot start ${basename(command)}: already shutting down`);
    const child = new Child(
      options.name ?? basename(command),
      spawn(command, args, {
        cwd: options.cwd ?? this.folder,
        env: options.env ?? process.env,
        detached: true,
      }),
    );
    this.children.add(child);
    this.tellWatchdog();
    void child.exited.then(() => {
      this.children.delete(child);
      this.tellWatchdog();
    });
    return child;
  }

  /** Runs a program to its end and returns its stdout. Any exit code but 0 throws, with the output. */
  async run(command: string, args: readonly string[], options: RunOptions = {}): Promise<string> {
    const child = this.spawn(command, args, options);
    let stdout = '';
    child.process.stdout?.on('data', (text: string) => (stdout += text));
    child.process.stdin?.end(options.stdin);
    const { code } = await child.exited;
    if (code !== 0) throw child.ended.reason;
    return stdout;
  }

  /** Leaves the folder in place at the end. */
  keepFolder(keep = true): void {
    this.keepsFolder = keep;
    this.tellWatchdog();
  }

  /** Kills the programs and removes the folder. */
  close(): Promise<void> {
    this.closing ??= (async () => {
      await Promise.all([...this.children].map((child) => child.kill()));
      this.watchdog.ref();
      this.watchdog.stdin?.end();
      await this.watchdogDone;
    })();
    return this.closing;
  }

  private tellWatchdog(): void {
    const groups = [...this.children].flatMap((child) => child.process.pid ?? []);
    this.watchdog.stdin?.write(`${this.keepsFolder ? 'keep' : 'remove'} ${groups.join(' ')}\n`);
  }
}
