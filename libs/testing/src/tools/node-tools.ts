import { existsSync, mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { join, relative } from 'node:path';
import type { Sandbox } from '../process/sandbox.ts';
import { kubernetesVersion } from './binaries.ts';
import { cached, type InstallContext } from './cache.ts';
import { installFromCondaForge, PREFIX, requireConda } from './conda.ts';
import { unpackDebianPackages } from './debian.ts';

/** What a real node needs besides the control plane. */
export interface NodeTools {
  /** Holds the programs in `PROGRAMS`, and the CNI plug-ins. */
  bin: string;
  /** Lets those programs find their libraries. */
  env: Record<string, string>;
  /** A root folder with the C library and nothing else, for images. */
  libc: string;
}

const PACKAGES = [
  'containerd',
  'runc',
  'containernetworking-plugins',
  'iproute2',
  'iptables',
  'catatonit',
  'busybox-static',
];

const PROGRAMS = [
  ...['kubelet', 'kube-proxy', 'coredns', 'containerd', 'containerd-shim-runc-v2', 'ctr', 'runc'],
  ...['ip', 'iptables', 'iptables-save', 'iptables-restore', 'catatonit', 'busybox'],
  ...['ptp', 'host-local', 'loopback'],
];

const PROGRAM_FOLDERS = [
  `${PREFIX}/bin`,
  ...['usr/bin', 'usr/sbin', 'bin', 'sbin', 'usr/lib/cni'].map((folder) => `root/${folder}`),
];

export async function ensureNodeTools(context: InstallContext): Promise<NodeTools> {
  const version = kubernetesVersion(context.env);
  const entry = await cached(`node-${version}-${process.arch}`, context, async (sandbox) => {
    const conda = requireConda('The kubelet and CoreDNS', context.env);
    await installFromCondaForge(conda, [`kubernetes-node=${version}`, 'coredns'], sandbox, context);
    // The host's programs could not run on another build of its C library, so that is kept apart.
    const targetOf = (name: string): string => join(sandbox.folder, name === 'libc6' ? 'libc' : 'root');
    await unpackDebianPackages(PACKAGES, targetOf, sandbox, context);
    linkPrograms(sandbox);
  });
  const libraries = libraryFolders(entry);
  return {
    bin: join(entry, 'bin'),
    env: {
      LD_LIBRARY_PATH: libraries.join(':'),
      XTABLES_LIBDIR: libraries.map((folder) => join(folder, 'xtables')).join(':'),
    },
    libc: join(entry, 'libc'),
  };
}

/** Where the Debian packages that were unpacked into an entry's `root` keep their libraries. */
export function libraryFolders(entry: string): string[] {
  return ['root/usr/lib', 'root/lib']
    .map((folder) => join(entry, folder))
    .filter((folder) => existsSync(folder))
    .flatMap((folder) =>
      readdirSync(folder)
        .filter((name) => name.endsWith('-linux-gnu'))
        .map((name) => join(folder, name)),
    );
}

function linkPrograms({ folder }: Sandbox): void {
  const bin = join(folder, 'bin');
  mkdirSync(bin);
  for (const name of PROGRAMS) {
    // One program serves all of iptables' commands, by the name that it is called with.
    const file = name.startsWith('iptables') ? 'xtables-nft-multi' : name;
    const path = PROGRAM_FOLDERS.map((each) => join(folder, each, file)).find((each) => existsSync(each));
    if (!path) throw new Error(`None of the node's packages holds ${file}`);
    symlinkSync(relative(bin, path), join(bin, name));
  }
}
