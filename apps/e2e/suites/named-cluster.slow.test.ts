// Runs `npm run test:e2e` again, with the built-in cluster as the one that a user names.
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { Namespaces } from '@tutti/kube';
import { RELEASE_NAMESPACE } from '@tutti/testing';
import { builtInTest, useCluster } from '../src/index.ts';
import { startApp } from '../src/programs.ts';

const NEEDS = 'a cluster of its own to name';

const cluster = useCluster();

async function runNamed(args: string[], env: NodeJS.ProcessEnv = {}) {
  const app = startApp(cluster.sandbox, 'e2e', args, { KUBECONFIG: '/nonexistent', ...env });
  return { code: (await app.exited).code, output: app.output };
}

builtInTest('a suite passes on a named cluster, says what does not apply, and cleans up', NEEDS, async () => {
  const { managerImage } = cluster.target;
  const run = await runNamed([
    `--kubeconfig=${cluster.kubeconfig}`,
    `--image=${managerImage}`,
    'suites/runtimetaskgroup',
  ]);
  expect(run).toMatchObject({ code: 0, output: expect.stringMatching(/Tests: +1 skipped, 2 passed/) });
  expect(run.output).toContain('(does not apply to a named cluster: it needs the audit log)');
  expect(run.output).not.toContain('Starting etcd');
  expect(await cluster.client.find(Namespaces, { name: RELEASE_NAMESPACE })).toBeUndefined();
});

builtInTest(
  'a release that is there already is left alone, and the failure saves evidence',
  NEEDS,
  async () => {
    await cluster.installChart({ controllers: ['podgroup'] });
    const pods = (await cluster.managerPods()).map(({ metadata }) => metadata.name);

    const env = { TUTTI_E2E_KUBECONFIG: cluster.kubeconfig, TUTTI_E2E_IMAGE: cluster.target.managerImage };
    const run = await runNamed(['suites/runtimetaskgroup', '-t', 'the example'], env);
    expect(run).toMatchObject({
      code: 1,
      output: expect.stringContaining(`The namespace ${RELEASE_NAMESPACE} exists`),
    });
    expect((await cluster.managerPods()).map(({ metadata }) => metadata.name)).toEqual(pods);

    const folder = /^Logs, events and objects are in (.*)$/m.exec(run.output)![1]!;
    const saved = (file: string) => readFileSync(join(folder, readdirSync(folder)[0]!, file), 'utf8');
    expect(saved('objects.yaml')).toContain(`name: ${pods[0]}`);
    expect(saved('events.txt')).toContain('Scheduled');
    expect(saved(`pods/${RELEASE_NAMESPACE}_${pods[0]}.log`)).toContain('"level":"info"');
    rmSync(folder, { recursive: true });
  },
);
