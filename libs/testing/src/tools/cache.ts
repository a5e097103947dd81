import { existsSync, lstatSync, rmSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { Sandbox } from '../process/sandbox.ts';

export interface InstallOptions {
  /** Where settings and PATH are read from; this process's environment by default. */
  env?: NodeJS.ProcessEnv;
  /** Receives a line for each step; they go to stderr by default. */
  progress?: (line: string) => void;
  /** Abandons the install and removes what it had fetched. */
  signal?: AbortSignal;
}

export interface InstallContext extends InstallOptions {
  env: NodeJS.ProcessEnv;
  progress: (line: string) => void;
}

const HEARTBEAT_MS = 10_000;

export function installContext(options: InstallOptions): InstallContext {
  return {
    env: options.env ?? process.env,
    progress: options.progress ?? ((line) => process.stderr.write(`${line}\n`)),
    signal: options.signal,
  };
}

/** An environment variable; an empty one counts as unset. */
export function setting(env: NodeJS.ProcessEnv, name: string): string | undefined {
  return env[name] === '' ? undefined : env[name];
}

export function cacheFolder(env: NodeJS.ProcessEnv): string {
  return resolve(setting(env, 'XDG_CACHE_HOME') ?? join(homedir(), '.cache'), 'tutti');
}

/**
 * Returns the cache entry `name`, after having `install` fill a folder for it if there is none.
 *
 * Each install has a folder of its own, published at the end by creating a symbolic link. That is atomic,
 * so there is no lock to go stale and nobody sees half an install. A rename would do the same, but Python
 * environments cannot be moved.
 */
export async function cached(
  name: string,
  { env, progress, signal }: InstallContext,
  install: (sandbox: Sandbox) => Promise<void>,
): Promise<string> {
  const entry = join(cacheFolder(env), name);
  if (existsSync(entry)) return entry;
  signal?.throwIfAborted();

  const sandbox = new Sandbox(`${name}.`, cacheFolder(env));
  const abandon = (): void => void sandbox.close();
  signal?.addEventListener('abort', abandon);
  const started = performance.now();
  const seconds = (): number => Math.round((performance.now() - started) / 1000);
  const heartbeat = setInterval(() => progress(`  still installing (${seconds()} s)`), HEARTBEAT_MS);
  try {
    await install(sandbox);
    signal?.throwIfAborted();
    sandbox.keepFolder();
    if (!publish(sandbox.folder, entry)) sandbox.keepFolder(false);
    progress(`  cached in ${entry} (${seconds()} s)`);
    return entry;
  } finally {
    clearInterval(heartbeat);
    signal?.removeEventListener('abort', abandon);
    await sandbox.close();
  }
}

/** False if another process published first. */
function publish(folder: string, entry: string): boolean {
  const isDangling = lstatSync(entry, { throwIfNoEntry: false }) !== undefined && !existsSync(entry);
  if (isDangling) rmSync(entry, { force: true });
  try {
    symlinkSync(basename(folder), entry);
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EEXIST') return false;
    throw error;
  }
}
