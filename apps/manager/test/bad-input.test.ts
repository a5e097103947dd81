import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { CustomResourceDefinitions, Namespaces, Pods, resourceName } from '@tutti/kube';
import { withAllFeatures } from '@tutti/runtime';
import {
  buildPod,
  eventsOf,
  eventually,
  findCondition,
  kubernetesAtLeast,
  SimulatedDask,
  SimulatedWorkers,
  startTestCluster,
} from '@tutti/testing';
import { CONTROLLERS } from '../src/controllers.ts';
import { expectReady, podsIn } from './fixtures.ts';

const HUGE = 2_000_000_000;
const KINDS = CONTROLLERS.flatMap((controller) => withAllFeatures(controller).kinds);
const kindOf = (prefix) => KINDS.find((kind) => resourceName(kind).startsWith(prefix));

const Quotas = {
  group: '',
  version: 'v1',
  kind: 'ResourceQuota',
  plural: 'resourcequotas',
  namespaced: true,
};

const podOf = (name) => ({ containers: [{ name, image: 'simulated:1' }] });
const datasource = { drive_name: 'driver', url: 'jdbc:test', username: 'user', password: 'password' };
const server = { replicas: 1, version: '3.2.2', datasource };
const worker = { replicas: 1, spec: podOf('worker') };
const daskCluster = { scheduler: { spec: podOf('scheduler'), service: {} }, worker };
const commands = [{ wait: { seconds: 2 } }];

/** Each kind, with a spec that works. */
const SUBJECTS = {
  charm: [
    'clusters.dask',
    {
      scheduler: { template: { spec: podOf('scheduler') } },
      workers: { replicas: 1, template: { spec: podOf('worker') } },
    },
  ],
  domino: [
    'daskclusters.distributed',
    { worker: { replicas: 1, resources: { requests: { cpu: '1m', memory: '1Mi' } } } },
  ],
  official: ['daskclusters.kubernetes', daskCluster],
  workergroup: ['daskworkergroups', { cluster: 'official', worker }],
  autoscaler: ['daskautoscalers', { cluster: 'official' }],
  job: ['daskjobs', { job: { spec: podOf('runner') }, cluster: { spec: daskCluster } }],
  podgroup: ['podgroups.scheduling.x-k8s', { minMember: 1 }],
  legacy: ['podgroups.scheduling.sigs', { minMember: 1 }],
  dsworker: ['dsworkers', server],
  dsmaster: ['dsmasters', server],
  dsapi: ['dsapis', server],
  dsalert: ['dsalerts', server],
  task: ['runtimetasks', { nodeName: 'node-1', commands }],
  taskgroup: [
    'runtimetaskgroups',
    {
      selector: { matchLabels: { a: 'b' } },
      template: { metadata: { labels: { a: 'b' } }, spec: { commands } },
    },
  ],
  operation: ['operations', { renewCertificates: {} }],
};

/** A copy with the value at a dotted path. */
function withField(object, path, value) {
  if (path === '') return value;
  const [first, ...rest] = path.split('.');
  return { ...object, [first]: withField(object?.[first], rest.join('.'), value) };
}

const many = (length, entry) => Array(length).fill(entry);
const labels = Object.fromEntries(many(1001, '').map((value, index) => [`label-${index}`, value]));

const REPLICAS = [
  ['charm', 'workers.replicas'],
  ['domino', 'worker.replicas'],
  ['official', 'worker.replicas'],
  ['workergroup', 'worker.replicas'],
  ['dsworker', 'replicas'],
];

/** The subject, a field, and its value. */
const PAST_A_LIMIT = [
  ...REPLICAS.map((row) => [...row, HUGE]),
  ['job', 'cluster.spec.worker.replicas', HUGE],
  ['autoscaler', 'minimum', HUGE],
  ['domino', 'autoscaling.maxReplicas', HUGE],
  ['podgroup', 'minMember', HUGE],
  ['legacy', 'minMember', HUGE],
  ['dsmaster', 'hpa.max_replicas', HUGE],
  ['dsapi', 'replicas', HUGE],
  ['dsalert', 'rollout.maxSurge', HUGE],
  ['dsworker', 'pod.labels', labels],
  ['official', 'worker.spec.containers', many(1001, { name: 'worker' })],
  ['task', 'commands', many(101, { pass: {} })],
  ['taskgroup', 'nodeNames', many(10_001, 'a')],
  ['operation', 'renewCertificates.commands', many(1001, 'all')],
];

const MALFORMED = [
  ['official', '', undefined],
  ['dsworker', '', undefined],
  ['charm', 'workers.template', 'worker'],
  ['domino', 'image.tag', 7],
  ['official', 'scheduler', undefined],
  ['workergroup', 'worker', undefined],
  ['autoscaler', 'cooldownSeconds', 'long'],
  ['job', 'job', undefined],
  ['podgroup', 'minMember', '1'],
  ['legacy', 'minResources.cpu', `${'1'.repeat(500_000)} cores`],
  ['dsworker', 'datasource.url', 5],
  ['dsmaster', 'pod.envs', { A: 'b' }],
  ['dsapi', 'datasource', undefined],
  ['dsalert', 'deployment.initContainers', 7],
  ['task', 'commands', 'pass'],
  ['taskgroup', 'template', undefined],
  ['operation', 'paused', 'no'],
];

const BAD_NAMES = [
  ['charm', 'x'.repeat(54)],
  ['domino', 'x'.repeat(38)],
  ['official', 'a.b'],
  ['job', 'y'.repeat(54)],
  ['workergroup', 'x'.repeat(64)],
];

const dask = new SimulatedDask();
const actuators = new SimulatedWorkers();
let cluster, manager;
let serial = 0;

beforeAll(async () => {
  cluster = await startTestCluster({ agent: {}, workloads: [dask, actuators] });
  manager = await cluster.startManager();
});
afterAll(() => cluster.stop());

/** Returns a handle on the object. */
async function create(namespace, subject, { name = subject, field, value, finalizers } = {}) {
  const [prefix, valid] = SUBJECTS[subject];
  const kind = kindOf(prefix);
  const metadata = kind.namespaced ? { namespace, name } : { name: `${name}-${++serial}` };
  const spec = field !== undefined ? withField(valid, field, value) : valid;
  await cluster.client.create(kind, { metadata: { ...metadata, finalizers }, spec });
  return {
    kind,
    metadata,
    read: () => cluster.client.find(kind, metadata),
    set: (path, to) => cluster.client.patch(kind, metadata, { spec: withField({}, path, to) }),
  };
}

const ready = (object) => expectReady(cluster, object.kind, object);

function blocked(object, reason, text = '') {
  return eventually(async () =>
    expect({ ...object.metadata, ...findCondition(await object.read(), 'Ready') }).toMatchObject({
      ...object.metadata,
      status: 'False',
      reason,
      message: expect.stringContaining(text),
    }),
  );
}

/** Before 1.33, the API server takes no status for an object that breaks any of its CRD's rules. */
async function explained(object, reason, text) {
  if (kubernetesAtLeast(33)) return blocked(object, reason, text);
  await eventually(async () => {
    const stored = await object.read();
    expect([findCondition(stored, 'Ready'), ...(await eventsOf(cluster.client, stored))]).toContainEqual(
      expect.objectContaining({ reason, message: expect.stringContaining(text) }),
    );
  });
}

const gatedMember = (namespace, group) =>
  cluster.client.create(
    Pods,
    buildPod(
      { namespace, name: `${group}-member`, labels: { 'scheduling.x-k8s.io/pod-group': group } },
      { schedulingGates: [{ name: 'tutti.operator/gang' }] },
    ),
  );

/** One new object for each controller becomes Ready. */
async function expectNeighboursToConverge() {
  const namespace = await cluster.createNamespace();
  const subjects = ['charm', 'podgroup', 'dsworker', 'task'];
  const neighbours = await Promise.all(subjects.map((subject) => create(namespace, subject)));
  await gatedMember(namespace, 'podgroup');
  await Promise.all(neighbours.map(ready));
  expect(await manager.metric('controller_runtime_reconcile_panics_total')).toBe(0);
}

const podUidsIn = async (namespace) => (await podsIn(cluster, namespace)).map(({ metadata }) => metadata.uid);

test('every kind has a subject here', () => {
  expect(new Set(Object.values(SUBJECTS).map(([prefix]) => kindOf(prefix)))).toEqual(new Set(KINDS));
});

describe('limits and looser schemas', () => {
  let namespace, running;
  beforeAll(async () => {
    namespace = await cluster.createNamespace();
    running = await Promise.all(
      // The group is in a cluster that stays valid.
      REPLICAS.map(([subject]) =>
        create(namespace, subject, {
          name: `old-${subject}`,
          ...(subject === 'workergroup' && { field: 'cluster', value: 'official' }),
        }),
      ),
    );
    await Promise.all([...running, await create(namespace, 'official')].map(ready));
  });

  test('the API server refuses what is past a limit, and names the field', async () => {
    for (const [subject, field, value] of PAST_A_LIMIT) {
      const refused = create(namespace, subject, { name: 'refused', field, value });
      await expect(refused).rejects.toThrow(`spec.${field}`);
    }
    for (const [subject, name] of BAD_NAMES)
      await expect(create(namespace, subject, { name })).rejects.toThrow('metadata.name must have');
    await expect(create(namespace, 'job', { field: '' })).rejects.toThrow('spec is required');
    for (const { kind, metadata } of running)
      await expect(cluster.client.setScale(kind, metadata, HUGE)).rejects.toThrow('or equal to 10000');
  });

  test('what a looser schema let in is explained, keeps its pods, harms no other, and can be deleted', async () => {
    const pods = await podUidsIn(namespace);
    await manager.stop();
    const restore = await loosenSchemas();
    const faults = [];
    for (const [index, [subject, field, value]] of [...PAST_A_LIMIT, ...MALFORMED].entries()) {
      const options = { name: `bad-${index}`, field, value, finalizers: upstreamFinalizers(subject) };
      faults.push([
        await eventually(() => create(namespace, subject, options)),
        'InvalidSpec',
        `spec.${field}`,
      ]);
    }
    for (const [subject, name] of BAD_NAMES)
      faults.push([await create(namespace, subject, { name }), 'InvalidName', 'metadata.name']);
    for (const [index, object] of running.entries()) {
      await cluster.client.setScale(object.kind, object.metadata, HUGE);
      faults.push([object, 'InvalidSpec', `spec.${REPLICAS[index][1]}`]);
    }
    const stray = await create(namespace, 'workergroup', { name: 'stray', field: 'cluster', value: 'a.b' });
    faults.push([stray, 'ClusterInvalid', 'metadata.name']);
    // Were this gang queued, it would be first for ever.
    const gang = await create(namespace, 'podgroup', { name: 'gang', field: 'minResources', value: 'lots' });
    faults.push([gang, 'InvalidSpec', 'spec.minResources']);
    pods.push((await gatedMember(namespace, 'gang')).metadata.uid);
    const unwritable = await create(namespace, 'autoscaler', { field: 'maximum', value: 'many' });
    await restore();

    manager = await cluster.startManager();
    for (const fault of faults) await explained(...fault);
    const misnamed = await cluster.client.get(kindOf('daskclusters.kubernetes'), { namespace, name: 'a.b' });
    expect(misnamed.status.phase).toBe('Error');
    await expectNeighboursToConverge();
    // Its field breaks a rule of the CRD, so the API server takes no status for it.
    await eventually(async () =>
      expect(await eventsOf(cluster.client, await unwritable.read())).toMatchObject([
        { reason: 'InvalidSpec', message: expect.stringContaining('spec.maximum') },
      ]),
    );
    await cluster.client.delete(unwritable.kind, unwritable.metadata);
    await manager.idle();
    expect(manager.logs.filter(({ level }) => level === 'error')).toEqual([]);
    expect((await podUidsIn(namespace)).sort()).toEqual(pods.sort());

    for (const [{ kind, metadata }] of faults) await cluster.client.delete(kind, metadata);
    for (const [object] of faults) await eventually(async () => expect(await object.read()).toBeUndefined());
  });

  function upstreamFinalizers(subject) {
    if (subject.startsWith('ds')) return ['github.com.apache.dolphinscheduler-operator'];
    if (subject === 'domino') return ['daskcluster.distributed-compute.dominodatalab.com/statusupdate'];
    return kindOf(SUBJECTS[subject][0]).group === 'kubernetes.dask.org'
      ? ['kopf.zalando.org/KopfFinalizerMarker']
      : [];
  }

  /** Lets every kind store anything. Returns the undo, which waits until the API server enforces it. */
  async function loosenSchemas() {
    const setSchema = ({ metadata }, value) =>
      cluster.client.patch(CustomResourceDefinitions, metadata, [
        { op: 'replace', path: '/spec/versions/0/schema', value },
      ]);
    const crds = await cluster.client.list(CustomResourceDefinitions);
    const loose = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    for (const crd of crds) await setSchema(crd, loose);
    return async () => {
      for (const crd of crds) await setSchema(crd, crd.spec.versions[0].schema);
      for (const kind of KINDS) {
        const { group, version, plural, namespaced } = kind;
        const path = `/apis/${group}/${version}/${namespaced ? `namespaces/${namespace}/` : ''}${plural}`;
        const body = {
          apiVersion: `${group}/${version}`,
          kind: kind.kind,
          metadata: { name: 'probe' },
          spec: 1,
        };
        const probe = { method: 'POST', path, query: { dryRun: 'All' }, body };
        await eventually(() =>
          expect(cluster.client.request(probe)).rejects.toThrow('must be of type object'),
        );
      }
    };
  }
});

test('a task for a node that cannot exist says so', async () => {
  const task = await create('', 'task', { field: 'nodeName', value: 'a/b' });
  await blocked(task, 'NodeNotFound', 'a/b');
});

describe('a namespace that refuses pods, or a workload that answers rubbish', () => {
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

  async function withSchedulerAnswering(body, reason, text) {
    const object = await inNamespaceOfItsOwn('charm');
    const pods = await podUidsIn(object.metadata.namespace);
    const scheduler = dask.schedulerOf(object.metadata);
    scheduler.intercept = () => ({ code: 200, body });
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

  test('each gives its cause, is not retried in a hot loop, and holds up no neighbour', async () => {
    const objects = await Promise.all([
      // The refusal of a Deployment's pod is known from its status.
      underFullQuota('job', 'FailedCreate'),
      underFullQuota('dsmaster', 'QuotaExceeded'),
      inTerminatingNamespace('dsworker', 'replicas'),
      inTerminatingNamespace('official', 'worker.replicas'),
      withSchedulerAnswering(
        `{"workers":[${'{},'.repeat(5_000_000)}{}]}`,
        'SchedulerError',
        'Dask would not',
      ),
      withSchedulerAnswering(' '.repeat(2 ** 24 + 1), 'SchedulerUnreachable', 'larger than 16777216 bytes'),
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
      expect(requests.filter(({ namespace }) => namespace === metadata.namespace).length).toBeLessThan(
        allowed,
      );
      expect(calls()[index] - before.calls[index]).toBeLessThan(allowed);
    }
    expect((await reconciles()) - before.reconciles).toBeLessThan(objects.length * allowed);
  });
});
