import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  eventually,
  expectNoWritesAtRest,
  type Manager,
  repositoryPath,
  samplesFolder,
  SimulatedDask,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';
import { Autoscalers, DaskJobs, WorkerGroups } from '../src/apis/official/kinds.ts';
import { DominoSubject } from './support/domino.ts';
import { Site } from './support/official.ts';

const samples = samplesFolder();
let cluster: TestCluster;
let manager: Manager;

beforeAll(async () => {
  cluster = await startTestCluster({ controllers: ['dask'], workloads: [new SimulatedDask()] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

describe('the official API', () => {
  test('the example converges', async () => {
    const site = await Site.inNewNamespace(cluster, 'adaptive');
    await site.kubectl(
      'apply',
      '--validate=strict',
      '-f',
      repositoryPath('deploy/examples/dask-official.yaml'),
    );
    await site.kubectl(
      'wait',
      '--for=condition=Ready',
      '--timeout=90s',
      'dsk/adaptive',
      'daskautoscaler/adaptive',
    );
    await site.settles(1);
    await site.kubectl('delete', 'dsk/adaptive');
  });

  (samples ? test : test.skip)('every upstream sample applies unchanged and runs', async () => {
    const folder = join(samples!, 'dask/dask-kubernetes');
    const docs = await Site.inNewNamespace(cluster, 'simple');
    const tests = await Site.inNewNamespace(cluster, 'simple');
    // It names its namespace.
    const docsJob = new Site(cluster, 'default', 'simple-job');
    for (const file of readdirSync(folder)) {
      const site = file === 'docs-job.yaml' ? docsJob : file.startsWith('docs-') ? docs : tests;
      await site.kubectl('apply', '--validate=strict', '-f', join(folder, file));
    }
    await docs.reaches(Autoscalers, 'simple', 'Running');
    await docs.settles(2, 'highmem');
    await tests.settles(2);
    const [named] = await tests.settles(1, 'additional');
    expect(named?.spec.containers[0]?.env?.filter(({ name }) => name === 'DASK_WORKER_NAME')).toEqual([
      { name: 'DASK_WORKER_NAME', value: 'test-worker' },
    ]);
    await docsJob.reaches(DaskJobs, 'simple-job', 'Running');
    for (const job of ['simple-job', 'failed-job']) await tests.reaches(DaskJobs, job, 'Running');
    await docs.kubectl('delete', 'dsk/simple');
    await docs.isGone(WorkerGroups, 'simple-highmem');
    await eventually(async () => expect(await docs.pods('worker')).toEqual([]));
  });
});

describe("Domino's API", () => {
  async function applied(file: string, ...flags: string[]): Promise<DominoSubject> {
    const subject = await DominoSubject.inNewNamespace(cluster, 'example');
    const command = ['apply', '--validate=strict', `--namespace=${subject.key.namespace}`, ...flags];
    await cluster.kubectl([...command, '--filename=-'], readFileSync(file, 'utf8'));
    return subject;
  }

  (samples ? test : test.skip).each([[[]], [['--server-side']]])(
    "upstream's sample applies unchanged with %j, and gets the defaults",
    async (flags) => {
      const file = join(samples!, 'dask/domino/distributed-compute_v1alpha1_daskcluster.yaml');
      const subject = await applied(file, ...flags);
      await subject.settles(1);
      const { spec, status } = await subject.read();
      expect(spec).toMatchObject({
        ...{ schedulerPort: 8786, dashboardPort: 8787, workerPort: 3000, nannyPort: 3001 },
        image: { repository: 'daskdev/dask', tag: '2021.7.2', pullPolicy: 'IfNotPresent' },
        networkPolicy: {
          enabled: true,
          clientLabels: { 'dask-client': 'true' },
          dashboardLabels: { 'dask-client': 'true' },
        },
        podSecurityContext: { runAsUser: 65_534 },
        worker: { replicas: 1, resources: { requests: { cpu: '250m', memory: '250Mi' } } },
      });
      expect(status).toMatchObject({
        clusterStatus: 'Running',
        startTime: expect.any(String),
        nodes: ['example-dask-scheduler-0', 'example-dask-worker-0'],
      });
      expect(await cluster.kubectl(['get', 'dask', '--namespace', subject.key.namespace])).toMatch(
        /example +1 +Running +\S+ +docker\.io\/daskdev\/dask:2021\.7\.2 +True/,
      );
    },
  );

  test('the example becomes Ready', async () => {
    await (await applied(repositoryPath('deploy/examples/dask-domino.yaml'))).settles(3);
  });
});

test('nothing is written at rest', () => expectNoWritesAtRest(cluster, manager));
