import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { ConfigMaps, Deployments, isConflict, ServiceAccounts, Services } from '@tutti/kube';
import { buildPod, startTestCluster, startWebhook } from '@tutti/testing';
import { Children, controllerReference, crdOf, isControlledBy } from '../src/index.ts';
import { Widgets } from './widgets.ts';

let cluster, namespace, context, written, warnings, widget, key;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [], crds: [crdOf(Widgets)] });
});
afterAll(() => cluster.stop());
beforeEach(async () => {
  namespace = await cluster.createNamespace();
  key = { namespace, name: 'child' };
  [written, warnings] = [[], []];
  context = { client: as('tutti').scoped({ afterWrite: ({ verb }) => written.push(verb) }) };
  widget = await createWidget('widget');
});

const as = (fieldManager) => cluster.client.scoped({ fieldManager });
const createWidget = (name) => cluster.client.create(Widgets, { metadata: { name, namespace }, spec: {} });
const conflicts = (promise) => promise.then(() => false, isConflict);

/** With a new writer each time, as after a restart. Kubernetes' own controllers may overtake a write. */
async function ensure(kind, wanted, more = {}) {
  const events = { warning: (_owner, reason, message) => warnings.push(`${reason}: ${message}`) };
  const plan = { ownerKind: Widgets, owner: widget, kind, name: 'child', ...more };
  for (let tries = 1; ; tries++) {
    const [writes, told] = [written.length, warnings.length];
    try {
      return await new Children(events).ensure(context, {
        ...plan,
        wanted: () => ({ metadata: {}, ...wanted }),
      });
    } catch (error) {
      if (!isConflict(error) || more.cache || tries === 20) throw error;
      [written.length, warnings.length] = [writes, told];
    }
  }
}

const deployment = (container = {}, spec = {}) => ({
  spec: {
    replicas: 0,
    selector: { matchLabels: { a: 'b' } },
    template: buildPod({ labels: { a: 'b' } }, {}, { name: 'main', image: 'app:1', ...container }),
    ...spec,
  },
});
const editPod = (manager, spec) =>
  as(manager).strategicMerge(Deployments, key, { spec: { template: { spec } } });
const containersOf = (stored) => stored.spec.template.spec.containers;
const env = (...names) => ({ env: names.map((name) => ({ name, value: name.toLowerCase() })) });
const service = (spec = {}) => ({
  spec: { selector: { a: 'b' }, ports: [{ name: 'web', port: 80 }], ...spec },
});

describe('what the spec decides', () => {
  test("the server's defaults and spelling cause no second write", async () => {
    const wanted = deployment({
      env: [{ name: 'A', value: '' }],
      resources: { limits: { cpu: 0.5, memory: '1.5Gi' } },
    });
    await ensure(Deployments, wanted);
    await ensure(Deployments, wanted);
    await ensure(Services, service({ clusterIP: '', ports: [{ port: 80, targetPort: 0 }] }));
    await ensure(Services, service({ clusterIP: '', ports: [{ port: 80, targetPort: 0 }] }));
    expect([written, warnings]).toEqual([['create', 'create'], []]);
  });

  test('fields, labels and list items that are no longer wanted go, and the order follows the spec', async () => {
    const probe = { readinessProbe: { httpGet: { port: 80 } } };
    const first = deployment({ ...env('A', 'B', 'C'), ...probe, args: ['x', 'y'] });
    await ensure(Deployments, { ...first, metadata: { labels: { old: '1', kept: '1' } } });
    const second = deployment({ ...env('C', 'A'), readinessProbe: { tcpSocket: { port: 80 } }, args: ['y'] });
    const stored = await ensure(Deployments, { ...second, metadata: { labels: { kept: '1' } } });
    expect(stored.metadata.labels).toEqual({ kept: '1' });
    expect(containersOf(stored)).toMatchObject([{ ...env('C', 'A'), args: ['y'] }]);
    expect(containersOf(stored)[0].readinessProbe).not.toHaveProperty('httpGet');
    expect((await ensure(ConfigMaps, { data: { a: '1' } })).data).toEqual({ a: '1' });
    expect(await ensure(ConfigMaps, {})).not.toHaveProperty('data');
    expect(warnings).toEqual([]);
  });

  test('a variable that is listed twice, which server-side apply would refuse, can be edited', async () => {
    const twice = (value) => ({
      env: [
        { name: 'A', value: '1' },
        { name: 'A', value },
      ],
    });
    await ensure(Deployments, deployment(twice('2')));
    expect(containersOf(await ensure(Deployments, deployment(twice('3'))))).toMatchObject([twice('3')]);
    await ensure(Deployments, deployment(twice('3')));
    expect(written).toEqual(['create', 'patch']);
  });

  test('a Service keeps its address and node port through an edit, and can change its type', async () => {
    const { spec: before } = await ensure(Services, service({ type: 'NodePort' }));
    const { spec: after } = await ensure(
      Services,
      service({ type: 'NodePort', ports: [{ name: 'web', port: 81 }] }),
    );
    expect(after).toMatchObject({
      clusterIP: before.clusterIP,
      ports: [{ port: 81, nodePort: before.ports[0].nodePort }],
    });
    expect((await ensure(Services, service())).spec).toMatchObject({
      type: 'ClusterIP',
      clusterIP: before.clusterIP,
    });
  });

  test.each([
    ['shifted', 81, 82],
    ['swapped', 81, 80],
  ])('ports whose numbers are %s keep their names and targets', async (_, web, api) => {
    const portsOf = (numbers) => ({
      ports: Object.entries(numbers).map(([name, port]) => ({ name, port, targetPort: name })),
    });
    await ensure(Services, service(portsOf({ web: 80, api: 81 })));
    const { spec } = await ensure(Services, service(portsOf({ web, api })));
    expect([spec, warnings]).toMatchObject([portsOf({ web, api }), []]);
  });

  test('the pod template changes only in a rollout, and then wholly', async () => {
    const { spec } = await ensure(Deployments, deployment(env('A')));
    const edited = deployment({ image: 'app:2', ...env('B') }, { minReadySeconds: 3 });
    const held = await ensure(Deployments, edited, { rollOut: () => false });
    expect(held.spec).toEqual({ ...spec, minReadySeconds: 3 });
    const rolled = await ensure(Deployments, edited, { rollOut: () => true });
    expect(containersOf(rolled)).toMatchObject([{ image: 'app:2', ...env('B') }]);
    expect(warnings).toEqual([]);
  });

  test('a confidential value is written and put back, and no annotation depends on it', async () => {
    const confidential = { confidential: /^data\.password$/ };
    const first = await ensure(ConfigMaps, { data: { password: 'one' } }, confidential);
    const second = await ensure(ConfigMaps, { data: { password: 'two' } }, confidential);
    const record = ({ metadata }) => metadata.annotations['tutti.operator/last-applied'];
    expect([second.data, record(second)]).toEqual([{ password: 'two' }, record(first)]);
  });

  test('a huge child gets a small record, and its last field can still be edited', async () => {
    const data = Object.fromEntries(Array.from({ length: 5000 }, (_, index) => [`k${index + 1000}`, 'a']));
    const { metadata } = await ensure(ConfigMaps, { data });
    expect(JSON.stringify(metadata.annotations).length).toBeLessThan(18_000);
    expect((await ensure(ConfigMaps, { data: { ...data, k5999: 'b' } })).data.k5999).toBe('b');
  });

  test.each([
    ['misspelt', { imagePulPolicy: 'Never' }, 'imagePulPolicy'],
    ['mistyped', { args: 'x' }, 'args'],
  ])('a %s field is a problem that names it and quotes no other value', async (_, bad, field) => {
    const secret = { env: [{ name: 'A', value: 'hunter2": "x' }] };
    const refusal = () => ensure(Deployments, deployment({ ...secret, ...bad })).catch((error) => error);
    const created = await refusal();
    await ensure(Deployments, deployment(secret));
    for (const problem of [created, await refusal()]) {
      expect(problem).toMatchObject({ reason: 'InvalidSpec', message: expect.stringContaining(field) });
      expect(problem.message).toMatch(/^Cannot write Deployment child: (?!.*hunter2)/);
    }
  });
});

describe('what somebody else sets', () => {
  test('additions stay through edits, with no warning', async () => {
    await ensure(Deployments, deployment(env('A')));
    await editPod('injector', {
      containers: [
        { name: 'main', ...env('THEIRS') },
        { name: 'sidecar', image: 'proxy:1' },
      ],
    });
    await cluster.kubectl(['rollout', 'restart', '-n', namespace, 'deployment/child']);
    await cluster.kubectl(['label', '-n', namespace, 'deployment/child', 'theirs=1']);
    const stored = await ensure(Deployments, deployment({ image: 'app:2' }), { rollOut: () => true });
    expect(containersOf(stored)).toMatchObject([{ image: 'app:2', ...env('THEIRS') }, { name: 'sidecar' }]);
    expect(stored.spec.template.metadata.annotations).toHaveProperty(['kubectl.kubernetes.io/restartedAt']);
    expect([stored.metadata.labels, warnings]).toEqual([{ theirs: '1' }, []]);
  });

  test('a changed value stays and is named, until the spec changes that very field', async () => {
    await ensure(Deployments, deployment());
    await editPod('updater', { containers: [{ name: 'main', image: 'theirs:1' }] });
    const field = 'spec.template.spec.containers[main].image (set by updater)';
    await ensure(Deployments, deployment());
    expect(containersOf(await ensure(Deployments, deployment(env('A'))))).toMatchObject([
      { image: 'theirs:1', ...env('A') },
    ]);
    expect(warnings.splice(0)).toEqual(
      Array(2).fill(
        expect.stringContaining(`FieldConflict: Deployment child differs from the spec in ${field}`),
      ),
    );
    expect(containersOf(await ensure(Deployments, deployment({ image: 'app:2' })))).toMatchObject([
      { image: 'app:2' },
    ]);
    expect(warnings).toEqual([`FieldOverwritten: Deployment child follows the spec again in ${field}`]);
    expect(written).toEqual(['create', 'patch', 'patch']);
  });

  test('a port that was given another number is a conflict, not a second port of that name', async () => {
    await ensure(Services, service());
    await as('somebody').patch(Services, key, { spec: { ports: [{ name: 'web', port: 81 }] } });
    const stored = await ensure(Services, { ...service(), metadata: { labels: { a: 'b' } } });
    expect(stored.spec.ports).toMatchObject([{ port: 81 }]);
    expect(warnings).toEqual([expect.stringContaining('spec.ports[web].port (set by somebody)')]);
  });

  test('a removed field is named, and a removed label is put back', async () => {
    const wanted = { metadata: { labels: { a: 'b' } }, data: { a: '1', b: '2' } };
    await ensure(ConfigMaps, wanted);
    await as('somebody').patch(ConfigMaps, key, { metadata: { labels: null }, data: { b: null } });
    const stored = await ensure(ConfigMaps, wanted);
    expect([stored.metadata.labels, stored.data]).toEqual([{ a: 'b' }, { a: '1' }]);
    expect(warnings).toEqual([
      expect.stringMatching(/^FieldConflict.*data.b \(removed\)/),
      expect.stringMatching(/^FieldOverwritten.*labels/),
    ]);
  });

  test('replicas that are meant to be scaled follow whoever changed them last, with no warning', async () => {
    const replicasAfter = async (replicas) => {
      const wanted = deployment({}, { replicas, paused: true });
      return (await ensure(Deployments, wanted, { scalable: ['spec.replicas'] })).spec.replicas;
    };
    await replicasAfter(1);
    await as('autoscaler').setScale(Deployments, key, 4);
    expect([await replicasAfter(1), await replicasAfter(2), warnings]).toEqual([4, 2, []]);
  });

  test('a scale to 0, which leaves no owner on record, is a conflict too', async () => {
    const wanted = deployment({}, { replicas: 2, paused: true });
    await ensure(Deployments, wanted);
    await cluster.kubectl(['scale', '-n', namespace, 'deployment/child', '--replicas=0']);
    expect((await ensure(Deployments, wanted)).spec.replicas).toBe(0);
    expect(warnings).toEqual([expect.stringMatching(/^FieldConflict.* spec.replicas /)]);
    expect((await ensure(Deployments, wanted, { enforce: ['spec.replicas'] })).spec.replicas).toBe(2);
  });

  test('under an enforced field, what was changed or removed is put back, and an addition stays', async () => {
    const enforced = () => ensure(ConfigMaps, { data: { a: '1', b: '2' } }, { enforce: ['data'] });
    await enforced();
    await as('somebody').patch(ConfigMaps, key, { data: { a: null } });
    expect((await enforced()).data).toEqual({ a: '1', b: '2' });
    await as('somebody').patch(ConfigMaps, key, { data: { b: '3', c: '4' } });
    expect((await enforced()).data).toEqual({ a: '1', b: '2', c: '4' });
    expect(warnings.map((text) => text.split(' in ')[1])).toEqual([
      'data.a (removed)',
      'data.b (set by somebody)',
    ]);
  });

  test('a false that takes a right away is missed when it is removed', async () => {
    const field = 'automountServiceAccountToken';
    const enforced = () => ensure(ServiceAccounts, { [field]: false }, { enforce: [field] });
    await enforced();
    await as('somebody').patch(ServiceAccounts, key, { [field]: null });
    expect((await enforced())[field]).toBe(false);
    expect(warnings).toEqual([expect.stringMatching(/^FieldOverwritten.*Token \(removed\)/)]);
  });

  test('an enforced field is put back five times, and again once the spec is edited', async () => {
    const wanted = deployment({}, { strategy: { type: 'Recreate' } });
    const strategyAfterFight = async () => {
      await as('rival').patch(Deployments, key, { spec: { strategy: { type: 'RollingUpdate' } } });
      return (await ensure(Deployments, wanted, { enforce: ['spec.strategy'] })).spec.strategy.type;
    };
    await ensure(Deployments, wanted);
    const rounds = [];
    for (let round = 0; round < 7; round++) rounds.push(await strategyAfterFight());
    expect(rounds).toEqual([...Array(5).fill('Recreate'), 'RollingUpdate', 'RollingUpdate']);
    expect(warnings.map((text) => /^(\w+):.* spec\.strategy \(set by rival\)/.exec(text)[1])).toEqual([
      ...Array(5).fill('FieldOverwritten'),
      ...Array(2).fill('FieldConflict'),
    ]);
    widget = await cluster.client.patch(Widgets, widget.metadata, { spec: { size: 2 } });
    expect(await strategyAfterFight()).toBe('Recreate');

    // A new owner's generations start anew, and so does the count.
    for (let round = 0; round < 5; round++) await strategyAfterFight();
    await cluster.client.patch(Deployments, key, { metadata: { ownerReferences: null } });
    const plan = {
      owner: await createWidget('successor'),
      adoptable: () => true,
      enforce: ['spec.strategy'],
    };
    expect((await ensure(Deployments, wanted, plan)).spec.strategy.type).toBe('Recreate');
  });
});

describe('a pod template that somebody has edited', () => {
  const annotate = (...args) => cluster.kubectl(['annotate', '-n', namespace, 'deployment/child', ...args]);
  const podOf = (stored) => stored.spec.template.spec;
  const withPod = (pod, container = {}) => {
    const wanted = deployment(container);
    Object.assign(wanted.spec.template.spec, pod);
    return wanted;
  };
  const [held, rolled] = [{ rollOut: () => false }, { rollOut: () => true }];
  const probe = { livenessProbe: { tcpSocket: { port: 80 } } };
  const fromSecret = { env: [{ name: 'A', valueFrom: { secretKeyRef: { name: 's', key: 'k' } } }] };

  test('is not even reordered outside a rollout', async () => {
    await ensure(Deployments, deployment(env('A', 'B')));
    await editPod('somebody', {
      containers: [{ name: 'main', '$setElementOrder/env': [{ name: 'B' }, { name: 'A' }] }],
    });
    const stored = await ensure(
      Deployments,
      { ...deployment(env('A', 'B')), metadata: { labels: { a: 'b' } } },
      held,
    );
    expect([stored.metadata.labels, containersOf(stored)[0].env]).toEqual([{ a: 'b' }, env('B', 'A').env]);
  });

  test("keeps another source of a variable or a volume, and a probe's removal, through a rollout", async () => {
    const wanted = (image) =>
      withPod({ volumes: [{ name: 'v', emptyDir: {} }] }, { image, ...fromSecret, ...probe });
    await ensure(Deployments, wanted('app:1'));
    await editPod('somebody', {
      containers: [
        { name: 'main', env: [{ name: 'A', value: 'debug', valueFrom: null }], livenessProbe: null },
      ],
      volumes: [{ name: 'v', emptyDir: null, persistentVolumeClaim: { claimName: 'c' } }],
    });
    const pod = podOf(await ensure(Deployments, wanted('app:2'), rolled));
    expect(pod.containers[0]).toMatchObject({ image: 'app:2', env: [{ name: 'A', value: 'debug' }] });
    expect([pod.containers[0].livenessProbe, pod.volumes]).toEqual([
      undefined,
      [{ name: 'v', persistentVolumeClaim: { claimName: 'c' } }],
    ]);
    expect(warnings).toEqual([
      expect.stringMatching(/^FieldConflict.*env\[A\].*livenessProbe \(removed\).*volumes\[v\]/),
    ]);
  });

  test('keeps the edit in a rollout that follows a pass with no template', async () => {
    await ensure(Deployments, deployment(env('A')));
    await editPod('somebody', { containers: [{ name: 'main', image: 'debug:1' }] });
    await ensure(Deployments, deployment({}, { template: {} }), held);
    expect(containersOf(await ensure(Deployments, deployment(env('B')), rolled))).toMatchObject([
      { image: 'debug:1', ...env('B') },
    ]);
  });

  test('loses what the spec drops, with a warning, though somebody has changed it since', async () => {
    await ensure(Deployments, withPod({ nodeSelector: { pool: 'old' } }, probe));
    await editPod('somebody', {
      nodeSelector: { os: 'linux' },
      containers: [{ name: 'main', livenessProbe: { timeoutSeconds: 9 } }],
    });
    const pod = podOf(await ensure(Deployments, deployment(), rolled));
    expect([pod.nodeSelector, pod.containers[0].livenessProbe]).toEqual([undefined, undefined]);
    expect(warnings).toEqual([expect.stringMatching(/^FieldOverwritten.*livenessProbe .*nodeSelector /)]);
  });

  test('gets at its first rollout what the predecessor left out', async () => {
    await as('old-operator').create(Deployments, {
      ...deployment(),
      metadata: { ...key, ownerReferences: [controllerReference(widget)] },
    });
    await ensure(Deployments, deployment(probe), held);
    expect(
      containersOf(await ensure(Deployments, deployment({ ...probe, image: 'app:2' }), rolled)),
    ).toMatchObject([probe]);
    expect(warnings).toEqual([]);
  });

  test('has its revision put back, or it would count as outdated for ever', async () => {
    const wanted = { ...deployment(), metadata: { annotations: { 'tutti.operator/revision': 'new' } } };
    await ensure(Deployments, wanted);
    await annotate('--overwrite', 'tutti.operator/revision=old', 'tutti.operator/last-applied-');
    expect((await ensure(Deployments, wanted)).metadata.annotations).toMatchObject(
      wanted.metadata.annotations,
    );
  });

  test("restored by a backup tool, keeps a person's fields and loses those that the spec drops", async () => {
    const limits = { resources: { limits: { cpu: '0.5' } } };
    const metadata = { labels: { app: 'ours' } };
    await ensure(Deployments, { ...withPod({ serviceAccountName: 'old' }, limits), metadata });
    await editPod('somebody', { priorityClassName: 'theirs' });
    const {
      metadata: { labels, annotations },
      spec,
    } = await cluster.client.get(Deployments, key);
    await cluster.client.delete(Deployments, key);
    await as('backup-tool').create(Deployments, { metadata: { ...key, labels, annotations }, spec });
    const pod = podOf(
      await ensure(Deployments, { ...deployment(), metadata }, { ...rolled, adoptable: () => true }),
    );
    expect([pod.priorityClassName, pod.serviceAccountName, pod.containers[0].resources]).toEqual([
      'theirs',
      undefined,
      {},
    ]);
  });
});

describe('a child that the first release wrote', () => {
  test('follows the spec again after a rollback, though its record is from before', async () => {
    await ensure(Services, service({ type: 'NodePort' }));
    await as('tutti').patch(Services, key, { spec: { type: 'ClusterIP', ports: service().spec.ports } });
    expect([(await ensure(Services, service({ type: 'NodePort' }))).spec.type, warnings]).toEqual([
      'NodePort',
      [],
    ]);
  });

  test('is not written for its record alone if a webhook would then restart its pods', async () => {
    const labels = { 'applyset.kubernetes.io/part-of': 'copied' };
    const metadata = { ...key, labels, ownerReferences: [controllerReference(widget)] };
    await as('tutti').create(Deployments, { ...deployment(), metadata });
    const stop = await startWebhook(cluster, 'test', [Deployments], ({ object }) => {
      containersOf(object)[0].image = 'mirror.example.com/app:1';
    });
    const held = { rollOut: () => false };
    await ensure(Deployments, deployment(), held).finally(stop);
    expect(containersOf(await cluster.client.get(Deployments, key))[0].image).toBe('app:1');
    expect(warnings).toEqual([
      expect.stringMatching(/^FieldConflict.*applyset.kubernetes.io\/part-of.*prune/),
    ]);
    const stored = (await ensure(Deployments, deployment(), held)).metadata;
    expect(Object.keys(stored.annotations)).toContain('tutti.operator/last-applied');
    expect(stored.labels).toBeUndefined();
  });

  test('takes replicas that were edited while no manager ran, unless somebody has scaled it', async () => {
    const replicasAfter = async (scale) => {
      await cluster.client.delete(Deployments, key);
      const metadata = { ...key, ownerReferences: [controllerReference(widget)] };
      await as('tutti').create(Deployments, { ...deployment({}, { replicas: 1, paused: true }), metadata });
      if (scale) await as('autoscaler').setScale(Deployments, key, scale);
      return (
        await ensure(Deployments, deployment({}, { replicas: 3, paused: true }), {
          scalable: ['spec.replicas'],
        })
      ).spec.replicas;
    };
    expect([await replicasAfter(), await replicasAfter(7)]).toEqual([3, 7]);
  });
});

describe('a takeover', () => {
  const labels = { app: 'ours', 'of-predecessor': '1', 'applyset.kubernetes.io/part-of': 'copied' };
  const wanted = { ...service(), metadata: { labels: { app: 'ours' } } };

  test.each([
    ['owned', () => [controllerReference(widget)]],
    ['orphaned', () => []],
  ])("of an %s child replaces the predecessor's fields, and leaves a person's", async (_, references) => {
    const metadata = { ...key, labels, ownerReferences: references() };
    const spec = {
      selector: { a: 'old' },
      ports: [{ name: 'old', port: 1 }],
      publishNotReadyAddresses: true,
    };
    await as('old-operator').create(Services, { metadata, spec });
    await as('kubectl-edit').patch(Services, key, {
      spec: { type: 'LoadBalancer', loadBalancerSourceRanges: ['127.0.0.0/8'] },
    });
    const withType = { ...wanted, spec: { ...wanted.spec, type: 'ClusterIP' } };
    const stored = await ensure(Services, withType, { adoptable: () => true });
    expect(stored.spec).toMatchObject({
      ...wanted.spec,
      type: 'LoadBalancer',
      loadBalancerSourceRanges: ['127.0.0.0/8'],
    });
    expect(stored.spec).not.toHaveProperty('publishNotReadyAddresses');
    expect(stored.metadata.labels).toEqual({ app: 'ours', 'of-predecessor': '1' });
    expect(warnings).toEqual([expect.stringMatching(/^FieldConflict.*spec.type \(set by kubectl-edit\)/)]);
    await ensure(Services, withType);
    expect([isControlledBy(stored, widget), written]).toEqual([true, ['patch']]);
  });

  test('of an object that a person made drops only what the spec once had', async () => {
    const metadata = { ...key, labels: { app: 'ours' } };
    await as('kubectl-create').create(ConfigMaps, { metadata, data: { ours: '1', theirs: '1' } });
    await ensure(ConfigMaps, { metadata: wanted.metadata, data: { ours: '1' } }, { adoptable: () => true });
    expect((await ensure(ConfigMaps, { metadata: wanted.metadata, data: { next: '1' } })).data).toEqual({
      next: '1',
      theirs: '1',
    });
  });
});

describe('ownership', () => {
  test('a child that has gone is not made anew from a stale cache, nor is its successor overwritten', async () => {
    const stale = await ensure(ConfigMaps, { data: { a: '1' } });
    await cluster.client.delete(ConfigMaps, stale.metadata);
    const edit = () => ensure(ConfigMaps, { data: { a: '2' } }, { cache: { get: () => stale } });
    expect([await conflicts(edit()), await cluster.client.find(ConfigMaps, key)]).toEqual([true, undefined]);
    const successor = await cluster.client.create(ConfigMaps, { metadata: key });
    expect([await conflicts(edit()), await cluster.client.find(ConfigMaps, key)]).toEqual([true, successor]);
  });

  test("somebody else's object is reported and left alone, unless it is an orphan that may be adopted", async () => {
    const ownerReferences = [controllerReference(await createWidget('other'))];
    await cluster.client.create(ConfigMaps, { metadata: { ...key, ownerReferences } });
    await expect(ensure(ConfigMaps, {}, { adoptable: () => true })).rejects.toThrow(
      'ConfigMap child already exists and belongs to Widget other',
    );
    await cluster.client.patch(ConfigMaps, key, { metadata: { ownerReferences: null } });
    await expect(ensure(ConfigMaps, {})).rejects.toThrow('was not made for this Widget');
    expect(written).toEqual([]);
    expect(isControlledBy(await ensure(ConfigMaps, {}, { adoptable: () => true }), widget)).toBe(true);
  });

  test('a child of an earlier owner of the same name is told from its own, and so is one that is going', async () => {
    await ensure(ConfigMaps, { metadata: { finalizers: ['example.com/hold'] } });
    const owner = { ...widget, metadata: { ...widget.metadata, uid: 'its successor' } };
    await expect(ensure(ConfigMaps, {}, { owner })).rejects.toThrow('belongs to an earlier Widget widget');
    await cluster.client.delete(ConfigMaps, key);
    await expect(ensure(ConfigMaps, {}, { owner })).rejects.toThrow('is still being deleted');
  });

  test('a shared child gains each user as an owner, and has no controller', async () => {
    const other = await createWidget('other');
    const share = (owner) => ensure(ServiceAccounts, {}, { owner, sharedBy: [owner], adoptable: () => true });
    for (const owner of [widget, other, widget]) await share(owner);
    const { ownerReferences } = (await cluster.client.get(ServiceAccounts, key)).metadata;
    expect(ownerReferences.map(({ name, controller }) => [name, controller])).toEqual([
      ['widget', undefined],
      ['other', undefined],
    ]);
    expect(written).toEqual(['create', 'patch']);
  });
});
