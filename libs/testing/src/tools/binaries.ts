import { join, resolve } from 'node:path';
import { cached, installContext, type InstallOptions, setting } from './cache.ts';
import { findConda, installFromCondaForge, isExecutable, PREFIX } from './conda.ts';
import { installRelease, releases } from './downloads.ts';

export const KUBERNETES_VERSION = '1.34.3';

export const BINARY_NAMES = [
  'etcd',
  'kube-apiserver',
  'kube-controller-manager',
  'kube-scheduler',
  'kubectl',
  'helm',
] as const;

/** The absolute path of each binary. */
export type Binaries = Record<(typeof BINARY_NAMES)[number], string>;

/** Finds the control plane's binaries, kubectl and Helm, installing them into the cache on first use. */
export async function ensureBinaries(options: InstallOptions = {}): Promise<Binaries> {
  const context = installContext(options);
  const { env } = context;
  const named = setting(env, 'TUTTI_TOOLS_DIR');
  if (named) return binariesIn(resolve(named), 'Add what is missing, or unset TUTTI_TOOLS_DIR.');

  const version = kubernetesVersion(env);
  const entry = await cached(
    `kubernetes-${version}-${process.platform}-${process.arch}`,
    context,
    async (sandbox) => {
      const bin = join(sandbox.folder, PREFIX, 'bin');
      const conda = findConda(env);
      if (conda) {
        const packages = [
          `kubernetes-server=${version}`,
          `kubernetes-client=${version}`,
          'kubernetes-helm',
          'etcd',
        ];
        await installFromCondaForge(conda, packages, sandbox, context);
      } else {
        for (const release of releases(version, env)) await installRelease(release, bin, context);
      }
      binariesIn(bin, 'Set TUTTI_TOOLS_DIR to a folder that holds all the binaries.');
    },
  );
  return binariesIn(join(entry, PREFIX, 'bin'), `Delete ${entry} to install again.`);
}

/** Whether the test clusters have at least Kubernetes 1.`minor`. */
export function kubernetesAtLeast(minor: number): boolean {
  return Number(kubernetesVersion(process.env).split('.')[1]) >= minor;
}

export function kubernetesVersion(env: NodeJS.ProcessEnv): string {
  const version = (setting(env, 'TUTTI_KUBERNETES_VERSION') ?? KUBERNETES_VERSION).replace(/^v/, '');
  if (!/^\d+\.\d+\.\d+$/.test(version)) {
    throw new Error(
      `TUTTI_KUBERNETES_VERSION is "${version}"; expected a version like ${KUBERNETES_VERSION}`,
    );
  }
  return version;
}

function binariesIn(folder: string, advice: string): Binaries {
  const missing = BINARY_NAMES.filter((name) => !isExecutable(join(folder, name)));
  if (missing.length > 0) throw new Error(`${folder} has no executable ${missing.join(', ')}. ${advice}`);
  return Object.fromEntries(BINARY_NAMES.map((name) => [name, join(folder, name)])) as Binaries;
}
