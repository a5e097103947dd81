import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { abortable, KubeClient, loadClusterAccess, messageOf } from '@tutti/kube';
import {
  checkHost,
  DASK_IMAGE,
  ensureBinaries,
  ensureDaskKubernetes,
  ensureHelm3,
  ensureNumpy,
  ensurePrometheus,
  ensurePrometheusClient,
  ensurePromtool,
  MANAGER_IMAGE,
  type RealNodeCluster,
  repositoryPath,
  Sandbox,
  startRealNodeCluster,
} from '@tutti/testing';
import type { NamedCluster, Options } from './options.ts';
import { type Target, TARGET_VARIABLE } from './target.ts';

/** Returns whether the suites passed. */
export async function run(
  { named, jestArguments }: Options,
  evidenceFolder: string,
  signal: AbortSignal,
): Promise<boolean> {
  if (named) await checkNamed(named, signal);
  else checkBuiltIn();
  // Installed now, so that no download counts against a test's timeout or is tried without a network.
  const binaries = await ensureBinaries({ signal });
  for (const ensure of [ensureHelm3, ensurePrometheus, ensurePromtool]) await ensure({ signal });
  const jest = [
    ...['--experimental-vm-modules', '--disable-warning=ExperimentalWarning'],
    repositoryPath('node_modules/jest/bin/jest.js'),
    ...[`--config=${repositoryPath('apps/e2e/jest.config.js')}`, '--runInBand', ...jestArguments],
  ];
  if (named) return runJest([process.execPath, jest], { ...named, binaries, evidenceFolder }, signal);

  const saveLogs = ({ logFolder }: RealNodeCluster): void =>
    cpSync(logFolder, join(evidenceFolder, 'cluster'), { recursive: true });
  await ensureDaskKubernetes({ signal });
  await ensurePrometheusClient({ signal });
  await ensureNumpy({ signal });
  const cluster = await startRealNodeCluster({ signal, withOldDask: true, onFailure: saveLogs });
  try {
    const { kubeconfig, state, logFolder, podLogFolder, hostRoot } = cluster;
    const builtIn = { access: cluster.access(), auditLog: state.auditLog, logFolder, podLogFolder, hostRoot };
    const target = {
      kubeconfig,
      binaries,
      managerImage: MANAGER_IMAGE,
      daskImage: DASK_IMAGE,
      evidenceFolder,
      builtIn,
    };
    return await runJest(
      cluster.inNetwork(process.execPath, jest),
      target,
      AbortSignal.any([signal, cluster.ended]),
    );
  } catch (error) {
    if (!signal.aborted) saveLogs(cluster);
    throw error;
  } finally {
    await cluster.stop();
  }
}

function checkBuiltIn(): void {
  try {
    checkHost();
  } catch (error) {
    throw new Error(
      `${messageOf(error)}\nOr name a throw-away cluster with --kubeconfig and --image; see --help.`,
      { cause: error },
    );
  }
}

async function checkNamed({ kubeconfig }: NamedCluster, signal: AbortSignal): Promise<void> {
  const client = KubeClient.connect(loadClusterAccess(kubeconfig)).scoped({ signal });
  try {
    const { gitVersion } = await client.request<{ gitVersion: string }>({ method: 'GET', path: '/version' });
    console.error(`Testing on ${client.server} (${gitVersion}), from ${kubeconfig}`);
  } finally {
    client.close();
  }
}

async function runJest(
  [command, args]: [string, string[]],
  target: Target,
  signal: AbortSignal,
): Promise<boolean> {
  const sandbox = new Sandbox();
  const inherited = Object.entries(process.env).filter(([name]) => !/^(KUBECONFIG$|TUTTI_E2E_)/.test(name));
  const env = {
    ...(process.stderr.isTTY ? { FORCE_COLOR: '1' } : {}),
    ...Object.fromEntries(inherited),
    [TARGET_VARIABLE]: JSON.stringify(target),
  };
  try {
    const jest = sandbox.spawn(command, args, { env, cwd: repositoryPath() });
    jest.process.stdout?.pipe(process.stdout);
    jest.process.stderr?.pipe(process.stderr);
    return (await abortable(jest.exited, signal)).code === 0;
  } finally {
    await sandbox.close();
  }
}
