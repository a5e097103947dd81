import { KubeClient, loadClusterAccess } from '@tutti/kube';
import { type ControllerDescriptor, readClusterStatus } from '@tutti/runtime';
import type { ContextFlags, Flags } from './flags.ts';
import { selectionOf } from './manager-options.ts';
import { oneLine, type OutputFlags, printResult } from './output.ts';
import { formatStatus } from './status-text.ts';
import { VERSION } from './version.ts';

export async function runStatus(
  known: readonly ControllerDescriptor[],
  flags: Flags & ContextFlags & OutputFlags,
): Promise<void> {
  const options = { ...selectionOf(known, flags), leaderElectionNamespace: flags.leaderElectionNamespace };
  const client = KubeClient.connect(loadClusterAccess(flags.kubeconfig, process.env, flags.context), {
    userAgent: `tutti/${VERSION}`,
  });
  const status = await readClusterStatus(client, options).finally(() => client.close());
  printResult(status, flags, formatStatus);
  for (const error of status.errors) process.stderr.write(`error: ${oneLine(error)}\n`);
  if (status.errors.length > 0) process.exitCode = 1;
}
