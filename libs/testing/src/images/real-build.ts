import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { repositoryPath } from '../paths.ts';
import type { Sandbox } from '../process/sandbox.ts';
import { type InstallContext, installContext, type InstallOptions, setting } from '../tools/cache.ts';
import { ensureNodeTools } from '../tools/node-tools.ts';
import type { RunConfig } from './archive.ts';
import { Buildah, type Volumes } from './buildah.ts';
import { distrolessStandIn, libcLayer, nodeSlimStandIn } from './catalog.ts';
import { readFinalStage } from './dockerfile.ts';

const NAME = 'localhost/tutti:built';
const NPM_SETTINGS = ['registry', 'proxy', 'https-proxy', 'noproxy', 'strict-ssl'];

export interface BuiltImage {
  buildah: Buildah;
  config: RunConfig;
  /** A container of the image, for `buildah.runIn` and `buildah.spawnIn`. */
  container: string;
}

/** Builds deploy/Dockerfile from the checkout, on stand-ins for its two base images. It needs root. */
export async function buildDockerfile(sandbox: Sandbox, options: InstallOptions = {}): Promise<BuiltImage> {
  const context = installContext(options);
  const at = (name: string): string => join(sandbox.folder, name);
  const dockerfile = repositoryPath('deploy/Dockerfile');
  const buildah = await Buildah.start(sandbox, context);
  const tools = await ensureNodeTools(context);
  const libc = libcLayer(tools, at('libc.tar'));
  const { base } = readFinalStage(readFileSync(dockerfile, 'utf8'));
  await buildah.load(await nodeSlimStandIn(tools, libc, at('slim'), context));
  await buildah.load(await distrolessStandIn(base, libc, at('distroless'), context));
  await buildah.build(dockerfile, repositoryPath(), NAME, await npmVolumes(sandbox, context));
  return { buildah, config: await buildah.configOf(NAME), container: await buildah.createContainer(NAME) };
}

/** Gives the build's npm this machine's registry, CA and cache. As volumes, they reach no layer. */
async function npmVolumes(sandbox: Sandbox, { env }: InstallContext): Promise<Volumes> {
  const output = await sandbox.run('npm', ['config', 'list', '--json'], { env });
  const npm = JSON.parse(output) as Record<string, unknown> & {
    cafile: string | null;
    cache: string;
    userconfig: string;
  };
  const cafile = npm.cafile ?? setting(env, 'NODE_EXTRA_CA_CERTS');
  const settings = {
    ...Object.fromEntries(NPM_SETTINGS.map((name) => [name, npm[name]])),
    cafile,
    cache: npm.cache,
    'prefer-offline': true,
  };
  const lines = Object.entries<unknown>(settings)
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([name, value]) => `${name}=${String(value)}\n`);
  const npmrc = join(sandbox.folder, 'npmrc');
  writeFileSync(npmrc, lines.join(''));
  mkdirSync(npm.cache, { recursive: true });
  return [
    `${npmrc}:/usr/local/etc/npmrc:ro`,
    `${npm.cache}:${npm.cache}`,
    ...(cafile ? [`${cafile}:${cafile}:ro`] : []),
    // A registry that needs a login has it there.
    ...(existsSync(npm.userconfig) ? [`${npm.userconfig}:/root/.npmrc:ro`] : []),
  ];
}
