/*
 * A test file boots one cluster and gives each test a namespace:
 *
 *   let cluster: TestCluster;
 *   let manager: Manager;
 *   beforeAll(async () => {
 *     cluster = await startTestCluster({ controllers: ['podgroup'] });
 *     manager = await cluster.startManager();
 *   });
 *   afterAll(() => cluster.stop());
 *
 *   test('...', async () => {
 *     const namespace = await cluster.createNamespace();
 *     const pod = await cluster.client.create(Pods, buildPod({ namespace, name: 'a' }));
 *     await cluster.nodes.evict(pod);
 *     await eventually(async () => expect(await read()).toMatchObject({ status: { phase: 'Failed' } }));
 *     await expectNoWritesAtRest(cluster, manager);
 *   });
 */

/** Boots a real control plane, registers simulated nodes and installs the chart with Helm. */
export { startTestCluster, type TestClusterOptions } from './harness/start.ts';
/**
 * `client`, `kubeconfig`, `kubectl`, `helm`, `createNamespace`, `nodes`, `agents`, `audit`, `startManager`,
 * `startProxy`, `serviceAccountKubeconfig`, `clientOfPod`, `restartApiServer`, `expireResourceVersions`,
 * `snapshotEtcd`, `addApiServer`, `startBalancer`, `onStop`, `stop`. `stop` throws if RBAC refused a manager or an agent anything.
 */
export type { EtcdSnapshot, TestCluster } from './harness/test-cluster.ts';
/** The release's names, and the user that managers act as. */
export {
  AGENT_NAMESPACE,
  AGENT_USER,
  type AgentChoices,
  type ControllerName,
  CONTROLLERS,
  MANAGER_USER,
  RELEASE,
  RELEASE_NAMESPACE,
} from './harness/chart.ts';

/** `logs`, `output`, `metric`, `url`, `idle`, `waitUntil`, `signal`, `stop`, `kill`, `restart`, `exited`. */
export { bundlePath, type LogLine, type Manager, type ManagerOptions } from './harness/manager.ts';
export { parseMetrics, type Series, sumOf } from './harness/metrics.ts';
/** Restart an idle manager so that it reconciles everything again; throw on, or return, what it wrote. */
export { expectNoWritesAtRest, writesAtRest } from './harness/at-rest.ts';
export { collectorCatchesUp } from './harness/garbage-collector.ts';
export { deleteNamespace } from './harness/namespaces.ts';

/** `cluster.audit`: `mark`, then `writes`, `openWatches`, `forbidden` or `requests`, with `{ since, by }`. */
export { Audit, type AuditFilter, describeRequest } from './harness/audit.ts';
export type { AuditedRequest } from './harness/audit-log.ts';

/**
 * `cluster.nodes`: `add`, `remove`, `addWorkload`. For matching pods, each returning its undo: `keepPending`,
 * `keepUnready`, `holdDeletion`. For one pod: `setReady`, `succeed`, `fail`, `evict`.
 * A deleted pod is Failed for a moment before it goes, as on a real node.
 */
export type { PodMatcher, PodRef, SimulatedNodes } from './nodes/simulated-nodes.ts';
export { nodeObject, type NodeOptions } from './nodes/node-objects.ts';
export { podStatus } from './nodes/pod-status.ts';
/** Code that stands in for a pod's containers, at the pod's own loopback address. */
export type { PodHandle, StopWorkload, Workload } from './nodes/workload.ts';
/** A list and watch that never gives up, for stand-ins that act on objects other than pods. */
export { follow, type Follower } from './follow.ts';
export * from './workloads/index.ts';

/**
 * `cluster.startProxy()`, then `cluster.startManager({ kubeconfig: proxy.kubeconfig })`. Faults: `respond`,
 * `delay`, `hang`, `dropAnswer`, `cutWatches`, `silenceWatches`, `holdWatches`, `refuseConnections`,
 * `stallConnections`, `route`, and `intercept` for any other.
 * Records: `requests`, `requestsMatching`, `openWatches`, `connections`.
 */
export type { Answer, Exchange, Fault, FaultMatch, FaultProxy, Verdict } from './proxy/fault-proxy.ts';
export type { ProxiedRequest, RequestMatch } from './proxy/matching.ts';

/** A stand-in for Velero: `restore(client, await backUp(client, { namespaces }), { namespaceMapping })`. */
export { type Backup, type BackupItem, backUp, restore, type RestoreOptions } from './backup.ts';
/** `cluster.startBalancer(urls)` has `servers` to set; `cluster.addApiServer()` has `url` and `cutOffFromEtcd`. */
export type { Balancer } from './proxy/balancer.ts';
export type { ExtraApiServer } from './control-plane/extra-api-server.ts';

/** A real admission webhook on loopback. */
export { type AdmissionRequest, startWebhook } from './harness/webhook.ts';

/** Retries a function until it stops throwing, for up to a minute. */
export { eventually, type EventuallyOptions } from './eventually.ts';
/** A pod to create; the Events about an object; a condition in any object's status. */
export { backdateUnreadiness, buildPod, eventsOf, findCondition, type FoundCondition } from './objects.ts';
export { type AnyObject, namedKind } from './kinds.ts';
/** Nodes of one test's own, to cordon or drain; a call of the Eviction API. */
export { evict, Pool } from './drains.ts';
/** Evaluates NetworkPolicies, which no test cluster enforces. */
export { allowsTraffic, type Endpoint, policiesFor } from './network-policies.ts';
/** A path in this checkout; the upstream samples, or undefined (then use `test.skip`). */
export { repositoryPath, samplesFolder } from './paths.ts';
/** For a command that writes its results into the docs. */
export { describeEnvironment, type PageSection, pageSection } from './results-page.ts';

/** The cached binaries, and a Python that has real Dask. */
export { type Binaries, ensureBinaries, kubernetesAtLeast } from './tools/binaries.ts';
export { canInstallOldDask, ensureDask, ensureOldDask, OLD_DASK_VERSION } from './tools/dask.ts';
export { type DaskKubernetes, ensureDaskKubernetes } from './tools/dask-kubernetes.ts';
export { ensureHelm3 } from './tools/helm3.ts';
export { ensurePrometheus, ensurePromtool } from './tools/prometheus.ts';
export { ensureImageNode } from './tools/nodejs.ts';
export { ensureKueue, KUEUE_VERSION, type KueueBuild } from './tools/kueue.ts';
export { ensureNumpy } from './tools/numpy.ts';
export { ensurePrometheusClient } from './tools/prometheus-client.ts';
export { ensureEtcdTool } from './tools/etcd-tools.ts';
export { ensureKubeadm } from './tools/kubeadm.ts';
export { ensureDbus } from './tools/dbus.ts';
export { ensureEtcdBuild } from './tools/etcd-source.ts';
export { ensureGitOpsHealth } from './tools/gitops-health.ts';
export {
  DOLPHINSCHEDULER_VERSION,
  type DolphinSchedulerTools,
  ensureDolphinScheduler,
} from './tools/dolphinscheduler.ts';
/** Earlier releases of Tutti, built from this repository's history. */
export { ensureRelease, type Release, RELEASES } from './tools/releases.ts';
export type { InstallOptions } from './tools/cache.ts';
/** Runs other programs, such as Dask, so that neither they nor their folder can outlive the test. */
export { Sandbox } from './process/sandbox.ts';
export type { Child, Exit } from './process/child.ts';
/** A free loopback port, and a retry for a program that lost the race for it. */
export { freePort, retryOnPortRace } from './process/ports.ts';
/** Finds processes that should have ended. */
export { processesMentioning } from './process/survivors.ts';

/**
 * A cluster with a real kubelet and containerd, in namespaces of its own; it needs root. `kubeconfig`, `kubectl`,
 * `helm`, `inNetwork`, `ended`, `stop`. End-to-end suites get theirs from apps/e2e/src/index.ts.
 */
export { startRealNodeCluster } from './real-node/start.ts';
export { checkHost } from './real-node/host.ts';
export type { RealNodeCluster } from './real-node/real-node-cluster.ts';
/** The images on that node; what the Dockerfile ships; the Helm arguments that install an image. */
export {
  DASK_IMAGE,
  DSWORKER_IMAGE,
  MANAGER_IMAGE,
  OLD_DASK_IMAGE,
  PAUSE_IMAGE,
  UNVERSIONED_OLD_DASK_IMAGE,
} from './images/catalog.ts';
export { buildDockerfile, type BuiltImage } from './images/real-build.ts';
export { readFinalStage } from './images/dockerfile.ts';
export { chartArguments, imageValues } from './harness/chart.ts';
export { MUTATING_POLICY_FLAGS } from './control-plane/flags.ts';
export { type Access } from './control-plane/kubeconfig.ts';
export { Etcd } from './control-plane/etcd.ts';
export { getText } from './control-plane/http.ts';
export { isolatedEnvironment } from './control-plane/state.ts';

/**
 * A kubeadm cluster of several nodes with systemd, in namespaces of its own; it needs root. Upgrade suites get
 * theirs from apps/e2e/src/upgrade/index.ts.
 */
export * from './kubeadm-cluster/index.ts';
