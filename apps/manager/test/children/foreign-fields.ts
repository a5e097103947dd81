import { expect } from '@jest/globals';
import {
  type Container,
  Deployments,
  FIELD_MANAGER,
  type PodTemplateSpec,
  type ServicePort,
  StatefulSets,
} from '@tutti/kube';
import { describeRequest, findCondition } from '@tutti/testing';
import { kindOf } from './kinds.ts';
import {
  cluster,
  isPod,
  manager,
  once,
  type Run,
  runsOf,
  type Stored,
  testAtOnce,
  testNoWritesAtRest,
  titleOf,
} from './run.ts';
import {
  type Exemptions,
  imageTag,
  type Manifest,
  NO_CHILDREN,
  type SubjectName,
  subjectsBut,
} from './subjects.ts';

function toPodTemplate({ spec }: Stored): object {
  const [{ name }] = (spec?.template as PodTemplateSpec).spec?.containers as Container[];
  const containers = [
    { name, env: [{ name: 'HTTPS_PROXY', value: 'proxy:3128' }] },
    { name: 'log-shipper', image: 'shipper:1' },
  ];
  return {
    spec: { template: { metadata: { annotations: { 'example.com/scrape': 'true' } }, spec: { containers } } },
  };
}

function toService({ spec }: Stored): object {
  // With several ports, each needs a name.
  const unnamed = ((spec?.ports ?? []) as ServicePort[]).filter(({ name }) => !name);
  const ports = [...unnamed.map(({ port }) => ({ name: 'main', port })), { name: 'extra', port: 9999 }];
  return {
    spec: { ports, ...(spec?.type === 'LoadBalancer' && { loadBalancerSourceRanges: ['192.0.2.0/24'] }) },
  };
}

type Additions = Record<string, ((child: Stored) => object) | undefined>;

/** By kind: fields of which the spec says nothing. Every child also gets a label and an annotation. */
const ADDITIONS: Additions = {
  Deployment: toPodTemplate,
  StatefulSet: toPodTemplate,
  Service: toService,
  HorizontalPodAutoscaler: () => ({ spec: { behavior: { scaleDown: { stabilizationWindowSeconds: 900 } } } }),
  ServiceAccount: () => ({ imagePullSecrets: [{ name: 'registry' }] }),
  ConfigMap: () => ({ data: { 'krb5.conf': '[libdefaults]' } }),
  PodDisruptionBudget: () => ({ spec: { unhealthyPodEvictionPolicy: 'AlwaysAllow' } }),
  PodGroup: () => ({ spec: { scheduleTimeoutSeconds: 900 } }),
  PeerAuthentication: () => ({ spec: { portLevelMtls: { 8787: { mode: 'PERMISSIVE' } } } }),
  DaskWorkerGroup: () => ({ spec: { worker: { metadata: { labels: { 'example.com/pool': 'a' } } } } }),
  DaskCluster: () => ({ spec: { scheduler: { service: { sessionAffinity: 'ClientIP' } } } }),
};

function additionTo(child: Stored, additions: Additions): Manifest {
  const { apiVersion, kind } = child;
  const { name, namespace } = child.metadata;
  // A key for each kind, or a child could get back from its parent what it has lost.
  const entries = { [`example.com/${kind.toLowerCase()}`]: 'added' };
  const marks = { labels: entries, annotations: entries };
  return { apiVersion, kind, metadata: { name, namespace, ...marks }, ...additions[kind]?.(child) };
}

/** The paths of the fields and list items in `wanted` that `stored` lacks. */
function missingFrom(stored: unknown, wanted: unknown, path: string): string[] {
  if (Array.isArray(wanted)) {
    const items = (stored ?? []) as unknown[];
    const lost = wanted.filter((item) => items.every((other) => missingFrom(other, item, '').length > 0));
    return lost.map((item) => `${path}[${JSON.stringify(item)}]`);
  }
  if (typeof wanted !== 'object' || wanted === null) return stored === wanted ? [] : [path];
  return Object.entries(wanted).flatMap(([name, field]) =>
    missingFrom((stored as Record<string, unknown> | undefined)?.[name], field, `${path}.${name}`),
  );
}

/** What a person has added to the children of each run. */
const added = new Map<Run, { uid: string; addition: Manifest }[]>();

async function addFields(run: Run, additions = ADDITIONS): Promise<void> {
  // Pods go first, since the change to a template replaces some.
  const children = (await run.children()).sort((a, b) => Number(isPod(b)) - Number(isPod(a)));
  const items = children.map((child) => additionTo(child, additions));
  added.set(
    run,
    children.map(({ metadata: { uid } }, index) => ({ uid, addition: items[index] })),
  );
  const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  await cluster.kubectl(
    ['apply', '--server-side', '--force-conflicts', '--validate=false', '--filename=-'],
    list,
  );
  await run.until(async () => {
    for (const { metadata, spec, status } of await run.list([Deployments, StatefulSets])) {
      expect(status).toMatchObject({ observedGeneration: metadata.generation, replicas: spec?.replicas });
      const { type } = (spec?.updateStrategy ?? {}) as { type?: string };
      if (type !== 'OnDelete') expect(status?.updatedReplicas).toBe(spec?.replicas);
    }
  });
}

async function expectFieldsToStay(run: Run): Promise<void> {
  const children = await run.children();
  const additions = added.get(run) ?? [];
  expect(additions).not.toEqual([]);
  const lost = additions.flatMap(({ uid, addition }) => {
    const child = children.find(({ metadata }) => metadata.uid === uid);
    // Pods come and go, and no other child does.
    if (!child) return isPod(addition) ? [] : titleOf(addition);
    return missingFrom(child, addition, `${titleOf(addition)}: `);
  });
  expect(lost).toEqual([]);
}

interface Conflict {
  child: [kind: string, name: string];
  /** As a Warning names it. */
  field: string;
  theirs: string | number;
  /** What version 2 of the spec asks for. */
  edited: string | number;
}

const image = (container: string): string => `spec.template.spec.containers[${container}].image`;
const FORCE_REMOVAL = { field: 'spec.worker.forceRemovalAfterSeconds', theirs: 9999, edited: 2000 };
const MAX_REPLICAS = { field: 'spec.maxReplicas', theirs: 9, edited: 6 };
const TARGET_PORT = { field: 'spec.ports[metrics].targetPort', theirs: 9999, edited: 9102 };
const DASK_IMAGE = { field: image('scheduler'), theirs: 'dask:hotfix', edited: `dask:${imageTag(2)}` };

/** A person's changes to fields that the spec sets. */
const CONFLICTS: Partial<Record<SubjectName, Conflict[]>> = {
  charm: [
    { child: ['Deployment', 'app-scheduler'], ...DASK_IMAGE },
    { child: ['Service', 'app-scheduler'], ...TARGET_PORT },
  ],
  domino: [
    { child: ['HorizontalPodAutoscaler', 'app-dask'], ...MAX_REPLICAS },
    {
      child: ['Service', 'app-dask-worker'],
      field: 'metadata.labels.generation',
      theirs: 'hotfix',
      edited: 'v2',
    },
  ],
  official: [
    { child: ['Service', 'app-scheduler'], ...TARGET_PORT },
    { child: ['DaskWorkerGroup', 'app-default'], ...FORCE_REMOVAL },
  ],
  workergroup: [
    {
      child: ['PodDisruptionBudget', 'app-worker'],
      field: 'metadata.labels.release',
      theirs: 'hotfix',
      edited: 'v2',
    },
  ],
  job: [{ child: ['DaskCluster', 'app'], ...FORCE_REMOVAL }],
  dsmaster: [{ child: ['HorizontalPodAutoscaler', 'ds-worker-hpa'], ...MAX_REPLICAS }],
  dsapi: [{ child: ['Deployment', 'ds-api-deployment'], field: 'spec.replicas', theirs: 3, edited: 2 }],
  dsalert: [{ child: ['Deployment', 'ds-alert-deployment'], field: 'spec.replicas', theirs: 3, edited: 2 }],
};

const WRITTEN_ONCE = 'Its children are made once and never follow the spec again';
const NODE_WORK: Exemptions = { operation: WRITTEN_ONCE, taskgroup: WRITTEN_ONCE, task: WRITTEN_ONCE };
const NO_CONFLICTS: Exemptions = {
  ...NO_CHILDREN,
  ...NODE_WORK,
  dsworker: 'Its spec reaches only pods, which are replaced and not updated',
};

function conflictsOf({ name }: Run): Conflict[] {
  const conflicts = CONFLICTS[name];
  if (!conflicts) throw new Error(`${name} needs a row in CONFLICTS, or a reason in NO_CONFLICTS`);
  return conflicts;
}

/** The child, the JSON pointer of the field in it, and its value. */
async function locate(run: Run, { child: [kind, name], field }: Conflict) {
  const child = (await run.children()).find((each) => titleOf(each) === `${kind} ${name}`);
  if (!child) throw new Error(`There is no ${kind} ${name}`);
  let [path, value]: [string, unknown] = ['', child];
  for (const step of field.split(/[.[\]]+/)) {
    const key = Array.isArray(value) ? value.findIndex((item) => item.name === step) : step;
    [path, value] = [`${path}/${key}`, (value as Record<string, unknown>)[key]];
  }
  return { child, path, value };
}

async function changeFields(run: Run): Promise<void> {
  for (const conflict of conflictsOf(run)) {
    const { child, path } = await locate(run, conflict);
    const { plural, group } = kindOf(child);
    const patch = JSON.stringify([{ op: 'replace', path, value: conflict.theirs }]);
    await cluster.kubectl([
      'patch',
      `${plural}.${group}`,
      child.metadata.name,
      `--namespace=${run.id}`,
      '--type=json',
      `--patch=${patch}`,
    ]);
  }
}

const standingConflicts = async (run: Run): Promise<string[]> =>
  (await run.customObjects())
    .map((object) => findCondition(object, 'FieldConflict'))
    .flatMap((condition) => (condition?.status === 'True' ? (condition.message ?? '') : []));

const naming = ({ child, field }: Conflict): unknown =>
  expect.stringMatching(
    new RegExp(`${child.join(' ')} .*${field.replace(/[.[\]]/g, '\\$&')} \\(set by kubectl`),
  );

async function expectConflictsToStand(run: Run): Promise<void> {
  for (const conflict of conflictsOf(run)) {
    await run.until(async () => {
      expect(await run.warnings('FieldConflict')).toContainEqual(naming(conflict));
      expect(await standingConflicts(run)).toContainEqual(naming(conflict));
    });
    expect((await locate(run, conflict)).value).toBe(conflict.theirs);
  }
}

async function expectSpecToWin(run: Run): Promise<void> {
  await run.until(async () => {
    for (const conflict of conflictsOf(run)) {
      expect((await locate(run, conflict)).value).toBe(conflict.edited);
      expect(await run.warnings('FieldOverwritten')).toContainEqual(naming(conflict));
    }
    expect(await standingConflicts(run)).toEqual([]);
  });
}

/** Makes the children look as another operator leaves them: its fields, and none of Tutti's records. */
async function handToPredecessor(run: Run): Promise<void> {
  const client = cluster.client.scoped({ fieldManager: 'old-operator' });
  for (const { apiVersion, kind, metadata } of (await run.children()).filter((child) => !isPod(child))) {
    const records = Object.keys(metadata.annotations ?? {}).filter((key) =>
      key.startsWith('tutti.operator/'),
    );
    await client.patch(kindOf({ apiVersion, kind }), metadata, {
      metadata: {
        annotations: Object.fromEntries(records.map((key) => [key, null])),
        managedFields: metadata.managedFields?.map((entry) =>
          entry.manager === FIELD_MANAGER ? { ...entry, manager: 'old-operator' } : entry,
        ),
      },
    });
  }
}

export function foreignFields(): void {
  const runs = runsOf('foreign', subjectsBut(NO_CHILDREN));
  const conflicting = runs.filter(({ name }) => !NO_CONFLICTS[name]);

  testAtOnce('a person adds fields, and all is Ready again', runs, async (run) => {
    await run.start();
    await addFields(run);
    await run.settle();
  });

  testNoWritesAtRest(runs, async (run) => {
    await expectFieldsToStay(run);
    expect(await run.warnings('FieldConflict')).toEqual([]);
  });

  testAtOnce(
    "a person's change to a field of the spec stays, and a Warning names it",
    conflicting,
    async (run) => {
      await changeFields(run);
      await expectConflictsToStand(run);
    },
  );

  testAtOnce('the added fields outlast an edit and its rollout', runs, async (run) => {
    await run.proceed();
    await expectFieldsToStay(run);
  });

  testAtOnce(
    'the edit wins in the fields that it changed, and a Warning names them',
    conflicting,
    expectSpecToWin,
  );
}

export function takeover(): void {
  const runs = runsOf('takeover', subjectsBut({ ...NO_CHILDREN, ...NODE_WORK }));
  const conflicting = runs.filter(({ name }) => !NO_CONFLICTS[name]);

  testAtOnce('it runs', runs, (run) => run.start());

  const stop = once(async () => {
    await manager.idle();
    await manager.stop();
  });
  testAtOnce("a person changes the other operator's children", runs, async (run) => {
    await stop();
    await handToPredecessor(run);
    // A change to a group's pods is an edit, for which the manager rightly replaces them.
    await addFields(run, { ...ADDITIONS, DaskWorkerGroup: undefined });
    if (conflicting.includes(run)) await changeFields(run);
  });

  const start = once(async () => {
    await manager.restart();
    await manager.idle();
  });
  testAtOnce('the takeover keeps the added fields, and deletes nothing', runs, async (run) => {
    await start();
    await expectFieldsToStay(run);
    expect((await run.writes()).filter(({ verb }) => verb === 'delete').map(describeRequest)).toEqual([]);
  });

  testAtOnce('it keeps a changed field too, and a Warning names it', conflicting, expectConflictsToStand);

  testAtOnce('a later edit keeps the added fields, and wins in those that it changed', runs, async (run) => {
    await run.proceed();
    await expectFieldsToStay(run);
    if (conflicting.includes(run)) await expectSpecToWin(run);
  });

  testNoWritesAtRest(runs, expectFieldsToStay);
}
