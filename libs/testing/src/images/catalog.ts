import { chmodSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { bundlePath } from '../harness/manager.ts';
import { repositoryPath } from '../paths.ts';
import type { InstallContext } from '../tools/cache.ts';
import { OLD_DASK_PACKAGES, OLD_DASK_VERSION, POD_DASK_PACKAGES } from '../tools/dask.ts';
import type { NodeTools } from '../tools/node-tools.ts';
import { type Image, packLayer } from './archive.ts';
import { readFinalStage } from './dockerfile.ts';
import { dolphinSchedulerImages } from './dolphinscheduler.ts';
import { condaLayer, layerOfFiles } from './layers.ts';

/** The manager, as deploy/Dockerfile ships it. */
export const MANAGER_IMAGE = 'localhost/tutti:e2e';
/** Real Dask and Python, with a shell. It is made here, under the name that deploy/examples use. */
export const DASK_IMAGE = 'ghcr.io/dask/dask:2025.9.1';
/** A real Dask from before the HTTP API. It is made here, under the name that Domino's API defaults to. */
export const OLD_DASK_IMAGE = `docker.io/daskdev/dask:${OLD_DASK_VERSION}`;
/** The same image, under a tag that says nothing of its version. */
export const UNVERSIONED_OLD_DASK_IMAGE = 'localhost/team-dask:stable';
/** Does nothing until it is stopped. It is made here, under the name that deploy/examples use. */
export const PAUSE_IMAGE = 'registry.k8s.io/pause:3.10';
export { DSWORKER_IMAGE } from './dolphinscheduler.ts';

/** Where the Dockerfile's base keeps Node. */
const NODE_PREFIX = '/nodejs';
const NODE_BASE = /^gcr\.io\/distroless\/nodejs(\d+)-/;
const PATH = 'PATH=/usr/local/bin:/usr/bin:/bin';
const SHELL_COMMANDS = [
  'sh',
  'cat',
  'ls',
  'sleep',
  'touch',
  'uname',
  'httpd',
  'hostname',
  'mkdir',
  'mv',
  'wget',
  'tr',
  'grep',
];
/** The module of each command. */
const OLD_DASK_COMMANDS = {
  'dask-scheduler': 'distributed.cli.dask_scheduler',
  'dask-worker': 'distributed.cli.dask_worker',
};
const DASK_COMMANDS = { ...OLD_DASK_COMMANDS, dask: 'dask' };

export interface ImageOptions {
  /** Adds `OLD_DASK_IMAGE`, which makes the boot a few seconds longer. */
  withOldDask?: boolean;
}

/** Builds every image of the real node, with scratch files in `folder`. Large layers come from the cache. */
export async function buildImages(
  tools: NodeTools,
  folder: string,
  context: InstallContext,
  { withOldDask }: ImageOptions = {},
): Promise<Image[]> {
  const libc = libcLayer(tools, join(folder, 'libc.tar'));
  const shell = shellLayer(tools, join(folder, 'shell'));
  const init = layerOfFiles(join(folder, 'init'), { '/init': { copyOf: join(tools.bin, 'catatonit') } });
  const daskImage = async (
    names: string[],
    packages: string[],
    commands: Record<string, string>,
  ): Promise<Image> => ({
    names,
    layers: [
      ...[libc, init, shell],
      await condaLayer({ packages, prefix: '/usr/local' }, context),
      commandLayer(join(folder, packages.join('-')), commands),
    ],
    // Dask's own images also start with an init process.
    config: { Env: [PATH], Entrypoint: ['/init', '-g', '--'] },
  });
  const oldNames = [OLD_DASK_IMAGE, UNVERSIONED_OLD_DASK_IMAGE];
  const manager = await managerImage(libc, join(folder, 'manager'), context);
  const bash = await condaLayer({ packages: ['bash=5'], prefix: '/usr/local' }, context);
  return [
    manager,
    await daskImage([DASK_IMAGE], POD_DASK_PACKAGES, DASK_COMMANDS),
    ...(withOldDask ? [await daskImage(oldNames, OLD_DASK_PACKAGES, OLD_DASK_COMMANDS)] : []),
    { names: [PAUSE_IMAGE], layers: [init], config: { User: '65535:65535', Entrypoint: ['/init', '-P'] } },
    // On top of the manager's layers they have Node, and nothing is unpacked twice.
    ...dolphinSchedulerImages(folder, {
      layers: [...manager.layers, bash, init, shell],
      config: { Env: [`${PATH}:${NODE_PREFIX}/bin`] },
    }),
  ];
}

/** The Dockerfile's last stage, on a base of the same Node and as bare: it has no shell. */
export async function managerImage(libc: string, folder: string, context: InstallContext): Promise<Image> {
  const { base, files, config } = readFinalStage(readFileSync(repositoryPath('deploy/Dockerfile'), 'utf8'));
  const { layers } = await distrolessStandIn(base, libc, `${folder}-base`, context);
  const pathOf = (source: string): string =>
    source === 'dist/tutti.mjs' ? bundlePath() : repositoryPath(source);
  const copies = files.flatMap(({ source, target }) =>
    (source.endsWith('/') ? readdirSync(repositoryPath(source)) : ['']).map(
      (name) => [target + name, { copyOf: pathOf(source + name) }] as const,
    ),
  );
  const own = layerOfFiles(folder, Object.fromEntries(copies));
  return { names: [MANAGER_IMAGE], layers: [...layers, own], config };
}

/** Stands in for the base of the Dockerfile's last stage, under its name. */
export async function distrolessStandIn(
  name: string,
  libc: string,
  folder: string,
  context: InstallContext,
): Promise<Image> {
  const major = NODE_BASE.exec(name)?.[1];
  if (!major) throw new Error(`The tests have no stand-in for the Dockerfile's base, ${name}`);
  const node = await condaLayer({ packages: [`nodejs=${major}`], prefix: NODE_PREFIX }, context);
  // containerd takes the group from the base's account, and not from USER.
  const accounts = layerOfFiles(folder, { '/etc/passwd': 'nonroot:x:65532:65532::/:\n' });
  // As in the real one, Node is not on the PATH.
  const config = { User: '65532', Env: [PATH], Entrypoint: [`${NODE_PREFIX}/bin/node`] };
  return { names: [name], layers: [libc, accounts, node], config };
}

/** Stands in for the base of the Dockerfile's first stage, under its name. Like that one, it has no git or compiler. */
export async function nodeSlimStandIn(
  tools: NodeTools,
  libc: string,
  folder: string,
  context: InstallContext,
): Promise<Image> {
  const node = await condaLayer({ packages: ['nodejs=24'], prefix: '/usr/local', withNpm: true }, context);
  const env = layerOfFiles(`${folder}-env`, { '/usr/bin/env': { copyOf: join(tools.bin, 'busybox') } });
  const layers = [libc, shellLayer(tools, folder), env, node];
  return { names: ['docker.io/library/node:24-slim'], layers, config: { Env: [PATH, 'HOME=/root'] } };
}

/** Replaces conda's scripts, which name the folder that they were installed in. */
function commandLayer(folder: string, modules: Record<string, string>): string {
  const scripts = Object.entries(modules).map(([name, module]): [string, string] => [
    `/usr/local/bin/${name}`,
    `#!/bin/sh\nexec python -m ${module} "$@"\n`,
  ]);
  return layerOfFiles(folder, Object.fromEntries(scripts));
}

export function libcLayer(tools: NodeTools, file: string): string {
  return packLayer(tools.libc, file, (path) => !/\/(gconv|share)$/.test(path));
}

export function shellLayer(tools: NodeTools, root: string): string {
  mkdirSync(join(root, 'tmp'), { recursive: true });
  chmodSync(join(root, 'tmp'), 0o1777);
  mkdirSync(join(root, 'bin'));
  for (const name of SHELL_COMMANDS) symlinkSync('busybox', join(root, 'bin', name));
  return layerOfFiles(root, {
    '/bin/busybox': { copyOf: join(tools.bin, 'busybox') },
    '/etc/passwd': 'root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n',
  });
}
