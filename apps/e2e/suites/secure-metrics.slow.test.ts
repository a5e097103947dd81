import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { chartArguments, RELEASE, RELEASE_NAMESPACE } from '@tutti/testing';
import { parse } from 'yaml';
import { apply, builtInDescribe, useCluster } from '../src/index.ts';
import { ANNOTATED_PODS, jobsOf, Prometheus, type ScrapeJob } from '../src/prometheus.ts';

const OWN_TOKEN = '/var/run/secrets/kubernetes.io/serviceaccount/token';
const SECRET = 'metrics-tls';

const cluster = useCluster();
let namespace: string, reader: string, stranger: string;

const install = (values: object) =>
  cluster.installChart({
    controllers: ['podgroup'],
    values: {
      namespaces: [namespace],
      'metrics.scrapeAnnotations': true,
      'metrics.secure.enabled': true,
      'metrics.secure.readers': [{ namespace, name: 'prometheus' }],
      ...values,
    },
  });
const helmTest = () => cluster.helm(['test', RELEASE, '--namespace', RELEASE_NAMESPACE, '--logs']);

/** The job that the Prometheus Operator would make of the chart's ServiceMonitor. */
async function jobOf(name: string, values: object, contents: Record<string, string>): Promise<ScrapeJob> {
  const [, , ...releaseAndValues] = chartArguments(['podgroup'], {
    'metrics.secure.enabled': true,
    'metrics.serviceMonitor.enabled': true,
    ...values,
  });
  const yaml = await cluster.helm(['template', ...releaseAndValues, '--show-only=templates/monitoring.yaml']);
  const files = Object.entries(contents).map(([source, text], index) => {
    const path = join(cluster.sandbox.folder, `${name}-${index}`);
    writeFileSync(path, text);
    return [source, path];
  });
  return { ...jobsOf(parse(yaml), Object.fromEntries(files))[0]!, job_name: name };
}

/** Waits until the last scrape of both replicas has ended so. */
function expectScrapes(prometheus: Prometheus, scrapePool: string, error?: string): Promise<void> {
  const target = error ? { health: 'down', lastError: expect.stringContaining(error) } : { health: 'up' };
  return prometheus.waitUntil(async () => {
    const { activeTargets } = await prometheus.api<{ activeTargets: { scrapePool: string }[] }>('targets');
    expect(activeTargets.filter((one) => one.scrapePool === scrapePool)).toMatchObject([target, target]);
  });
}

/** Puts a certificate from a new CA into the Secret, laid out as cert-manager does. Returns the CA. */
async function issueCertificate(): Promise<string> {
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1';
  const openssl = (line: string) => cluster.sandbox.run('openssl', `${request} ${line}`.split(' '));
  await openssl('-subj /CN=ca -keyout ca.key -out ca.crt');
  await openssl(
    `-subj /CN=metrics -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt -addext subjectAltName=DNS:${RELEASE}-metrics.${RELEASE_NAMESPACE}.svc`,
  );
  const read = (name: string) => readFileSync(join(cluster.sandbox.folder, name), 'utf8');
  await apply(cluster, {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { namespace: RELEASE_NAMESPACE, name: SECRET },
    type: 'kubernetes.io/tls',
    stringData: Object.fromEntries(['ca.crt', 'tls.crt', 'tls.key'].map((name) => [name, read(name)])),
  });
  return read('ca.crt');
}

builtInDescribe('with metrics.secure', 'a route to the pods', () => {
  beforeAll(async () => {
    namespace = await cluster.createNamespace();
    const tokenOf = async (name: string) =>
      (await cluster.kubectl(['create', 'token', name, `--namespace=${namespace}`])).trim();
    await cluster.kubectl(['create', 'serviceaccount', 'prometheus', `--namespace=${namespace}`]);
    [reader, stranger] = [await tokenOf('prometheus'), await tokenOf('default')];
  });

  test('and a self-signed certificate, a reader scrapes both replicas, and nobody else does', async () => {
    await install({});
    const job = await jobOf('reader', {}, { [OWN_TOKEN]: reader });
    const anonymous = { ...ANNOTATED_PODS, job_name: 'anonymous', tls_config: job.tls_config };
    const annotated = { ...anonymous, job_name: 'annotated', authorization: job.authorization };
    const jobs = [job, await jobOf('stranger', {}, { [OWN_TOKEN]: stranger }), anonymous, annotated];
    const prometheus = await Prometheus.start(cluster, jobs, {});
    await expectScrapes(prometheus, 'reader');
    await expectScrapes(prometheus, 'annotated');
    await expectScrapes(prometheus, 'stranger', '403');
    await expectScrapes(prometheus, 'anonymous', '401');
    await prometheus.waitUntil(async () => {
      const samples = await prometheus.query(`sort(tutti_leading{job="${RELEASE}-metrics"})`);
      expect(samples.map(({ value }) => value)).toEqual([0, 1]);
    });
    expect(await helmTest()).toMatch(/https:.* answers, and a replica holds the lease/);
  });

  test('and a Secret, Prometheus verifies the certificate, and sees it rotated with no restart', async () => {
    const values = {
      'metrics.secure.certificateSecret': SECRET,
      'metrics.serviceMonitor.tokenSecret': 'scraper',
    };
    const jobTrusting = (name: string, ca: string) =>
      jobOf(name, values, { 'scraper/token': reader, [`${SECRET}/ca.crt`]: ca });
    const old = await jobTrusting('old', await issueCertificate());
    await install(values);
    await expectScrapes(await Prometheus.start(cluster, [old], {}), 'old');
    expect(await helmTest()).toMatch(/https:.* answers, and a replica holds the lease/);

    const rotated = await jobTrusting('rotated', await issueCertificate());
    // A change to a pod has the kubelet update its volumes now, and not within a minute.
    const selector = '--selector=app.kubernetes.io/name=tutti';
    await cluster.kubectl(['annotate', 'pods', selector, `--namespace=${RELEASE_NAMESPACE}`, 'rotated=true']);
    await expectScrapes(await Prometheus.start(cluster, [rotated], {}), 'rotated');
    // Another Prometheus, since a connection that is open keeps its certificate.
    await expectScrapes(await Prometheus.start(cluster, [old], {}), 'old', 'unknown authority');
    const restarts = (await cluster.managerPods()).map(
      (pod) => pod.status?.containerStatuses?.[0]?.restartCount,
    );
    expect(restarts).toEqual([0, 0]);
    expect(await cluster.forbidden()).toEqual([]);
  });
});
