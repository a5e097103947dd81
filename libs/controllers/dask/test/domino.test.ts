import {
  ConfigMaps,
  HorizontalPodAutoscalers,
  NetworkPolicies,
  ServiceAccounts,
  Services,
  StatefulSets,
} from '@tutti/kube';
import {
  allowsTraffic,
  type Endpoint,
  eventsOf,
  eventually,
  expectNoWritesAtRest,
  type Manager,
  MANAGER_USER,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
  writesAtRest,
} from '@tutti/testing';
import { DominoClusters } from '../src/apis/domino/kind.ts';
import { layOutUpstream, SKIP } from './support/domino-upstream.ts';
import { dominoSpec, DominoSubject, hasOnly, KEYTAB, RESOURCES } from './support/domino.ts';
import { uidsOf } from './support/fixture.ts';

const OWN_LABELS = { 'app.kubernetes.io/name': 'tutti' };
const args = ['--manager-namespace=operators'];

let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [new SimulatedDask()] });
  manager = await cluster.startManager({ args });
});
afterAll(() => cluster.stop());

describe('with one manager', () => {
  test.concurrent('every field reaches its child, on any ports', async () => {
    const own = {
      annotations: { note: 'a' },
      tolerations: [{ key: 'a', operator: 'Exists' }],
      affinity: { podAntiAffinity: {} },
      initContainers: [{ name: 'init', image: 'init' }],
      volumes: [{ name: 'a', emptyDir: {} }],
      volumeMounts: [{ name: 'a', mountPath: '/a' }],
      securityContext: { readOnlyRootFilesystem: true },
    };
    const subject = await DominoSubject.running(cluster, 1, {
      ...{ schedulerPort: 4001, dashboardPort: 4002, workerPort: 4003, nannyPort: 0 },
      globalLabels: { team: 'a' },
      envVars: [{ name: 'A', value: 'b' }],
      imagePullSecrets: [{ name: 'pull' }],
      serviceAccount: { automountServiceAccountToken: true },
      scheduler: { labels: { tier: 'head' } },
      worker: { ...own, labels: { tier: 'hand' } },
    });
    const { metadata, spec } = await subject.set('worker');
    expect(metadata.labels).toMatchObject({ team: 'a', tier: 'hand', 'app.kubernetes.io/version': '1' });
    expect(spec).toMatchObject({ serviceName: 'calc-dask-worker', podManagementPolicy: 'Parallel' });
    expect(spec?.template).toMatchObject({
      metadata: { annotations: own.annotations, labels: metadata.labels },
      spec: {
        ...{ tolerations: own.tolerations, affinity: own.affinity, initContainers: own.initContainers },
        volumes: own.volumes,
        serviceAccountName: 'calc-dask',
        securityContext: { runAsUser: 65_534 },
        imagePullSecrets: [{ name: 'pull' }],
        containers: [
          {
            name: 'dask',
            args: expect.arrayContaining([
              '--worker-port=4003',
              '--nanny-port=3001',
              'calc-dask-scheduler:4001',
            ]),
            env: [{ name: 'A', value: 'b' }, { name: 'MY_POD_NAME' }],
            ...{ resources: RESOURCES, volumeMounts: own.volumeMounts, securityContext: own.securityContext },
          },
        ],
      },
    });
    const services = await cluster.client.list(Services, subject.key);
    expect(
      services.map(({ metadata, spec }) => [
        metadata.name,
        [metadata.labels?.team, metadata.labels?.tier, spec?.clusterIP === 'None'],
        spec?.ports?.map(({ name, port, targetPort }) => `${name} ${port} ${targetPort}`),
      ]),
    ).toEqual([
      ['calc-dask-proxy', ['a', undefined, false], ['http-proxy 8899 8899']],
      [
        'calc-dask-scheduler',
        ['a', undefined, true],
        ['tcp-serve 4001 serve', 'tcp-dashboard 4002 dashboard'],
      ],
      [
        'calc-dask-worker',
        ['a', undefined, true],
        ['tcp-worker 4003 worker', 'tcp-nanny 3001 nanny', 'tcp-dashboard 4002 dashboard'],
      ],
    ]);
    expect((await subject.child(ServiceAccounts)).automountServiceAccountToken).toBe(true);
    // It takes a call to the scheduler's own port.
    await subject.scale(0);
    await subject.settles(0);
  });

  test.concurrent(
    'network policies admit who needs it and nobody else, until they are switched off',
    async () => {
      const subject = await DominoSubject.running(cluster, 1, {
        networkPolicy: { dashboardLabels: { app: 'ingress' }, dashboardNamespaceLabels: { edge: 'true' } },
        additionalClientPorts: [
          { name: 'a', port: 7000 },
          { name: 'b', port: 80, targetPort: 7001 },
        ],
      });
      const { namespace } = subject.key;
      const [scheduler, worker] = (await subject.pods()).map(({ metadata }) => metadata);
      const parties: Record<string, Endpoint> = {
        scheduler: scheduler!,
        worker: worker!,
        client: { namespace, labels: { 'dask-client': 'true' } },
        viewer: { namespace: 'edge', namespaceLabels: { edge: 'true' }, labels: { app: 'ingress' } },
        manager: { namespace: 'operators', labels: OWN_LABELS },
        'neighbour of the manager': { namespace: 'operators' },
        'manager elsewhere': { namespace, labels: OWN_LABELS },
        'viewer elsewhere': { namespace, labels: { app: 'ingress' } },
        'client elsewhere': { namespace: 'other', labels: { 'dask-client': 'true' } },
        'worker of another': {
          namespace,
          labels: { ...worker!.labels, 'app.kubernetes.io/instance': 'other' },
        },
      };
      const policies = await cluster.client.list(NetworkPolicies, { namespace });
      const admitted = (own: string, port: number): string[] =>
        Object.keys(parties).filter((other) =>
          allowsTraffic(policies, 'Ingress', parties[own]!, parties[other]!, port),
        );
      expect(admitted('scheduler', 8786)).toEqual(['worker', 'client', 'manager']);
      expect(admitted('scheduler', 8787)).toEqual(['viewer']);
      expect(admitted('worker', 3000)).toEqual(['scheduler', 'worker', 'client']);
      expect(admitted('worker', 3001)).toEqual(['scheduler']);
      expect(admitted('worker', 8787)).toEqual(['scheduler', 'viewer']);
      for (const port of [7000, 7001]) expect(admitted('client', port)).toEqual(['scheduler', 'worker']);
      for (const own of ['scheduler', 'worker', 'client']) expect(admitted(own, 80)).toEqual([]);

      await subject.edit({ networkPolicy: { dashboardNamespaceLabels: null } });
      await subject.settles(1);
      const widened = await cluster.client.list(NetworkPolicies, { namespace });
      const anywhere = { namespace: 'other', labels: { app: 'ingress' } };
      expect(allowsTraffic(widened, 'Ingress', scheduler!, anywhere, 8787)).toBe(true);

      await subject.edit({ networkPolicy: { enabled: false } });
      await hasOnly(subject, NetworkPolicies, []);
    },
  );

  test.concurrent(
    'the autoscaler targets the scale subresource, follows edits and goes when unset',
    async () => {
      const subject = await DominoSubject.running(cluster, 1, {
        autoscaling: { maxReplicas: 4, averageMemoryUtilization: 70, scaleDownStabilizationWindowSeconds: 0 },
      });
      const metric = (name: string, averageUtilization: number) => ({
        type: 'Resource',
        resource: { name, target: { type: 'Utilization', averageUtilization } },
      });
      expect((await subject.child(HorizontalPodAutoscalers)).spec).toMatchObject({
        scaleTargetRef: {
          apiVersion: 'distributed-compute.dominodatalab.com/v1alpha1',
          kind: 'DaskCluster',
          name: 'calc',
        },
        ...{ minReplicas: 1, maxReplicas: 4, metrics: [metric('memory', 70)] },
        behavior: { scaleDown: { stabilizationWindowSeconds: 0 } },
      });

      await subject.scale(2);
      const pods = await subject.settles(2);
      const { status } = await cluster.client.getScale(DominoClusters, subject.key);
      expect(status?.replicas).toBe(2);
      const selected = ['get', 'pods', '-n', subject.key.namespace, '-l', status!.selector!, '-o', 'name'];
      expect((await cluster.kubectl(selected)).trim().split('\n')).toEqual(
        pods.map((pod) => `pod/${pod.metadata.name}`),
      );

      await subject.edit({
        autoscaling: {
          averageCPUUtilization: 50,
          averageMemoryUtilization: null,
          scaleDownStabilizationWindowSeconds: null,
        },
      });
      await subject.settles(2);
      const { spec } = await subject.child(HorizontalPodAutoscalers);
      expect([spec.metrics, spec.behavior]).toEqual([[metric('cpu', 50)], undefined]);
      await subject.edit({ autoscaling: null });
      await hasOnly(subject, HorizontalPodAutoscalers, []);
    },
  );

  test.concurrent(
    'a keytab is mounted, renewed with no restart, shown nowhere, and can move to a Secret',
    async () => {
      const subject = await DominoSubject.running(cluster, 1, {
        kerberosKeytab: { contents: 'b2xk', mountPath: '/etc/security' },
      });
      const pods = await subject.pods();
      for (const { spec } of pods) {
        expect(spec.volumes).toMatchObject([{ name: 'kerberos', configMap: { name: 'calc-dask' } }]);
        expect(spec.containers[0]?.volumeMounts).toEqual([
          { name: 'kerberos', mountPath: '/etc/security', readOnly: true },
        ]);
      }
      const before = await subject.child(ConfigMaps);
      await subject.edit({ kerberosKeytab: { contents: KEYTAB } });
      await subject.settles(1);
      const after = await subject.child(ConfigMaps);
      expect(after.binaryData).toEqual({ keytab: KEYTAB });
      // Apart from the count of rewrites, no annotation follows the contents.
      expect(after.metadata.annotations).toEqual({
        ...before.metadata.annotations,
        'tutti.operator/repairs': expect.stringMatching(/^\d+ \d+ [\dT:-]+Z$/),
      });
      expect(uidsOf(await subject.pods())).toEqual(uidsOf(pods));
      const object = await subject.read();
      const shown = [
        object.status,
        await eventsOf(cluster.client, object),
        await manager.metrics(),
        manager.output,
      ];
      expect(JSON.stringify(shown)).not.toContain(KEYTAB);

      await subject.edit({ kerberosKeytab: { contents: null, secretRef: { name: 'mine', key: 'realm' } } });
      await subject.settles(1);
      await hasOnly(subject, ConfigMaps, []);
      for (const { spec } of await subject.pods())
        expect(spec.volumes).toMatchObject([
          { secret: { secretName: 'mine', items: [{ key: 'realm', path: 'keytab' }] } },
        ]);
      await expect(
        cluster.kubectl(['auth', 'can-i', 'get', 'secrets', `--as=${MANAGER_USER}`]),
      ).rejects.toThrow(/\bno\b/);
    },
  );

  test.concurrent(
    "what has a child's name and is not the cluster's is neither used nor deleted",
    async () => {
      const subject = await DominoSubject.inNewNamespace(cluster);
      const labels = { 'app.kubernetes.io/name': 'dask', 'app.kubernetes.io/instance': 'calc' };
      const users = [
        await cluster.client.create(ServiceAccounts, { metadata: subject.childKey() }),
        await cluster.client.create(ConfigMaps, { metadata: { ...subject.childKey(), labels } }),
      ];
      await subject.create(dominoSpec(1));
      expect((await subject.reaches('NameConflict')).message).toContain('ServiceAccount calc-dask');
      expect((await subject.read()).status).toMatchObject({
        clusterStatus: 'Pending',
        reason: 'NameConflict',
      });
      expect(await subject.names(StatefulSets)).toEqual([]);

      await subject.edit({ serviceAccount: { name: 'calc-dask' } });
      await subject.settles(1);
      expect([await subject.child(ServiceAccounts), await subject.child(ConfigMaps)]).toEqual(users);
    },
  );

  test.concurrent('the account that was made stays for as long as a pod runs as it', async () => {
    const subject = await DominoSubject.running(cluster, 1);
    const made = await subject.child(ServiceAccounts);
    await subject.edit({ serviceAccount: { name: 'calc-dask' } });
    await subject.settles(1);
    await cluster.client.create(ServiceAccounts, { metadata: { ...subject.key, name: 'mine' } });
    const [old] = uidsOf(await subject.pods('scheduler'));
    const letGo = cluster.nodes.holdDeletion(({ metadata }) => metadata.uid === old);
    await subject.edit({ serviceAccount: { name: 'mine' } });
    await subject.reaches('SchedulerStarting', 'SchedulerReady');
    await subject.scale(0);
    await subject.reaches('SchedulerStarting', 'SchedulerReady');
    expect(await subject.child(ServiceAccounts)).toEqual(made);
    letGo();
    await subject.settles(0);
    await hasOnly(subject, ServiceAccounts, []);
  });

  test.concurrent('a deleted or changed child is put back', async () => {
    const subject = await DominoSubject.running(cluster, 0);
    const before = await subject.child(NetworkPolicies, 'scheduler');
    await cluster.client.patch(NetworkPolicies, before.metadata, { spec: { ingress: null } });
    await cluster.client.delete(Services, subject.childKey('worker'));
    await eventually(async () => {
      expect((await subject.child(NetworkPolicies, 'scheduler')).spec).toEqual(before.spec);
      await subject.child(Services, 'worker');
    });
  });

  test.concurrent("after a takeover, edits remove what upstream's operator wrote", async () => {
    const subject = await DominoSubject.inNewNamespace(cluster);
    await layOutUpstream(cluster, subject, 0);
    await subject.annotate({ [SKIP]: null });
    await subject.edit({
      networkPolicy: { clientLabels: { 'dask-client': null, a: 'b' } },
      additionalClientPorts: [{ port: 7000 }],
    });
    await subject.settles(0);
    const { spec } = await subject.child(Services, 'proxy');
    expect([spec?.selector, spec?.ports?.map(({ port }) => port)]).toEqual([{ a: 'b' }, [7000]]);
    const policies = await cluster.client.list(NetworkPolicies, subject.key);
    const [{ metadata: scheduler }] = (await subject.pods()) as [{ metadata: Endpoint }];
    const admits = (other: Endpoint): boolean => allowsTraffic(policies, 'Ingress', scheduler, other, 8786);
    expect([
      admits({ namespace: 'operators', labels: OWN_LABELS }),
      admits({ namespace: 'operators' }),
    ]).toEqual([true, false]);
  });

  test.concurrent("a quota's refusal of a pod is stated", async () => {
    const subject = await DominoSubject.running(cluster, 1);
    const namespace = `--namespace=${subject.key.namespace}`;
    await cluster.kubectl(['create', 'quota', 'few', '--hard=pods=2', namespace]);
    await cluster.kubectl(['wait', 'quota/few', '--for=jsonpath={.status.used.pods}=2', namespace]);
    await subject.scale(2);
    expect((await subject.reaches('QuotaExceeded')).message).toMatch(
      /calc-dask-worker-1.*exceeded quota: few/,
    );
    await subject.hasEvent('Warning QuotaExceeded');
    expect((await subject.read()).status?.workerReplicas).toBe(1);
    await subject.scale(1);
    await subject.settles(1);
  });

  test.concurrent.each([
    [{ worker: { tolerations: [{ key: 5 }] } }, 'tolerations.key'],
    [{ additionalClientPorts: [{ port: 70_000 }] }, 'Service calc-dask-proxy'],
  ])('a child that is refused, for %j, is named', async (more, cause) => {
    const subject = await DominoSubject.inNewNamespace(cluster);
    await subject.create(dominoSpec(1, more));
    expect((await subject.reaches('InvalidSpec')).message).toContain(cause);
    await subject.hasEvent('Warning InvalidSpec');
    await subject.reaches('Running', 'SchedulerReady');
    await cluster.client.delete(DominoClusters, subject.key);
  });

  test.concurrent('the longest name works, and a longer one is refused', async () => {
    const longest = await DominoSubject.inNewNamespace(cluster, 'x'.repeat(37));
    const longer = new DominoSubject(cluster, { ...longest.key, name: 'x'.repeat(38) });
    await expect(longer.create(dominoSpec(1))).rejects.toThrow('at most 37 characters');
    await longest.create(dominoSpec(1));
    await longest.settles(1);
  });

  test.concurrent('podSecurityPolicy is reported once, and blocks nothing', async () => {
    const subject = await DominoSubject.running(cluster, 1, { podSecurityPolicy: 'restricted' });
    await subject.reaches('PodSecurityPolicyIgnored', 'SettingsApplied');
    await subject.scale(2);
    await subject.settles(2);
    await eventually(async () =>
      expect(await subject.events()).toEqual(['Warning PodSecurityPolicyIgnored']),
    );
    await subject.edit({ podSecurityPolicy: null });
    await subject.reaches('Applied', 'SettingsApplied');
  });
});

test('with all of the above in the cluster, nothing is written at rest', () =>
  expectNoWritesAtRest(cluster, manager));

test('a missing account is stated, and a restart does not restate it', async () => {
  const subject = await DominoSubject.inNewNamespace(cluster);
  await subject.create(dominoSpec(0, { serviceAccount: { name: 'mine' } }));
  expect((await subject.reaches('Forbidden')).message).toContain('"mine" not found');
  const writes = await writesAtRest(cluster, manager);
  expect(writes.filter(({ uri }) => !uri.includes('dryRun=All'))).toEqual([]);
  await cluster.client.create(ServiceAccounts, { metadata: { ...subject.key, name: 'mine' } });
  await subject.settles(0);
});
