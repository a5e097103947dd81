import type { Arguments } from './arguments.ts';
import type { Context } from './context.ts';
import { commandLine, Kubeadm } from './kubeadm.ts';
import { isAt, minorOf } from './versions.ts';

/** The first kubeadm whose upgrades have the phase addon/kube-proxy. */
const FIRST_MINOR_WITH_PHASES = 32;
/** kubeadm too knows a control-plane node by this file. */
const API_SERVER_MANIFEST = '/etc/kubernetes/manifests/kube-apiserver.yaml';

export async function upgradeApply(
  context: Context,
  { kubernetesVersion, dryRun, skipKubePorxy }: Arguments['kubeadmUpgradeApply'],
): Promise<string> {
  const args = ['upgrade', 'apply', kubernetesVersion, '--yes'];
  if (skipKubePorxy) {
    requirePhases('skipKubePorxy', kubernetesVersion);
    args.push('--skip-phases=addon/kube-proxy');
  }
  const kubeadm = await Kubeadm.find(context);
  if (context.dryRun) {
    // In a real run an earlier command would have replaced kubeadm, so it may still be the old one.
    const present = await kubeadm.version();
    if (!isAt(present, kubernetesVersion))
      return `Would run ${commandLine(args)}. The node's kubeadm is ${present}, so it cannot try that out`;
  }
  if (context.dryRun || dryRun) return runDry(kubeadm, args);
  await kubeadm.run(args);
  return `Upgraded this node's control plane to ${kubernetesVersion}`;
}

export async function upgradeNode(
  context: Context,
  { dryRun }: Arguments['kubeadmUpgradeNode'],
): Promise<string> {
  const args = ['upgrade', 'node'];
  const kubeadm = await Kubeadm.find(context);
  if (context.dryRun || dryRun) return runDry(kubeadm, args);
  await kubeadm.run(args);
  return "Upgraded this node's configuration, and its control plane if it has one";
}

export async function upgradeKubeProxy(
  context: Context,
  { kubernetesVersion }: Arguments['kubeadmUpgradeKubeProxy'],
): Promise<string> {
  requirePhases('kubeadmUpgradeKubeProxy', kubernetesVersion);
  // The same phase of `upgrade apply` wants a version, and takes none as an argument.
  const args = ['upgrade', 'node', 'phase', 'addon', 'kube-proxy'];
  const kubeadm = await Kubeadm.find(context);
  if ((await context.root.read(API_SERVER_MANIFEST)) === undefined)
    return 'Nothing to do here: kube-proxy is upgraded from a control-plane node';
  const present = await kubeadm.version();
  if (!isAt(present, kubernetesVersion)) {
    if (!context.dryRun) throw new Error(`The node's kubeadm is ${present}, not ${kubernetesVersion}`);
    return `Would run ${commandLine(args)}. The node's kubeadm is ${present}, so it cannot try that out`;
  }
  if (context.dryRun) return runDry(kubeadm, args);

  // kubeadm exits with 0 when it skips the add-on.
  const [skip] = await kubeadm.run(args, /^\[upgrade\/addon\] Skipping/);
  if (skip === undefined) return "Set kube-proxy to the control plane's version";
  if (skip.includes('disabled')) return 'Nothing to do: the cluster has no kube-proxy add-on';
  throw new Error(`kubeadm left kube-proxy as it was: ${skip}`);
}

async function runDry(kubeadm: Kubeadm, args: readonly string[]): Promise<string> {
  await kubeadm.dryRun(args);
  return `Would run ${commandLine(args)}, which passed with --dry-run`;
}

function requirePhases(what: string, version: string): void {
  if (minorOf(version) < FIRST_MINOR_WITH_PHASES)
    throw new Error(`${what} needs kubeadm v1.${FIRST_MINOR_WITH_PHASES} or later, and ${version} is older`);
}
