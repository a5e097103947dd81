import { beforeAll, describe, expect, test } from '@jest/globals';
import { AGENT_TEMPLATE } from '@tutti/agent';
import { Namespaces, Pods, PodTemplates } from '@tutti/kube';
import { AGENT_NAMESPACE, AGENT_USER, eventually } from '@tutti/testing';
import { grantedTo } from '../fixtures.ts';
import {
  cluster,
  createTask,
  helmOf,
  install,
  ON,
  reaches,
  startManager,
  uninstall,
  useCluster,
} from './agent.ts';
import { HELMS } from './helm.ts';

useCluster();
beforeAll(() => install(ON));

describe.each(HELMS)('Helm $major', ({ major, binary }) => {
  let helm;
  beforeAll(async () => {
    helm = helmOf(binary);
    await uninstall();
    await install(ON, helm);
  });
  const template = () =>
    cluster.client.find(PodTemplates, { namespace: AGENT_NAMESPACE, name: AGENT_TEMPLATE });

  test('an upgrade changes the pod template in place', async () => {
    const { uid, creationTimestamp } = (await template()).metadata;
    await install({ ...ON, 'image.tag': '2' }, helm);
    expect(await template()).toMatchObject({
      metadata: { uid, creationTimestamp },
      template: { spec: { containers: [{ image: 'localhost/tutti:2' }] } },
    });
  });

  test('a running command outlasts switching off, a rollback and an uninstall, and is then reported', async () => {
    const name = `long-${major}`;
    const executions = () => cluster.agents.journal.filter(({ task }) => task === name);
    const release = cluster.agents.hold(({ task }) => task === name);
    let manager = await startManager();
    await createTask(name, 'a');
    await eventually(() => expect(executions()).toHaveLength(1));
    await manager.stop();

    await install({}, helm);
    expect(await template()).toBeUndefined();
    await helm.run(['rollback', 'tutti', '--namespace=tutti-system']);
    expect(await template()).toBeDefined();
    await uninstall(helm);
    await eventually(async () => expect(await grantedTo(cluster, AGENT_USER, 'default')).toEqual(new Set()));
    expect((await cluster.client.get(Namespaces, { name: AGENT_NAMESPACE })).status.phase).toBe('Active');
    release();

    await install(ON, helm);
    manager = await startManager();
    await reaches(name, 'Succeeded');
    expect(executions()).toMatchObject([{ result: 'Succeeded' }]);
    await eventually(async () => expect(await cluster.client.list(Pods)).toEqual([]));
    await manager.stop();
  });

  test("somebody else's namespace is used only once it is marked privileged, and is left as it is", async () => {
    const name = await cluster.createNamespace();
    const values = { ...ON, 'agent.namespace': name };
    const missing = { ...ON, 'agent.namespace': 'missing', 'agent.createNamespace': false };
    await expect(install(missing, helm)).rejects.toThrow('missing does not exist');
    const { message } = await install(values, helm).catch((error) => error);
    expect(message).toContain(`${name} exists already`);
    await cluster.kubectl(/^ {2}kubectl (.*)$/m.exec(message)[1].split(' '));
    const before = await cluster.client.get(Namespaces, { name });
    await install(values, helm);
    expect(await cluster.client.list(PodTemplates)).toMatchObject([{ metadata: { namespace: name } }]);
    expect(await cluster.client.get(Namespaces, { name })).toEqual(before);
  });
});

test('the documented command removes what is left, and an upgrade does not bring it back', async () => {
  await install();
  await helmOf().followDocs('install.md', 'Removing the agent');
  await install();
  expect(await cluster.client.find(Namespaces, { name: AGENT_NAMESPACE })).toBeUndefined();
});
