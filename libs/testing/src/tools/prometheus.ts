import { mkdir, rename, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { messageOf } from '../eventually.ts';
import type { Sandbox } from '../process/sandbox.ts';
import { cached, type InstallContext, installContext, type InstallOptions, setting } from './cache.ts';
import { findConda, findOnPath, installFromCondaForge, isExecutable, PREFIX } from './conda.ts';
import { unpackDebianPackages } from './debian.ts';
import { installRelease, type Release } from './downloads.ts';

/** Of the makers' download. A package manager gives whichever version it has. */
export const PROMETHEUS_VERSION = '3.5.0';

type Tool = 'prometheus' | 'promtool';

/** Puts the tool in `bin`. Returns false if this machine lacks the package manager. */
type PackageInstall = (bin: string, sandbox: Sandbox, context: InstallContext) => Promise<boolean>;

/** The path of the Prometheus server. Never Debian's, which is built without Kubernetes service discovery. */
export function ensurePrometheus(options: InstallOptions = {}): Promise<string> {
  return ensure('prometheus', installContext(options), async (_, sandbox, context) => {
    const conda = findConda(context.env);
    if (conda) await installFromCondaForge(conda, ['prometheus'], sandbox, context);
    return conda !== undefined;
  });
}

/** The path of promtool, which conda-forge's package lacks. */
export function ensurePromtool(options: InstallOptions = {}): Promise<string> {
  return ensure('promtool', installContext(options), unpackPromtool);
}

async function ensure(tool: Tool, context: InstallContext, fromPackage: PackageInstall): Promise<string> {
  const named = setting(context.env, 'TUTTI_TOOLS_DIR');
  if (named) return executable(resolve(named, tool), 'Put it there, or unset TUTTI_TOOLS_DIR.');
  const entry = await cached(`${tool}-${process.platform}-${process.arch}`, context, async (sandbox) => {
    const bin = join(sandbox.folder, PREFIX, 'bin');
    if (!(await fromPackage(bin, sandbox, context)))
      await installRelease(prometheusRelease(tool, context.env), bin, context);
    // Proves the install: an unpacked program runs on the machine's own libraries.
    await sandbox.run(join(bin, tool), ['--version'], { env: context.env });
  });
  return executable(join(entry, PREFIX, 'bin', tool), `Delete ${entry} to install again.`);
}

export function prometheusRelease(binary: Tool, env: NodeJS.ProcessEnv): Release {
  const mirror =
    setting(env, 'TUTTI_PROMETHEUS_URL') ?? 'https://github.com/prometheus/prometheus/releases/download';
  const base = `${mirror.replace(/\/+$/, '')}/v${PROMETHEUS_VERSION}`;
  const name = `prometheus-${PROMETHEUS_VERSION}.${process.platform}-${process.arch === 'x64' ? 'amd64' : process.arch}`;
  return {
    binary,
    url: `${base}/${name}.tar.gz`,
    checksumUrl: `${base}/sha256sums.txt`,
    member: `${name}/${binary}`,
  };
}

/** Unpacks the distribution's package without installing it, so it needs no root and starts no service. */
async function unpackPromtool(bin: string, sandbox: Sandbox, context: InstallContext): Promise<boolean> {
  if (!findOnPath(['apt-get'], context.env) || setting(context.env, 'TUTTI_NO_APT')) return false;
  const work = join(sandbox.folder, 'unpacked');
  const unpack = (name: string): Promise<void> => unpackDebianPackages([name], () => work, sandbox, context);
  try {
    // Newer releases have a package for it. In older ones it comes with the server.
    await unpack('promtool').catch(() => unpack('prometheus'));
  } catch (error) {
    throw new Error(`${messageOf(error)}\nSet TUTTI_NO_APT=1 to install without apt-get.`, { cause: error });
  }
  await mkdir(bin, { recursive: true });
  await rename(join(work, 'usr', 'bin', 'promtool'), join(bin, 'promtool'));
  await rm(work, { recursive: true });
  return true;
}

function executable(path: string, advice: string): string {
  if (!isExecutable(path)) throw new Error(`${path} is not an executable. ${advice}`);
  return path;
}
