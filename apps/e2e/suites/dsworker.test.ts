import { beforeAll, expect, test } from '@jest/globals';
import { Pods } from '@tutti/kube';
import { DSWORKER_IMAGE, eventually } from '@tutti/testing';
import {
  apply,
  builtInTest,
  isReady,
  SLOW,
  testPermissionsAlone,
  useCluster,
  waitUntilReady,
} from '../src/index.ts';

const cluster = useCluster();
let namespace: string;

const kubectl = (...args: string[]) => cluster.kubectl(['--namespace', namespace, ...args]);
const pods = () => cluster.client.list(Pods, { namespace });

beforeAll(async () => {
  await cluster.installChart({ controllers: ['dsworker'] });
  namespace = await cluster.createNamespace();
});

test('a DSWorker gets its pods', async () => {
  const [repository, version] = DSWORKER_IMAGE.split(':');
  await kubectl('create', 'secret', 'generic', 'database', '--from-literal=password=unused');
  await apply(cluster, {
    apiVersion: 'ds.apache.dolphinscheduler.dev/v1alpha1',
    kind: 'DSWorker',
    metadata: { namespace, name: 'etl' },
    spec: {
      replicas: 2,
      repository,
      version,
      zookeeper_connect: 'zookeeper:2181',
      datasource: {
        drive_name: 'org.postgresql.Driver',
        url: 'jdbc:postgresql://postgres:5432/dolphinscheduler',
        username: 'dolphinscheduler',
        password_secret_ref: { name: 'database', key: 'password' },
      },
    },
  });
  await eventually(async () => expect(await pods()).toHaveLength(2));
});

builtInTest(
  'it gets Ready, scales down, and replaces its pod after an edit',
  'the stand-in worker image',
  async () => {
    await waitUntilReady(cluster, 'dsworker', { namespace, name: 'etl' });

    await kubectl('scale', 'dsworker/etl', '--replicas=1');
    await eventually(async () => expect((await pods()).map(isReady)).toEqual([true]), SLOW);
    const [old] = await pods();

    await kubectl(
      'patch',
      'dsworker/etl',
      '--type=merge',
      '--patch={"spec":{"zookeeper_connect":"other:2181"}}',
    );
    await eventually(async () => {
      const now = await pods();
      expect(now.map(isReady)).toEqual([true]);
      expect(now[0]!.metadata.uid).not.toBe(old!.metadata.uid);
    }, SLOW);
  },
);

test('its deletion waits for its pods', async () => {
  await kubectl('delete', 'dsworker/etl', '--timeout=120s');
  expect(await pods()).toEqual([]);
});

testPermissionsAlone(cluster, 'dsworker');
