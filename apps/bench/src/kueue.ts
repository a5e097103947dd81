// The real Kueue as a process beside the API server, with its own CRDs, permissions, webhooks and certificates.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Draft, Pod } from '@tutti/kube';
import {
  type AnyObject,
  eventually,
  findCondition,
  freePort,
  type KueueBuild,
  namedKind,
} from '@tutti/testing';
import type { Rig, Running } from './rig.ts';

const API = 'kueue.x-k8s.io';
const QUEUE_LABEL = `${API}/queue-name`;
const NAMESPACE = 'kueue-system';
const QUEUE = 'all';
/** As many as Tutti has. Kueue's manifests give it five. */
const WORKERS = 16;
const APPLIED_KINDS =
  /^(Namespace|CustomResourceDefinition|ServiceAccount|Secret|(Cluster)?Role(Binding)?|\w+WebhookConfiguration)$/;

const Flavors = namedKind(`${API}/v1beta2`, 'ResourceFlavor', false);
const ClusterQueues = namedKind(`${API}/v1beta2`, 'ClusterQueue', false);
const LocalQueues = namedKind(`${API}/v1beta2`, 'LocalQueue');

interface Webhook {
  name?: string;
  clientConfig: { service: { port?: number } };
  objectSelector?: object;
}

interface Manifest {
  kind: string;
  webhooks?: Webhook[];
  spec?: { conversion?: { webhook?: Webhook } };
}

export class Kueue {
  private constructor(
    private readonly rig: Rig,
    private readonly program: string,
    private readonly folder: string,
    private readonly readyz: string,
  ) {}

  static async install(rig: Rig, { program, manifests, config }: KueueBuild): Promise<Kueue> {
    const all = structuredClone(manifests) as Manifest[];
    const [port, healthPort] = [await freePort(), await freePort()];
    for (const { webhooks = [], spec } of all) {
      for (const { clientConfig } of [...webhooks, spec?.conversion?.webhook ?? []].flat())
        clientConfig.service.port = port;
      // The other contenders' pods must not need Kueue.
      for (const webhook of webhooks.filter(({ name }) => name?.endsWith('pod.kb.io')))
        webhook.objectSelector = { matchExpressions: [{ key: QUEUE_LABEL, operator: 'Exists' }] };
    }
    const service = {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { namespace: NAMESPACE, name: 'kueue-webhook-service' },
      spec: { type: 'ExternalName', externalName: '127.0.0.1' },
    };
    const items = [...all.filter(({ kind }) => APPLIED_KINDS.test(kind)), service];
    await rig.cluster.kubectl(
      ['create', '-f', '-'],
      JSON.stringify({ apiVersion: 'v1', kind: 'List', items }),
    );

    const { controller } = config as { controller: { groupKindConcurrency: object } };
    const folder = join(rig.cluster.plane.sandbox.folder, 'kueue');
    const concurrency = {
      ...controller.groupKindConcurrency,
      Pod: WORKERS,
      [`Workload.${API}`]: WORKERS,
    };
    const changes = {
      namespace: NAMESPACE,
      health: { healthProbeBindAddress: `127.0.0.1:${healthPort}` },
      metrics: { bindAddress: '0' },
      webhook: { host: '127.0.0.1', port, certDir: folder },
      // It would listen on every address, and admission does not use it.
      featureGates: { VisibilityOnDemand: false },
      // A killed leader would keep its lease from the next round's.
      leaderElection: { leaderElect: false },
      // Tutti has no limit either. Kueue's manifests give it 50 requests a second.
      clientConnection: { qps: -1 },
      controller: { groupKindConcurrency: concurrency },
    };
    mkdirSync(folder);
    writeFileSync(join(folder, 'config.yaml'), JSON.stringify({ ...config, ...changes }));
    return new Kueue(rig, program, folder, `http://127.0.0.1:${healthPort}/readyz`);
  }

  /** Returns once it would admit the pods of `namespace`, up to `quota`. */
  async start(namespace: string, quota: Record<string, string>): Promise<Running> {
    const { client, cluster } = this.rig;
    const kubeconfig = await cluster.serviceAccountKubeconfig({
      namespace: NAMESPACE,
      name: 'kueue-controller-manager',
    });
    const child = this.rig.spawn(this.program, kubeconfig, [`--config=${join(this.folder, 'config.yaml')}`]);
    await child.waitUntil(() => this.mountCertificate());
    await child.waitUntil(async () => {
      const response = await fetch(this.readyz);
      const checks = await response.text();
      if (!response.ok) throw new Error(checks);
    });

    const resources = Object.entries(quota).map(([name, nominalQuota]) => ({ name, nominalQuota }));
    const resourceGroups = [{ coveredResources: Object.keys(quota), flavors: [{ name: QUEUE, resources }] }];
    const metadata = { name: QUEUE };
    // The API server may take a moment to learn the webhooks' certificate.
    await child.waitUntil(() => client.create(Flavors, { metadata }));
    await client.create(ClusterQueues, { metadata, spec: { namespaceSelector: {}, resourceGroups } });
    const queue: Draft<AnyObject> = { metadata: { namespace, name: QUEUE }, spec: { clusterQueue: QUEUE } };
    await client.create(LocalQueues, queue);
    await eventually(async () => {
      const active = findCondition(await client.get(LocalQueues, queue.metadata), 'Active');
      if (active?.status !== 'True') throw new Error(`Kueue's queue is not active: ${active?.message ?? ''}`);
    });
    return this.rig.track(child.process.pid, child.ended, () => child.kill());
  }

  /** Kueue writes its certificate to a Secret, and waits for a kubelet to mount that. */
  private async mountCertificate(): Promise<void> {
    const path = `/api/v1/namespaces/${NAMESPACE}/secrets/kueue-webhook-server-cert`;
    const { data } = await this.rig.client.request<{ data?: Record<string, string> }>({
      method: 'GET',
      path,
    });
    if (!data?.['tls.crt']) throw new Error('it has made no certificate');
    // The certificate last, because that is the file that Kueue waits for.
    for (const name of ['ca.crt', 'tls.key', 'tls.crt'])
      writeFileSync(join(this.folder, name), Buffer.from(data[name] ?? '', 'base64'));
  }
}

/** The pod as a member of one of Kueue's plain pod groups. Kueue's webhook adds the gate. */
export function inKueueGroup(pod: Draft<Pod>, group: string, size: number): Draft<Pod> {
  const labels = { [QUEUE_LABEL]: QUEUE, [`${API}/pod-group-name`]: group };
  const annotations = { [`${API}/pod-group-total-count`]: String(size) };
  return { ...pod, metadata: { ...pod.metadata, labels, annotations } };
}
