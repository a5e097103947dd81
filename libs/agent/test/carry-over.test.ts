import { existsSync, statSync } from 'node:fs';
import { afterEach, beforeEach, describe, expect, test } from '@jest/globals';
import { eventually, kubernetesAtLeast } from '@tutti/testing';
import { KUBELET_FLAGS } from '../src/configuration/kubelet-flags.ts';
import { KUBELET_CONFIG, localKubeletSettings } from '../src/configuration/kubelet-settings.ts';
import { REPAIRS_FILE } from '../src/configuration/repairs.ts';
import { ConfiguredNode, KUBE_PROXY } from './configured-node.ts';
import { NEW } from './test-node.ts';

let host: ConfiguredNode;
beforeEach(async () => {
  host = await ConfiguredNode.start();
});
afterEach(() => host.node.close());

describe("the kubelet's settings", () => {
  test("win over the cluster's, unless they are unset or their loss is accepted", () => {
    const { findings, patches } = localKubeletSettings(
      { maxPods: 7, readOnlyPort: 0, resolvConf: '', syncFrequency: '0s', podPidsLimit: 1, port: 1 },
      {
        maxPods: 9,
        readOnlyPort: 1,
        syncFrequency: '5s',
        port: 1,
        memorySwap: {},
        logging: { verbosity: 0 },
      },
      ['kubelet/podPidsLimit'],
    );
    expect(JSON.parse(patches[0]![1])).toEqual([
      { op: 'add', path: '/maxPods', value: 7 },
      { op: 'add', path: '/readOnlyPort', value: 0 },
      { op: 'add', path: '/resolvConf', value: '' },
    ]);
    expect(findings.map(({ id, severity }) => `${severity} ${id}`)).toEqual([
      ...['maxPods', 'readOnlyPort', 'resolvConf', 'podPidsLimit'].map((field) => `Info kubelet/${field}`),
      'Warning kubelet/syncFrequency',
    ]);
    expect(findings.at(-1)?.message).toMatch(/will add the kubelet's syncFrequency .* To keep it out/);
  });

  test("reach a worker's kubeadm as the kubelet reads them, with the runtime's endpoint", async () => {
    host.node.write(
      KUBELET_CONFIG,
      `${host.kubelet}failSwapOn: no\r\ncontainerRuntimeEndpoint: unix:///crio\r\n`,
    );
    host.install(NEW, 'cat "$patches"/kubeletconfiguration* "$root/var/lib/kubelet/instance-config.yaml"');
    await host.run('kubeadmUpgradeNode');
    expect(host.node.printed[1]).toContain('{"op":"add","path":"/failSwapOn","value":false}');
    expect(host.node.printed[1]).toContain('containerRuntimeEndpoint: "unix:///crio"');
  });
});

describe('what kubeadm overwrites', () => {
  const FLAGS =
    '# Ours\nKUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///a --register-node --v=1"\n';
  const OVERWRITE = `echo 'KUBELET_KUBEADM_ARGS="--register-node=--v=1"' >"$root${KUBELET_FLAGS}"; touch "$root/upgraded"`;
  const proxy = { name: 'HTTPS_PROXY', value: 'http://u:hunter2@proxy.example' };
  const resources = { limits: { memory: '1Gi' } };
  const inContainer = (set: object) => ({
    'f:spec': { 'f:template': { 'f:spec': { 'f:containers': { 'k:{"name":"kube-proxy"}': set } } } },
  });

  beforeEach(async () => {
    await host.writeManifests();
    host.node.write(KUBELET_FLAGS, FLAGS);
    host.objects.set(KUBE_PROXY, () => {
      const isUpgraded = existsSync(host.node.path('/upgraded'));
      const managedFields = [
        { manager: 'kubeadm', fieldsV1: inContainer({ 'f:command': {}, 'f:env': {} }) },
        {
          manager: 'kubectl-edit',
          fieldsV1: inContainer({
            'f:image': {},
            'f:resources': { 'f:limits': { '.': {}, 'f:memory': {} } },
          }),
        },
      ];
      const container = { name: 'kube-proxy', image: 'registry.example/kube-proxy:v1', command: ['a'] };
      const edits = isUpgraded
        ? { image: 'registry.example/kube-proxy:v2' }
        : { env: [{ name: 'NODE_NAME' }, proxy], resources };
      return {
        metadata: {
          namespace: 'kube-system',
          name: 'kube-proxy',
          uid: 'u',
          resourceVersion: isUpgraded ? '2' : '1',
          managedFields: managedFields.slice(0, isUpgraded ? 1 : 2),
        },
        spec: { template: { spec: { containers: [{ ...container, ...edits }] } } },
      };
    });
  });

  function expectRepaired(): void {
    expect(host.writes.map((write) => (write as { spec: unknown }).spec)).toEqual([
      {
        template: {
          spec: {
            containers: [
              {
                name: 'kube-proxy',
                image: 'registry.example/kube-proxy:v2',
                command: ['a'],
                env: [proxy],
                resources,
              },
            ],
          },
        },
      },
    ]);
    expect(host.node.read(KUBELET_FLAGS)).toBe('# Ours\nKUBELET_KUBEADM_ARGS="--register-node --v=1"\n');
    expect(existsSync(host.node.path(REPAIRS_FILE))).toBe(false);
    expect(host.node.printed.join()).not.toContain('hunter2');
  }

  test.each(['kubeadmUpgradeApply', 'kubeadmUpgradeKubeProxy'])('is put back after %s', async (command) => {
    host.install(NEW, OVERWRITE);
    await host.run(command, { kubernetesVersion: NEW });
    expectRepaired();
  });

  test('is put back by the retry of an attempt that was cut short', async () => {
    host.install(NEW, `${OVERWRITE}; echo started; sleep 600`);
    const stop = new AbortController();
    const first = host.run('kubeadmUpgradeNode', {}, stop.signal);
    await eventually(() => expect(host.node.printed).toContain('started'));
    stop.abort(new Error('stopped'));
    await expect(first).rejects.toThrow('stopped');
    expect(host.writes).toEqual([]);
    expect(statSync(host.node.path(REPAIRS_FILE)).mode & 0o777).toBe(0o600);
    host.install(NEW);
    await host.run('kubeadmUpgradeNode');
    expectRepaired();
  });

  test('is left alone if kubeadm did not touch it', async () => {
    await host.run('kubeadmUpgradeNode');
    expect([host.writes, host.node.read(KUBELET_FLAGS)]).toEqual([[], FLAGS]);
  });

  test('refuses the upgrade if it is an image from another registry', async () => {
    host.cluster.imageRepository = 'other.example';
    await expect(host.run('kubeadmUpgradeKubeProxy', { kubernetesVersion: host.version })).rejects.toThrow(
      // An older kubeadm lacks the phase, which is refused first.
      kubernetesAtLeast(32) ? 'addon/kube-proxy/image' : 'needs kubeadm v1.32 or later',
    );
  });
});
