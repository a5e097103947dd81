import { CustomResourceDefinitions, formatTime, type KubeClient } from '@tutti/kube';
import { type ApiServer, LocalApiServer } from '../control-plane/api-server.ts';
import { ControlPlane } from '../control-plane/control-plane.ts';
import { borrowApiServer } from '../control-plane/pool.ts';
import { eventually } from '../eventually.ts';
import type { NodeOptions } from '../nodes/node-objects.ts';
import type { Workload } from '../nodes/workload.ts';
import { Sandbox } from '../process/sandbox.ts';
import { ensureBinaries } from '../tools/binaries.ts';
import {
  type AgentChoices,
  agentValues,
  type ControllerName,
  CONTROLLERS,
  type FeatureChoices,
  featureValues,
  installChart,
} from './chart.ts';
import { TestCluster } from './test-cluster.ts';

export interface TestClusterOptions {
  /** Enabled in the chart and passed to managers; all four by default. */
  controllers?: readonly ControllerName[];
  /** Set in the chart and passed to managers, such as `{ dask: { dominoApi: false } }`. */
  features?: FeatureChoices;
  /** Switches the agent on in the chart and in managers; `{}` will do. See `cluster.agents`. */
  agent?: AgentChoices;
  /** The folder of another chart than this checkout's, such as a release's. False installs none. */
  chart?: string | false;
  /** More chart values by dotted path, such as `{ 'crds.install': false }`. */
  values?: Record<string, unknown>;
  /** More CRDs, installed early enough for the garbage collector to know them from its start. */
  crds?: readonly object[];
  /** One node, `node-1`, by default. */
  nodes?: readonly (string | NodeOptions)[];
  workloads?: readonly Workload[];
  /** Keeps `stop` from throwing when RBAC refused a manager's request. */
  allowForbidden?: boolean;
  /** More of kube-controller-manager's, such as `horizontal-pod-autoscaler`. False starts neither it nor the scheduler. */
  kubernetesControllers?: readonly string[] | false;
  /** With any, the cluster gets an API server of its own instead of one from the pool. */
  apiServerFlags?: readonly string[];
  /** Switched on in the API server, which is then its own too, in the controller-manager and in the scheduler. */
  featureGates?: readonly string[];
  /** Receives a line for each step of the boot. */
  progress?: (line: string) => void;
  /** Abandons the boot, leaving nothing behind. It has no effect afterwards. */
  signal?: AbortSignal;
}

/**
 * Boots a real control plane with simulated nodes and installs the chart. Call `stop` in `afterAll`.
 * Under Jest, the API server may have served an earlier file, of which nothing is left.
 */
export async function startTestCluster(options: TestClusterOptions = {}): Promise<TestCluster> {
  const {
    controllers = CONTROLLERS,
    features = {},
    agent,
    chart,
    allowForbidden = false,
    featureGates = [],
    progress,
    signal,
  } = options;
  const gateFlags = featureGates.map((gate) => `--feature-gates=${gate}=true`);
  const apiServerFlags = [...(options.apiServerFlags ?? []), ...gateFlags];
  const binaries = await ensureBinaries({ progress, signal });
  signal?.throwIfAborted();

  const sandbox = new Sandbox();
  const abandon = (): void => void sandbox.close();
  signal?.addEventListener('abort', abandon);
  let apiServer: ApiServer | undefined;
  let cluster: TestCluster | undefined;
  try {
    progress?.('Starting etcd and kube-apiserver');
    const pool = globalThis.apiServerPoolSocket;
    apiServer =
      pool && apiServerFlags.length === 0
        ? await borrowApiServer(pool)
        : await LocalApiServer.start(sandbox, binaries, apiServerFlags);
    const plane = new ControlPlane(sandbox, binaries, apiServer, gateFlags);
    cluster = new TestCluster(plane, {
      controllers,
      features,
      agent,
      hasChart: chart !== false,
      allowForbidden,
    });
    if (chart !== false) {
      progress?.('Installing the chart with Helm');
      await installChart(
        plane,
        controllers,
        {
          ...featureValues(features),
          ...agentValues(agent),
          ...options.values,
        },
        chart,
      );
    }
    await installCrds(cluster.client, options.crds ?? [], signal);
    for (const workload of options.workloads ?? []) cluster.nodes.addWorkload(workload);
    for (const node of options.nodes ?? ['node-1']) await cluster.nodes.add(node);
    if (options.kubernetesControllers !== false) {
      progress?.('Starting kube-controller-manager and kube-scheduler');
      await plane.startControllers(options.kubernetesControllers);
    }
    signal?.throwIfAborted();
    return cluster;
  } catch (error) {
    // The reason for the failed boot matters more than what it did to the shutdown.
    await cluster?.stop().catch(() => undefined);
    await sandbox.close();
    await apiServer?.release().catch(() => undefined);
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener('abort', abandon);
  }
}

/** Creates `crds`, then waits until discovery lists the kinds of every CRD, the chart's included. */
async function installCrds(client: KubeClient, crds: readonly object[], signal?: AbortSignal): Promise<void> {
  const { group, version, kind, plural } = CustomResourceDefinitions;
  for (const crd of crds) {
    const body = { apiVersion: `${group}/${version}`, kind, ...crd };
    await client.request({ method: 'POST', path: `/apis/${group}/${version}/${plural}`, body });
  }
  for (const { metadata, spec } of await client.list(CustomResourceDefinitions)) {
    for (const { name } of spec.versions.filter(({ served }) => served)) {
      const path = `/apis/${spec.group}/${name}`;
      const isListed = async (): Promise<void> => {
        const { resources } = await client.request<{ resources: { name: string }[] }>({
          method: 'GET',
          path,
        });
        if (!resources.some((resource) => resource.name === spec.names.plural)) {
          throw new Error(`${path} does not list ${spec.names.plural}`);
        }
      };
      await eventually(isListed, { signal });
    }
    await backdateEstablishment(client, metadata.name);
  }
}

/** For 5 s after a CRD is established, the API server delays each creation of its kind by 2 s. */
async function backdateEstablishment(client: KubeClient, name: string): Promise<void> {
  const { status } = await client.get(CustomResourceDefinitions, { name });
  const index = status?.conditions?.findIndex(({ type }) => type === 'Established') ?? -1;
  const path = `/status/conditions/${index}/lastTransitionTime`;
  const value = formatTime(new Date(Date.now() - 60_000));
  await client.patch(CustomResourceDefinitions, { name }, [{ op: 'replace', path, value }], 'status');
}
