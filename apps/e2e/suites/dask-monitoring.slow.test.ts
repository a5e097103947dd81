import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { ConfigMaps, Pods } from '@tutti/kube';
import { ensurePrometheusClient, RELEASE, RELEASE_NAMESPACE, repositoryPath } from '@tutti/testing';
import { parse, parseAllDocuments } from 'yaml';
import { CHARM, SMALL } from '../src/dask/apis.ts';
import { builtInDescribe, DaskCluster, DOMINO, OFFICIAL, useCluster } from '../src/index.ts';
import { jobsOfPodMonitor } from '../src/pod-monitor.ts';
import { Prometheus } from '../src/prometheus.ts';

const cluster = useCluster();
let prometheus: Prometheus;
let namespace;

// The image lacks prometheus_client, so the pods import it from its wheel.
const env = [{ name: 'PYTHONPATH', value: '/library/prometheus_client.whl' }];
const volumes = [{ name: 'library', configMap: { name: 'library' } }];
const volumeMounts = [{ name: 'library', mountPath: '/library' }];

function addLibrary(podSpec) {
  Object.assign(podSpec.containers[0], { env, volumeMounts });
  return Object.assign(podSpec, { volumes });
}

function charmSpec(image) {
  const spec = CHARM.spec('charm', image, 1);
  for (const { template } of [spec.scheduler, spec.workers]) addLibrary(template.spec);
  return spec;
}

function dominoSpec(image) {
  const spec = DOMINO.spec('domino', image, 1);
  const mounts = { volumes, volumeMounts };
  return { ...spec, envVars: env, scheduler: mounts, worker: { ...spec.worker, ...mounts } };
}

/** It declares no port, moves the scheduler's routes, and has sidecars that must not become targets. */
function officialSpec(image) {
  const podSpec = (name, ...args) =>
    addLibrary({
      containers: [
        { name, image, args: ['dask', name, ...args], resources: SMALL },
        { name: 'sidecar', image, args: ['sleep', '3600'], ports: [{ containerPort: 9100 }] },
      ],
      terminationGracePeriodSeconds: 3,
    });
  return {
    scheduler: { spec: podSpec('scheduler', '--dashboard-prefix=/team'), service: {} },
    worker: { replicas: 1, spec: podSpec('worker', '--dashboard-address=:8788', '--nthreads=1') },
  };
}

async function podMonitorJobs() {
  const yaml = await cluster.helm([
    ...['template', RELEASE, repositoryPath('deploy/helm/tutti'), `--namespace=${RELEASE_NAMESPACE}`],
    ...['--set=metrics.dask.podMonitor.enabled=true', '--show-only=templates/dask-monitoring.yaml'],
  ]);
  return parseAllDocuments(yaml).flatMap((document) => jobsOfPodMonitor(document.toJS()));
}

function documentedJob() {
  const page = readFileSync(repositoryPath('docs/dask-monitoring.md'), 'utf8');
  return parse(/```yaml\n(- job_name.*?)```/s.exec(page)[1])[0];
}

/** Without the PodMonitors themselves, whose CRD this cluster lacks. */
const install = (isOn) =>
  cluster.installChart({
    controllers: ['dask'],
    values: { 'metrics.dask.scrapeAnnotations': isOn, 'extraArgs[0]': `--dask-pod-monitor=${isOn}` },
  });

const podUids = async () =>
  (await cluster.client.list(Pods, { namespace })).map(({ metadata }) => metadata.uid).sort();

/** Each series as its cluster, role, group and value. */
const shows = (query, expected) =>
  prometheus.waitUntil(async () => {
    const found = (await prometheus.query(query)).map(
      ({ labels, value }) =>
        `${labels.dask_cluster} ${labels.dask_role} ${labels.dask_worker_group ?? '-'} ${value}`,
    );
    expect(found.sort()).toEqual(expected);
  });

const SCHEDULERS = ['charm scheduler - 1', 'domino scheduler - 1', 'official scheduler - 1'];
const WORKERS = ['charm worker charm 1', 'domino worker domino 1', 'official worker official-default 1'];

builtInDescribe('Dask clusters that ran before scraping was switched on', 'a route to the pods', () => {
  let before;
  const clusters: DaskCluster[] = [];

  beforeAll(async () => {
    await install(false);
    namespace = await cluster.createNamespace();
    const wheel = readFileSync(await ensurePrometheusClient(), 'base64');
    await cluster.client.create(ConfigMaps, {
      metadata: { namespace, name: 'library' },
      binaryData: { 'prometheus_client.whl': wheel },
    });
    await Promise.all(
      [
        [CHARM, 'charm', charmSpec],
        [DOMINO, 'domino', dominoSpec],
        [OFFICIAL, 'official', officialSpec],
      ].map(async ([api, name, specOf]) => {
        const dask = new DaskCluster(cluster, namespace, api, name);
        await dask.apply(specOf(cluster.target.daskImage));
        clusters.push(dask);
        await dask.kubectl(
          'wait',
          `${api.resource.plural}.${api.resource.group}/${name}`,
          '--for=condition=Ready',
          '--timeout=240s',
        );
      }),
    );
    before = await podUids();
    await install(true);
    prometheus = await Prometheus.start(cluster, [...(await podMonitorJobs()), documentedJob()], {
      groups: [],
    });
  }, 720_000);

  // A namespace that is deleted with pods in it lingers for a part of their grace period, even after they have gone.
  afterAll(async () => {
    await Promise.all(clusters.map((dask) => dask.delete()));
    await Promise.all(clusters.map((dask) => dask.waitUntilGone()));
  });

  test.each([
    ['the PodMonitors', `job=~"${RELEASE_NAMESPACE}/.*"`],
    ['their annotations', 'job="dask"'],
  ])('are scraped once a pod by %s', async (_, job) => {
    const selector = `{${job},namespace="${namespace}"}`;
    await shows(`up${selector}`, [...SCHEDULERS, ...WORKERS].sort());
    await shows(`sum without (state) (dask_scheduler_workers${selector})`, SCHEDULERS);
    await shows(`dask_worker_threads${selector} > bool 0`, WORKERS);
  });

  test('keep their pods', async () => {
    expect(before).toHaveLength(6);
    expect(await podUids()).toEqual(before);
  });
});
