import { afterAll, beforeAll, expect } from '@jest/globals';
import { type Pod, Pods, type PodSpec } from '@tutti/kube';
import { type AdmissionRequest, startWebhook } from '@tutti/testing';
import { ALL_KINDS, kindOf } from './kinds.ts';
import {
  cluster,
  type Run,
  runsOf,
  testAtOnce,
  testNoWritesAtRest,
  titleOf,
  writtenMoreThan,
} from './run.ts';
import { SUBJECT_NAMES } from './subjects.ts';

const MIRROR = 'mirror.example.com/';
const STAMP = 'example.com/admitted-at';
const SIDECAR = { name: 'proxy', image: 'proxy:1' };

/** For one start or one rollout. A fight makes hundreds. */
const MAX_WRITES = 8;
const MAX_STATUS_WRITES = 30;

function podSpecsIn(value: unknown): PodSpec[] {
  if (typeof value !== 'object' || value === null) return [];
  return 'containers' in value ? [value as PodSpec] : Object.values(value).flatMap(podSpecsIn);
}

/** What a registry mirror, a service mesh and an audit policy do between them. */
function mutate({ operation, object }: AdmissionRequest): undefined {
  const stamp = (metadata: { annotations?: object }): void => {
    metadata.annotations = { ...metadata.annotations, [STAMP]: String(process.hrtime.bigint()) };
  };
  stamp(object.metadata);
  // A new stamp in the template at each update would replace the pods whoever wrote it.
  if (operation === 'CREATE' && ['Deployment', 'StatefulSet'].includes(object.kind))
    stamp((object.spec?.template as Pod).metadata);
  for (const { containers } of podSpecsIn(object.spec)) {
    if (!containers.some(({ name }) => name === SIDECAR.name)) containers.push({ ...SIDECAR });
    for (const container of containers)
      if (!container.image?.startsWith(MIRROR)) container.image = `${MIRROR}${container.image}`;
  }
}

async function expectFewWrites(run: Run, limit: number): Promise<void> {
  const writes = await run.writes();
  // The legacy PodGroup has no status subresource, and few states.
  const toObjects = writes.filter(({ subresource }) => subresource !== 'status');
  expect(writtenMoreThan(limit * MAX_WRITES, toObjects)).toEqual({});
  expect(writtenMoreThan(limit * MAX_STATUS_WRITES, writes)).toEqual({});
  expect(await run.warnings('FieldConflict')).toEqual([]);
  expect(await run.warnings('FieldOverwritten')).toEqual([]);
}

export function mutatingWebhook(): void {
  const runs = runsOf('webhook', SUBJECT_NAMES);
  let stop: () => Promise<void>;
  beforeAll(async () => {
    stop = await startWebhook(cluster, 'webhook', ALL_KINDS, mutate);
  });
  afterAll(() => stop());

  testAtOnce('it comes up with few writes', runs, async (run) => {
    await run.start();
    const children = await run.children();
    expect(new Set(children.map(kindOf))).toEqual(new Set(run.subject.children));
    const unstamped = children.filter(({ metadata }) => !metadata.annotations?.[STAMP]);
    expect(unstamped.map(titleOf)).toEqual([]);
    for (const { spec } of await run.list<Pod>([Pods]))
      expect(spec.containers.map(({ image }) => image)).toEqual([
        expect.stringContaining(MIRROR),
        `${MIRROR}proxy:1`,
      ]);
    await expectFewWrites(run, 1);
  });

  testNoWritesAtRest(runs, async (run) => {
    const deletions = (await run.writes()).filter(({ verb }) => verb === 'delete');
    expect(deletions.map(({ name }) => name)).toEqual([]);
  });

  testAtOnce(
    'a real edit rolls out, and node work ends',
    runs.filter(({ isEditable, isNodeWork }) => isEditable || isNodeWork),
    async (run) => {
      await run.proceed();
      await expectFewWrites(run, 2);
      // Each pod that the manager makes itself is made once.
      const made = (await run.writes()).filter(
        ({ verb, resource }) => verb === 'create' && resource === 'pods',
      );
      const [first, second = 0] = run.subject.pods;
      expect(made.length).toBeLessThanOrEqual(first + second);
    },
  );

  testNoWritesAtRest(runs);
}
