import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { CustomResourceDefinitions, type KubeObject, type Resource, resourceName } from '@tutti/kube';
import { controllerReference, crdOf } from '@tutti/runtime';
import {
  eventsOf,
  eventually,
  expectNoWritesAtRest,
  kubernetesAtLeast,
  type Manager,
  samplesFolder,
} from '@tutti/testing';
import { RuntimeTaskGroups } from '../src/api/group.ts';
import { Operations } from '../src/api/operation.ts';
import { RuntimeTasks } from '../src/api/task.ts';
import { runtimetaskgroup } from '../src/index.ts';
import { DONE } from './builders.ts';
import { groupDraft, World } from './world.ts';

const PREFIX = 'operator.kubeadm.x-k8s.io';
const pass = [{ pass: {} }];

let world: World;
let manager: Manager;

const create = (kind: Resource, name: string, spec: object, metadata: object = {}): Promise<KubeObject> =>
  world.cluster.client.create(kind, { metadata: { name, ...metadata }, spec } as never);

async function setSchemas(
  schemaOf: (kind: (typeof runtimetaskgroup.kinds)[number]) => unknown,
): Promise<void> {
  for (const kind of runtimetaskgroup.kinds) {
    await world.cluster.client.patch(CustomResourceDefinitions, { name: resourceName(kind) }, [
      { op: 'replace', path: '/spec/versions/0/schema', value: schemaOf(kind) },
    ]);
  }
}

/** A step of an Operation as upstream stores it: no mode, and the template's labels pruned. */
async function upstreamGroup(
  name: string,
  executionMode: string,
  commands: object[] = pass,
): Promise<KubeObject> {
  const labels = { [`${PREFIX}/operation`]: name, [`${PREFIX}/uid`]: `uid-${name}`, app: name };
  const spec = { selector: { matchLabels: labels }, template: { metadata: {}, spec: { commands } } };
  const custom = { workflow: [{ metadata: { name }, spec }] };
  const operation = await create(Operations, name, { executionMode, custom }, { labels });
  return create(RuntimeTaskGroups, name, spec, { labels, ownerReferences: [controllerReference(operation)] });
}

async function upstreamTask(
  group: KubeObject,
  nodeName: string,
  status: object,
  owned = true,
): Promise<void> {
  const { name, labels } = group.metadata;
  const ownerReferences = owned ? [controllerReference(group)] : [];
  await create(
    RuntimeTasks,
    `${name}-${nodeName}`,
    { nodeName, commands: pass },
    { labels, ownerReferences },
  );
  await world.setStatus(`${name}-${nodeName}`, { ...status });
}

/** Stores objects under schemas that check nothing, as upstream's do, and then brings ours back. */
async function storeAsUpstream(): Promise<void> {
  await setSchemas(() => ({
    openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true },
  }));
  await eventually(() => create(RuntimeTasks, 'manual-empty', { commands: [] }));
  await eventually(() => create(Operations, 'aimless', {}));
  await eventually(() =>
    create(RuntimeTaskGroups, 'no-selector', { template: { spec: { commands: pass } } }),
  );

  const running = await upstreamGroup('manual-old', 'DryRun');
  await world.cluster.client.patch(
    RuntimeTaskGroups,
    running.metadata,
    { status: { phase: 'Running', startTime: DONE.startTime } },
    'status',
  );
  await upstreamTask(running, 'n1', { ...DONE, phase: 'Unknown' });
  await upstreamTask(running, 'n2', { startTime: DONE.startTime });
  const finished = await upstreamGroup('finished', 'Auto');
  await world.cluster.client.patch(
    RuntimeTaskGroups,
    finished.metadata,
    { status: { ...DONE, phase: 'Succeeded', nodes: 3, succeededNodes: 3 } },
    'status',
  );
  await upstreamTask(await upstreamGroup('manual-stray', 'Auto'), 'n1', DONE, false);
  await upstreamGroup('misspelt', 'dryrun');
  await upstreamGroup('no-commands', 'Auto', []);
  const left = await upstreamGroup('left', 'DryRun');
  await world.cluster.client.patch(RuntimeTaskGroups, left.metadata, { metadata: { ownerReferences: null } });

  await setSchemas(
    (kind) => (crdOf(kind) as { spec: { versions: { schema: unknown }[] } }).spec.versions[0]?.schema,
  );
  for (const { kind } of runtimetaskgroup.kinds) {
    const probe = JSON.stringify({ apiVersion: `${PREFIX}/v1alpha1`, kind, metadata: { name: 'probe' } });
    await eventually(() =>
      expect(world.cluster.kubectl(['create', '--dry-run=server', '-f', '-'], probe)).rejects.toThrow(/spec/),
    );
  }
}

beforeAll(async () => {
  world = await World.start();
  await storeAsUpstream();
  manager = await world.cluster.startManager();
});
afterAll(() => world.cluster.stop());

describe('taking over', () => {
  test("tasks with no mode keep counting, and new ones get the Operation's mode and the group's labels", async () => {
    const { uid } = (await world.task('manual-old-n2')).metadata;
    await world.begin('manual-old-n2');
    const status = {
      succeededNodes: 1,
      runningNodes: 1,
      executionMode: 'DryRun',
      startTime: DONE.startTime,
    } as const;
    const group = await world.reaches('manual-old', 'Running', status);
    await world.finish('manual-old-n2');
    expect(await world.task('manual-old-n3')).toMatchObject({
      metadata: { labels: group.metadata.labels },
      spec: { executionMode: 'DryRun' },
    });
    expect((await world.task('manual-old-n2')).metadata.uid).toBe(uid);

    await world.reaches('manual-old', 'WaitingForAgent');
    await manager.idle();
    await world.cluster.kubectl([
      'delete',
      'runtimetaskgroup',
      'manual-old',
      '--cascade=orphan',
      '--timeout=60s',
    ]);
    const { labels, ownerReferences } = group.metadata;
    await create(RuntimeTaskGroups, 'manual-old', group.spec ?? {}, { labels, ownerReferences });
    await world.reaches('manual-old', 'WaitingForAgent', { succeededNodes: 2 });
    expect(await world.creations('manual-old')).toEqual(['n3']);
  });

  test('a phase that the schema lacks is replaced, and cannot be written again', async () => {
    await eventually(async () => expect((await world.task('manual-old-n1')).status?.phase).toBe('Succeeded'));
    await expect(world.setStatus('manual-old-n1', { phase: 'Unknown' })).rejects.toThrow(/Unsupported value/);
  });

  test.each([
    ['finished', 'Succeeded', /3 of 3/],
    ['misspelt', 'UnknownExecutionMode', /"dryrun"/],
    ['left', 'Orphaned', /starts nothing/],
    ['manual-stray', 'InvalidTask', /mode \(unknown\)/],
    ['no-commands', 'InvalidSpec', /spec.template.spec.commands/],
  ])('the group %s reports %s and makes no task', async (name, reason, message) => {
    expect((await world.reaches(name, reason)).ready.message).toMatch(message);
    await manager.idle();
    expect(await world.creations(name)).toEqual([]);
  });

  // Before 1.33, the API server takes no status for an object that breaks one of its CRD's rules.
  const takesStatus = kubernetesAtLeast(33);

  test('the group no-selector reports InvalidSpec and makes no task', async () => {
    const { client } = world.cluster;
    const told = { reason: 'InvalidSpec', message: expect.stringContaining('spec.selector') };
    const group = await client.get(RuntimeTaskGroups, { name: 'no-selector' });
    await eventually(async () =>
      expect(await eventsOf(client, group)).toContainEqual(expect.objectContaining(told)),
    );
    if (takesStatus) expect((await world.reaches('no-selector', 'InvalidSpec')).ready).toMatchObject(told);
    await manager.idle();
    expect(await world.creations('no-selector')).toEqual([]);
  });

  const atRest = () => expectNoWritesAtRest(world.cluster, manager);
  if (takesStatus) test('nothing is written at rest afterwards', atRest);

  test.each([
    [RuntimeTaskGroups, 'no-selector'],
    [Operations, 'aimless'],
  ])('an object that the schema would now refuse can still be deleted (%#)', async (kind, name) => {
    await world.cluster.client.delete(kind, { name });
    await world.isGone(kind, name);
  });

  // Each new manager tries once to write their status.
  if (!takesStatus) test('nothing is written at rest once those are gone', atRest);
});

describe('the schemas', () => {
  const group = groupDraft('manual-x').spec;

  test.each<[string, Resource, object, RegExp]>([
    ['a misspelt mode', Operations, { executionMode: 'dryrun', renewCertificates: {} }, /Unsupported value/],
    ['an Operation with nothing to do', Operations, {}, /exactly one/],
    [
      'one with two things to do',
      Operations,
      { renewCertificates: {}, custom: { workflow: [] } },
      /exactly one/,
    ],
    ['a version that is none', Operations, { upgrade: { kubernetesVersion: 'latest' } }, /should match/],
    ['an unknown certificate', Operations, { renewCertificates: { commands: ['api'] } }, /Unsupported value/],
    ['an empty selector', RuntimeTaskGroups, { ...group, selector: {} }, /must not be empty/],
    ['an unknown filter', RuntimeTaskGroups, { ...group, nodeFilter: 'head' }, /Unsupported value/],
    ['a limit of zero', RuntimeTaskGroups, { ...group, maxParallel: 0 }, /greater than or equal to 1/],
    ['no commands', RuntimeTasks, { commands: [] }, /at least 1/],
    ['an empty command', RuntimeTasks, { commands: [{}] }, /exactly one/],
    ['two commands in one entry', RuntimeTasks, { commands: [{ pass: {}, fail: {} }] }, /exactly one/],
    ['a misspelt recovery', RuntimeTasks, { commands: pass, recoveryMode: 'retry' }, /Unsupported value/],
  ])('refuse %s', async (_what, kind, spec, message) => {
    await expect(create(kind, 'manual-x', spec)).rejects.toThrow(message);
  });

  test.each<[string, Resource, object | undefined]>([
    ['group', RuntimeTaskGroups, group],
    ['task', RuntimeTasks, { commands: pass }],
  ])("refuse to change, remove or add a %s's mode", async (what, kind, spec) => {
    const stamped = await create(kind, `manual-stamped-${what}`, { ...spec, executionMode: 'DryRun' });
    const plain = await create(kind, `manual-plain-${what}`, { ...spec });
    for (const [{ metadata }, executionMode] of [
      [stamped, 'Auto'],
      [stamped, null],
      [plain, 'DryRun'],
    ] as const) {
      await expect(world.cluster.client.patch(kind, metadata, { spec: { executionMode } })).rejects.toThrow(
        /executionMode cannot be changed/,
      );
    }
  });

  test('refuse to change or drop a recorded mode', async () => {
    await world.freeNodes();
    const { metadata } = await world.createGroup('recorded', { executionMode: 'DryRun' });
    await world.reaches('recorded', 'Succeeded');
    for (const status of [{ executionMode: 'Auto' }, null]) {
      await expect(
        world.cluster.client.patch(RuntimeTaskGroups, metadata, { status }, 'status'),
      ).rejects.toThrow(/status.executionMode cannot be changed/);
    }
  });

  test('keep the names and labels in a workflow', async () => {
    const workflow = [
      { kind: 'RuntimeTaskGroup', metadata: { name: 'one', labels: { a: 'b' } }, spec: group },
    ];
    expect(await create(Operations, 'custom', { custom: { workflow } })).toMatchObject({
      spec: { custom: { workflow } },
    });
  });

  const samples = samplesFolder();
  (samples ? test : test.skip)("accept upstream's samples unchanged", async () => {
    const folder = join(samples ?? '', 'kubeadm');
    const files = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((file) =>
      file.endsWith('.yaml'),
    );
    expect(files).not.toEqual([]);
    for (const file of files)
      await world.cluster.kubectl(['apply', '--validate=strict', '-f', join(folder, file)]);
    await world.reaches('taskgroup-sample2', 'NoNodesSelected');
  });
});
