// A cluster into which a test installs the chart, with the agent or without.
import { afterAll, beforeAll, expect } from '@jest/globals';
import { AgentTasks } from '@tutti/agent';
import { chartArguments, eventually, findCondition, MANAGER_USER, startTestCluster } from '@tutti/testing';
import { helmIn } from './helm.ts';

export const ON = { 'agent.enabled': true };

export let cluster;

export function useCluster() {
  beforeAll(async () => {
    cluster = await startTestCluster({ chart: false, controllers: ['runtimetaskgroup'], nodes: ['a', 'b'] });
  });
  afterAll(() => cluster.stop());
}

export const helmOf = (binary?) => helmIn(cluster.plane.sandbox, binary, cluster.kubeconfig);
export const install = (values = {}, helm = helmOf()) =>
  helm.run(chartArguments(['runtimetaskgroup'], { replicas: 0, ...values }));
export const uninstall = (helm = helmOf()) => helm.run(['uninstall', 'tutti', '--namespace=tutti-system']);

export const createTask = (name, nodeName) =>
  eventually(() =>
    cluster.client.create(AgentTasks, { metadata: { name }, spec: { nodeName, commands: [{ pass: {} }] } }),
  );
export const reaches = (name, reason) =>
  eventually(async () => {
    const task = await cluster.client.get(AgentTasks, { name });
    expect(findCondition(task, 'Ready')?.reason).toBe(reason);
    return task;
  });

/** With the flags that the chart gives it, once it has the rights that go with them. */
export async function startManager() {
  const output = '--output=jsonpath={.spec.template.spec.containers[0].args}';
  const args = JSON.parse(await cluster.kubectl(['get', 'deployment/tutti', '-n=tutti-system', output]));
  await eventually(() => cluster.kubectl(['auth', 'can-i', 'list', 'nodes', `--as=${MANAGER_USER}`]));
  return cluster.startManager({ args: args.filter((arg) => !arg.startsWith('--leader-elect')) });
}
