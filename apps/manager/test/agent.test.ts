import { readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { AgentTasks } from '@tutti/agent';
import { bundlePath, eventually, Sandbox, startTestCluster, type TestCluster } from '@tutti/testing';

const sandbox = new Sandbox();
const inSandbox = (name: string) => join(sandbox.folder, name);
let cluster: TestCluster;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['runtimetaskgroup'] });
});
afterAll(async () => {
  await sandbox.close();
  await cluster.stop();
});

function startAgent(changes: Record<string, string | undefined> = {}) {
  const flags = {
    node: 'node-a',
    task: 'work',
    'host-root': inSandbox('root'),
    journal: inSandbox('journal'),
    mirror: 'http://mirror.invalid',
    kubeconfig: cluster.kubeconfig,
    ...changes,
  };
  const args = Object.entries(flags).flatMap(([name, value]) =>
    value === undefined ? [] : `--${name}=${value}`,
  );
  return sandbox.spawn(process.execPath, [bundlePath(), 'agent', ...args], { env: { HOME: sandbox.folder } });
}

test.each<[Record<string, string | undefined>, number, string]>([
  [{ 'host-root': undefined }, 2, "required option '--host-root <path>' not specified"],
  [{ 'host-root': '' }, 2, 'Use an absolute path'],
  [{ task: 'a,spec.nodeName=b' }, 2, 'Use lower-case letters'],
  [{ 'allowed-commands': 'pass,reboot' }, 2, '"reboot" is no command'],
  [{ mirror: 'ftp://mirror.invalid' }, 2, 'Use an http or https URL'],
  [{ 'cri-socket': 'containerd.sock' }, 2, 'Use an absolute path'],
  [{ kubeconfig: inSandbox('absent') }, 1, inSandbox('absent')],
  [{ journal: inSandbox('file/journal') }, 1, 'cannot keep the journal in'],
])('%j exits with %i and says why', async (changes, code, message) => {
  writeFileSync(inSandbox('file'), '');
  const agent = startAgent(changes);
  expect((await agent.exited).code).toBe(code);
  expect(agent.output).toContain(message);
  expect(agent.output).not.toContain('bug');
});

test.each(['grpc.max_receive_message_length', 'org.freedesktop.DBus', 'invalid wire type'])(
  "%s is in the agent's bundle, and not in the manager's",
  (text) => {
    expect(readFileSync(join(dirname(bundlePath()), 'tutti-agent.mjs')).includes(text)).toBe(true);
    expect(readFileSync(bundlePath()).includes(text)).toBe(false);
  },
);

test('SIGTERM cuts a command short and exits with 0, and the next agent reports that without running it', async () => {
  const key = { name: 'work' };
  await cluster.client.create(AgentTasks, {
    metadata: key,
    spec: { nodeName: 'node-a', commands: [{ pass: {} }] },
  });
  const hand = (id: string, seconds: number) => {
    const attempt = {
      id,
      number: 1,
      command: 'wait',
      arguments: { seconds },
      timeoutSeconds: 600,
      issueTime: '2026-01-01T00:00:00Z',
    };
    return cluster.client.patch(AgentTasks, key, { status: { attempt } }, 'status');
  };
  const expectReport = (report: Record<string, string>) =>
    eventually(async () =>
      expect((await cluster.client.get(AgentTasks, key)).status?.report).toMatchObject(report),
    );

  await hand('long', 500);
  const first = startAgent();
  await first.waitUntil(() => expect(first.output).toContain('Starting a command'));
  first.signal('SIGTERM');
  expect((await first.exited).code).toBe(0);

  const second = startAgent();
  await expectReport({ attempt: 'long', result: 'Interrupted' });
  expect(second.output).not.toContain('Starting a command');
  await hand('short', 0);
  await expectReport({ attempt: 'short', result: 'Succeeded', message: 'Waited 0 s' });
  second.signal('SIGTERM');
  expect((await second.exited).code).toBe(0);
});
