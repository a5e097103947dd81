import { beforeAll, expect, test } from '@jest/globals';
import { Nodes } from '@tutti/kube';
import { eventually, repositoryPath, SimulatedTaskRunner } from '@tutti/testing';
import { testPermissionsAlone, useCluster, waitUntilReady } from '../src/index.ts';

const EXAMPLE = repositoryPath('deploy/examples/runtimetaskgroup.yaml');

const cluster = useCluster();

beforeAll(() => cluster.installChart({ controllers: ['runtimetaskgroup'] }));

async function nodesOfTasks(): Promise<string[]> {
  const output = '--output=jsonpath={.items[*].spec.nodeName}';
  return (await cluster.kubectl(['get', 'runtimetasks', '--selector=app=roll-call', output]))
    .split(' ')
    .filter(Boolean);
}

test('the example makes a task for each real node, succeeds, and takes its tasks with it', async () => {
  const nodes = await cluster.client.list(Nodes, { labelSelector: 'kubernetes.io/os=linux' });
  await cluster.kubectl(['create', '--filename', EXAMPLE]);
  // Tutti does not execute tasks.
  const runner = new SimulatedTaskRunner(cluster.client);
  try {
    await waitUntilReady(cluster, 'runtimetaskgroup', { name: 'roll-call' });
    expect((await nodesOfTasks()).sort()).toEqual(nodes.map(({ metadata }) => metadata.name).sort());
  } finally {
    await cluster.kubectl(['delete', '--filename', EXAMPLE, '--timeout=120s']).finally(() => runner.stop());
  }
  await eventually(async () => expect(await nodesOfTasks()).toEqual([]));
});

testPermissionsAlone(cluster, 'runtimetaskgroup');
