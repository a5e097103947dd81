// Schedulers that the manager cannot simply call. Each test starts from what the one before it left.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { eventually } from '@tutti/testing';
import type { Extras } from '../src/dask/apis.ts';
import { Journal } from '../src/dask/journal.ts';
import {
  apply,
  builtInDescribe,
  CHARM,
  DASK_APIS,
  type DaskApi,
  DaskCluster,
  DOMINO,
  OFFICIAL,
  SLOW,
  useCluster,
} from '../src/index.ts';
import { killLeader } from '../src/kill-leader.ts';

const PEM = '/tls/pem';
const cluster = useCluster();
const subjects = new Map<DaskApi, { dask: DaskCluster; journal: Journal }>();
const forEach = (step: (dask: DaskCluster, journal: Journal) => Promise<unknown>) =>
  Promise.all([...subjects.values()].map(({ dask, journal }) => step(dask, journal)));

const variables = (values: Record<string, string>) =>
  Object.entries(values).map(([name, value]) => ({ name, value }));
const flags = (path: string) => ['--tls-ca-file', path, `--tls-cert=${path}`, `--tls-key=${path}`];

/** Three ways to switch TLS on: flags, flags with a variable and an address of the user's own, and configuration alone. */
const TLS = new Map<DaskApi, Extras>([
  [
    OFFICIAL,
    {
      args: flags(PEM),
      env: variables({ DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: '["distributed.http.health"]' }),
    },
  ],
  [
    CHARM,
    { args: flags('$(PEM)'), env: variables({ PEM, DASK_SCHEDULER_ADDRESS: 'tls://dask-scheduler:8786' }) },
  ],
  [
    DOMINO,
    {
      env: variables({
        DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME: 'tls',
        DASK_DISTRIBUTED__COMM__TLS__CA_FILE: PEM,
        DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: PEM,
        DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: PEM,
      }),
    },
  ],
]);

async function selfSigned(): Promise<string> {
  const request = ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-subj', '/CN=dask', '-days', '1'];
  await cluster.sandbox.run('openssl', [...request, '-keyout', 'key', '-out', 'cert']);
  return ['cert', 'key'].map((name) => readFileSync(join(cluster.sandbox.folder, name), 'utf8')).join('');
}

const relaysOf = async ({ key: { namespace } }: DaskCluster) =>
  (await cluster.client.list(Pods, { namespace })).filter(({ metadata }) => metadata.name.endsWith('-relay'));

beforeAll(() => cluster.installChart({ controllers: ['dask'] }));

builtInDescribe('under mutual TLS', "the manager's process and a route to the pods", () => {
  beforeAll(async () => {
    const pem = await selfSigned();
    for (const api of DASK_APIS) {
      const namespace = await cluster.createNamespace();
      await apply(cluster, {
        apiVersion: 'v1',
        kind: 'Secret',
        metadata: { namespace, name: 'tls' },
        stringData: { pem },
      });
      const dask = Object.assign(new DaskCluster(cluster, namespace, api), { certificate: PEM });
      subjects.set(api, { dask, journal: new Journal(dask) });
    }
    const mounted = {
      volumes: [{ name: 'tls', secret: { secretName: 'tls' } }],
      volumeMounts: [{ name: 'tls', mountPath: '/tls' }],
    };
    await forEach((dask) => dask.create(3, undefined, { ...mounted, ...TLS.get(dask.api) }));
  });

  test('no HTTP route retires workers, a list of routes is kept to, and no relay runs at rest', async () => {
    await forEach(async (dask) => {
      const origin = `http://${(await dask.schedulerPod()).status!.podIP!}:8787`;
      const codeOf = async (path: string, init?: RequestInit) => (await fetch(origin + path, init)).status;
      expect(await codeOf('/api/v1/retire_workers', { method: 'POST', body: '{"n": 3}' })).toBe(404);
      expect(await codeOf('/json/counts.json')).toBe(dask.api === OFFICIAL ? 404 : 200);
      // A worker that ends while it starts has the scheduler asked for losses.
      await eventually(async () => expect(await relaysOf(dask)).toEqual([]), SLOW);
    });
  });

  test('an eviction and a scale-down lose nothing, with the manager killed midway', async () => {
    await forEach(async (dask, journal) => {
      await journal.scatter();
      const pods = await dask.pods('worker');
      await journal.occupy(pods);
      await dask.scale(2);
      await journal.waitUntilClosed(1);
    });
    await (
      await killLeader(cluster)
    )();
    await forEach(async (dask, journal) => {
      await journal.release();
      await dask.waitForWorkers(2);
      const [evicted] = await dask.pods('worker');
      await journal.occupy([evicted!]);
      await eventually(() => dask.evict(evicted!));
      await journal.waitUntilClosed(1);
      await journal.release();
      await dask.waitForWorkers(2);
      await journal.expectNothingLost();
    });
  });

  test('nor do a scale-down to the last worker and a rollout', async () => {
    await forEach(async (dask, journal) => {
      await dask.scale(1);
      await dask.waitForWorkers(1);
      await journal.occupy(await dask.pods('worker'));
      await dask.roll('33Mi');
      await journal.waitUntilClosed(1);
      await journal.release();
      await dask.waitForWorkers(1);
      await journal.expectNothingLost();
    });
  });

  test('the relays go again, and the manager was refused nothing', async () => {
    await forEach((dask) => eventually(async () => expect(await relaysOf(dask)).toEqual([]), SLOW));
    expect(await cluster.forbidden()).toEqual([]);
  });
});

describe('with a dashboard on loopback alone', () => {
  test('a scale-down keeps the data', async () => {
    const dask = new DaskCluster(cluster, await cluster.createNamespace(), OFFICIAL);
    const podSpec = (name: string, args: string[], more = {}) => ({
      containers: [{ name, image: cluster.target.daskImage, args: ['dask', name, ...args], ...more }],
    });
    const readinessProbe = { tcpSocket: { port: 8786 }, periodSeconds: 1 };
    await dask.apply({
      scheduler: {
        service: {},
        spec: podSpec('scheduler', ['--dashboard-address=127.0.0.1:8787'], { readinessProbe }),
      },
      worker: { replicas: 2, spec: podSpec('worker', ['--nthreads=1', '--no-nanny']) },
    });
    await dask.waitForWorkers(2);
    const { values } = await dask.scatter();
    await dask.scale(1);
    await dask.waitForWorkers(1);
    expect(await dask.gather()).toEqual(values);
  });
});
