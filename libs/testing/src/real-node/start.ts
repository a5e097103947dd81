import { buildImages, type ImageOptions } from '../images/catalog.ts';
import { Sandbox } from '../process/sandbox.ts';
import { ensureBinaries } from '../tools/binaries.ts';
import { installContext, type InstallOptions } from '../tools/cache.ts';
import { ensureNodeTools } from '../tools/node-tools.ts';
import { checkHost } from './host.ts';
import { RealNodeCluster } from './real-node-cluster.ts';

export interface RealNodeOptions extends InstallOptions, ImageOptions {
  /** Runs after a boot has failed, while the logs still exist. */
  onFailure?: (cluster: RealNodeCluster) => void;
}

/** Installs what is missing, builds the images and boots the cluster. `signal` abandons all that. */
export async function startRealNodeCluster(options: RealNodeOptions = {}): Promise<RealNodeCluster> {
  const cgroups = checkHost();
  const context = installContext(options);
  const { progress, signal } = context;
  const binaries = await ensureBinaries(context);
  const tools = await ensureNodeTools(context);

  const sandbox = new Sandbox('tutti-node-');
  let cluster: RealNodeCluster | undefined;
  const abandon = (): void => void cluster?.stop();
  signal?.addEventListener('abort', abandon);
  try {
    const images = await buildImages(tools, sandbox.folder, context, options);
    signal?.throwIfAborted();
    cluster = new RealNodeCluster(sandbox, binaries, tools, cgroups);
    await cluster.boot(images, progress);
    signal?.throwIfAborted();
    return cluster;
  } catch (error) {
    if (cluster && !signal?.aborted) options.onFailure?.(cluster);
    await cluster?.stop();
    await sandbox.close();
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener('abort', abandon);
  }
}
