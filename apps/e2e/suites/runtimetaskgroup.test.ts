import { beforeAll, expect, test } from '@jest/globals';
import { Nodes, Pods } from '@tutti/kube';
import { eventually, repositoryPath } from '@tutti/testing';
import { installWithAgent } from '../src/agent/install.ts';
import { SLOW, testPermissionsAlone, useCluster, waitUntilReady } from '../src/index.ts';

const EXAMPLE = repositoryPath('deploy/examples/runtimetaskgroup.yaml');

const cluster = useCluster();

let agentNamespace: string;

beforeAll(async () => {
  // The example needs nothing of a node but a folder for the journal.
  agentNamespace = await installWithAgent(cluster, '/run/tutti-e2e');
});

async function nodesOfTasks(): Promise<string[]> {
  const output = '--output=jsonpath={.items[*].spec.nodeName}';
  return (await cluster.kubectl(['get', 'runtimetasks', '--selector=app=roll-call', output]))
    .split(' ')
    .filter(Boolean);
}

test('the example runs a task on each real node, leaves no agent, and takes its tasks with it', async () => {
  const nodes = await cluster.client.list(Nodes, { labelSelector: 'kubernetes.io/os=linux' });
  await cluster.kubectl(['create', '--filename', EXAMPLE]);
  try {
    await waitUntilReady(cluster, 'runtimetaskgroup', { name: 'roll-call' });
    expect((await nodesOfTasks()).sort()).toEqual(nodes.map(({ metadata }) => metadata.name).sort());
    await eventually(
      async () => expect(await cluster.client.list(Pods, { namespace: agentNamespace })).toEqual([]),
      SLOW,
    );
  } finally {
    await cluster.kubectl(['delete', '--filename', EXAMPLE, '--timeout=120s']);
  }
  await eventually(async () => expect(await nodesOfTasks()).toEqual([]));
});

testPermissionsAlone(cluster, 'runtimetaskgroup');
