import { dirname, join } from 'node:path';
import { ensureBinaries, kubernetesVersion } from './binaries.ts';
import { cached, installContext, type InstallOptions, setting } from './cache.ts';
import { isExecutable } from './conda.ts';
import { installRelease, releases } from './downloads.ts';

/** The path of a real kubeadm. Run it only with `--help`, or with `--rootfs` and a folder of your own. */
export async function ensureKubeadm(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const { env } = context;
  // conda-forge's control plane brings it along.
  const beside = join(dirname((await ensureBinaries(context)).kubectl), 'kubeadm');
  if (isExecutable(beside)) return beside;
  if (setting(env, 'TUTTI_TOOLS_DIR'))
    throw new Error(`${beside} is not an executable. Put kubeadm there, or unset TUTTI_TOOLS_DIR.`);

  const version = kubernetesVersion(env);
  const entry = await cached(`kubeadm-${version}-${process.arch}`, context, async ({ folder }) => {
    const kubectl = releases(version, env).find(({ binary }) => binary === 'kubectl');
    const url = new URL('kubeadm', kubectl?.url).href;
    await installRelease({ binary: 'kubeadm', url, checksumUrl: `${url}.sha256` }, folder, context);
  });
  return join(entry, 'kubeadm');
}
