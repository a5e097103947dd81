import { copyFileSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { COMMAND_NAMES } from '@tutti/agent';
import {
  ensureBinaries,
  repositoryPath,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { prepareClone } from './chart/helm.ts';

/** The pages under docs/controllers whose first section is a task to paste into a shell. */
const PAGES = [
  'dask.md',
  'dask-official.md',
  'dask-domino.md',
  'dask-charm.md',
  'dask-jobs.md',
  'podgroup.md',
  'gangs.md',
  'dsworker.md',
  'runtimetaskgroup.md',
  'node-operations.md',
];

const { kubectl } = await ensureBinaries();
let cluster: TestCluster;
beforeAll(async () => {
  cluster = await startTestCluster({
    nodes: [
      { name: 'control-plane', labels: { 'node-role.kubernetes.io/control-plane': '' } },
      'worker-1',
      'worker-2',
    ],
    agent: { allowedCommands: COMMAND_NAMES },
    workloads: [new SimulatedDask(), new SimulatedWorkers()],
  });
  prepareClone(cluster.plane.sandbox, {});
  await cluster.startManager();
});
afterAll(() => cluster.stop());

function firstTaskOf(page: string): string {
  const [, section = ''] = readFileSync(repositoryPath('docs/controllers', page), 'utf8').split(/^## /m);
  return [...section.matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) => block).join('');
}

/** Runs the script as a reader would, in a new namespace, since some pages use the same names. */
async function paste(script: string): Promise<void> {
  const { sandbox } = cluster.plane;
  const namespace = await cluster.createNamespace();
  const kubeconfig = join(sandbox.folder, `${namespace}.kubeconfig`);
  copyFileSync(cluster.kubeconfig, kubeconfig);
  const env = { HOME: sandbox.folder, KUBECONFIG: kubeconfig, PATH: `${dirname(kubectl)}:/usr/bin:/bin` };
  await sandbox.run(kubectl, ['config', 'set-context', '--current', `--namespace=${namespace}`], { env });
  await sandbox.run('bash', ['-e', '-o', 'pipefail', '-c', script], { env });
}

test.each(PAGES)('the first task of %s works', async (page) => {
  const script = firstTaskOf(page);
  // Without a wait, the commands would succeed even if the manager did nothing.
  expect(script).toMatch(/^kubectl wait (?:.|\\\n)*--timeout=/m);
  await paste(script);
});
