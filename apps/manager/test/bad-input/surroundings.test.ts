// Namespaces that refuse pods, and workloads that answer rubbish.
import { expect, test } from '@jest/globals';
import { Namespaces } from '@tutti/kube';
import { buildPod, DaskRawAnswer, eventually } from '@tutti/testing';
import { podsIn } from '../fixtures.ts';
import {
  actuators,
  blocked,
  cluster,
  create,
  dask,
  expectNeighboursToConverge,
  manager,
  podUidsIn,
  ready,
  useCluster,
} from './subjects.ts';

const Quotas = {
  group: '',
  version: 'v1',
  kind: 'ResourceQuota',
  plural: 'resourcequotas',
  namespaced: true,
};

useCluster();

async function inNamespaceOfItsOwn(subject, options?) {
  const object = await create(await cluster.createNamespace(), subject, options);
  await ready(object);
  return object;
}

async function underFullQuota(subject, reason) {
  const namespace = await cluster.createNamespace();
  const spec = { hard: { pods: '0' } };
  const { metadata } = await cluster.client.create(Quotas, { metadata: { namespace, name: 'few' }, spec });
  await eventually(async () =>
    expect((await cluster.client.get(Quotas, metadata)).status.used).toBeDefined(),
  );
  const object = await create(namespace, subject);
  await blocked(object, reason, 'exceeded quota: few');
  return object;
}

async function inTerminatingNamespace(subject, replicas) {
  const object = await inNamespaceOfItsOwn(subject);
  const key = { name: object.metadata.namespace };
  // With a finalizer of ours in place of its own, Kubernetes leaves the contents: the moment before they go lasts.
  const held = await cluster.client.patch(Namespaces, key, {
    metadata: { finalizers: ['example.com/hold'] },
  });
  const path = `/api/v1/namespaces/${key.name}/finalize`;
  await cluster.client.request({ method: 'PUT', path, body: { ...held, spec: { finalizers: [] } } });
  await cluster.client.delete(Namespaces, key);
  await eventually(async () => {
    const body = { apiVersion: 'v1', kind: 'Pod', ...buildPod({ name: 'probe' }) };
    const probe = {
      method: 'POST',
      path: `/api/v1/namespaces/${key.name}/pods`,
      query: { dryRun: 'All' },
      body,
    };
    await expect(cluster.client.request(probe)).rejects.toThrow('being terminated');
  });
  await object.set(replicas, 2);
  await blocked(object, 'NamespaceTerminating', 'being terminated');
  return object;
}

/** A list of empty maps takes a byte for each in msgpack. Made by hand, as it is sent at every try. */
function emptyMaps(count) {
  const message = Buffer.alloc(24 + 5 + count, 0x80);
  [16 + 5 + count, 1, 5 + count].forEach((word, index) => message.writeBigUInt64LE(BigInt(word), index * 8));
  message.writeUInt32BE(count, message.writeUInt8(0xdd, 24));
  return new DaskRawAnswer(message);
}

async function withSchedulerAnswering(answer, reason, text) {
  const object = await inNamespaceOfItsOwn('charm');
  const pods = await podUidsIn(object.metadata.namespace);
  const scheduler = dask.schedulerOf(object.metadata);
  scheduler.intercept = () => answer;
  await object.set('workers.replicas', 0);
  await blocked(object, reason, text);
  expect(await podUidsIn(object.metadata.namespace)).toEqual(pods);
  return { ...object, calls: () => scheduler.requests.length };
}

async function withWorkerAnswering(page) {
  const object = await inNamespaceOfItsOwn('dsworker');
  const [{ metadata }] = await podsIn(cluster, object.metadata.namespace);
  actuators.pages.set(metadata.name, page);
  await object.set('replicas', 0);
  await blocked(object, 'WaitingForIdle', 'its load cannot be read');
  return { ...object, calls: () => actuators.calls.filter((name) => name === metadata.name).length };
}

test('a refusing namespace or a rubbish answer gives its cause, is not retried in a hot loop, and holds up no neighbour', async () => {
  const objects = await Promise.all([
    // The refusal of a Deployment's pod is known from its status.
    underFullQuota('job', 'FailedCreate'),
    underFullQuota('dsmaster', 'QuotaExceeded'),
    inTerminatingNamespace('dsworker', 'replicas'),
    inTerminatingNamespace('official', 'worker.replicas'),
    withSchedulerAnswering(emptyMaps(5_000_000), 'SchedulerError', 'too many values'),
    withSchedulerAnswering(' '.repeat(2 ** 24 + 1), 'SchedulerError', 'more than 16 MiB'),
    withWorkerAnswering(`ds_task_running 0\n${' '.repeat(2 ** 22)}`),
  ]);

  const reconciles = () => manager.metric('controller_runtime_reconcile_total');
  const calls = () => objects.map((object) => object.calls?.() ?? 0);
  const before = {
    since: await cluster.audit.mark(),
    time: Date.now(),
    calls: calls(),
    reconciles: await reconciles(),
  };
  await expectNeighboursToConverge();
  const requests = await cluster.audit.requests(before);
  // What is left of a backoff, and a poll. A hot loop makes that many tries in well under a second.
  const allowed = 30 + (Date.now() - before.time) / 1000;
  for (const [index, { metadata }] of objects.entries()) {
    expect(requests.filter(({ namespace }) => namespace === metadata.namespace).length).toBeLessThan(allowed);
    expect(calls()[index] - before.calls[index]).toBeLessThan(allowed);
  }
  expect((await reconciles()) - before.reconciles).toBeLessThan(objects.length * allowed);
});
