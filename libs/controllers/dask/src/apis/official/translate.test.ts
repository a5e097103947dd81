import type { Container, Pod, PodSpec } from '@tutti/kube';
import { childMetadata, Problem } from '@tutti/runtime';
import type { Template } from '../../engine/model.ts';
import { type Autoscaler, type OfficialCluster, OfficialClusters } from './kinds.ts';
import { assign } from './members.ts';
import { podMetadata } from './metadata.ts';
import { addressVariable, droppedCommand, readCluster, translate, translateGroup } from './translate.ts';

const ISTIO = 'sidecar.istio.io/inject';

function objectOf<T>(name: string, rest: object = {}, metadata: object = {}): T {
  const identity = { name, namespace: 'ns', uid: `uid-${name}`, creationTimestamp: '2025-01-01T00:00:00Z' };
  return {
    apiVersion: 'kubernetes.dask.org/v1',
    kind: 'Any',
    metadata: { ...identity, ...metadata },
    ...rest,
  } as T;
}

const podOf = (...containers: Partial<Container>[]): PodSpec => ({
  containers: containers.map((each) => ({ name: 'main', ...each })),
});

const specOf = (scheduler: object = {}, worker: object = {}) =>
  OfficialClusters.spec.parse({
    scheduler: { spec: podOf({}), service: {}, ...scheduler },
    worker: { spec: podOf({}), ...worker },
  });

const cluster = objectOf<OfficialCluster>('calc');

describe('translation', () => {
  test.each([
    ['x'.repeat(53), undefined],
    ['x'.repeat(54), 'InvalidName'],
    ['a.b', 'InvalidName'],
  ])('the name %s gives %s', (name, reason) => {
    const read = readCluster(objectOf(name, { spec: specOf() }));
    expect(read instanceof Problem ? read.reason : undefined).toBe(reason);
  });

  test.each([
    [[], 'tcp'],
    [['--protocol', 'ucx'], 'ucx'],
    [['--protocol=ws', '--tls-cert=a'], 'ws'],
    [['--tls-cert', 'a'], 'tls'],
  ])('a scheduler with %j is reached by %s', (args, scheme) => {
    expect(addressVariable(cluster, specOf({ spec: podOf({ args }) })).value).toBe(
      `${scheme}://calc-scheduler.ns.svc:8786`,
    );
  });

  test.each([
    [[{ name: 'proxy', args: ['dask', 'scheduler'] }, { name: 'scheduler' }], 'scheduler'],
    [[{ name: 'proxy' }, { name: 'dask', args: ['dask-scheduler'] }], 'dask'],
    [[{ name: 'first' }, { name: 'second' }], 'first'],
  ])('among %j, Dask runs in %s', (containers, name) => {
    expect(translate(cluster, specOf({ spec: podOf(...containers) }), []).scheduler.container).toBe(name);
  });

  test.each([
    [{}, 'false'],
    [{ labels: { [ISTIO]: 'true' } }, 'true'],
    [{ annotations: { [ISTIO]: 'true' } }, undefined],
  ])("with %j on the parent, a pod's Istio label is %s", (metadata, value) => {
    expect(podMetadata(childMetadata(objectOf('calc', {}, metadata)), {}).labels[ISTIO]).toBe(value);
  });

  test("our variables come first in each container, and the user's labels cannot replace ours", () => {
    const env = [{ name: 'ID', value: '$(DASK_WORKER_NAME)' }];
    const spec = specOf(
      {},
      { metadata: { labels: { 'dask.org/component': 'mine' } }, spec: podOf({ env }, { name: 'side' }) },
    );
    const { pod } = translateGroup(cluster, spec, objectOf('calc-a'), spec.worker).template(8786) as Template;
    expect(pod.spec.containers.map((each) => each.env?.map(({ name }) => name))).toEqual([
      ['DASK_WORKER_NAME', 'DASK_SCHEDULER_ADDRESS', 'ID'],
      ['DASK_WORKER_NAME', 'DASK_SCHEDULER_ADDRESS'],
    ]);
    expect(pod.metadata.labels['dask.org/component']).toBe('worker');
  });
});

test('an autoscaler that cannot work does not keep a newer one from its group', () => {
  const autoscalers = [{ minimum: 2, maximum: 1 }, { minimum: -1 }, { maximum: 1_000_000 }, {}].map(
    (spec, index) =>
      objectOf<Autoscaler>(
        `a${9 - index}`,
        { spec: { cluster: 'calc', ...spec } },
        { creationTimestamp: `202${index}-01-01T00:00:00Z` },
      ),
  );
  const assigned = assign(cluster, autoscalers.toReversed(), new Set(['calc-default']));
  expect(autoscalers.map((each) => assigned.get(each))).toMatchObject([
    { reason: 'InvalidSpec' },
    { reason: 'InvalidSpec' },
    { group: 'calc-default', adaptive: { minimum: 0, maximum: 10_000 } },
    { reason: 'Superseded' },
  ]);
});

describe('a dropped command', () => {
  const message = 'exec: "dask-worker": executable file not found in $PATH: unknown';
  test.each([
    ['the runtime cannot start it', ['dask-worker'], { state: { waiting: { message } } }, true],
    [
      'it backs off after that',
      ['dask-worker'],
      { lastState: { terminated: { exitCode: 128, message } } },
      true,
    ],
    [
      'a shell does not find it',
      ['sh', '-c', 'dask-worker -h'],
      { state: { terminated: { exitCode: 127 } } },
      true,
    ],
    ['it crashes', ['dask-worker'], { state: { terminated: { exitCode: 1 } } }, false],
    ['another command is missing', ['dask', 'worker'], { state: { terminated: { exitCode: 127 } } }, false],
    [
      'it has recovered',
      ['dask-worker'],
      { ready: true, lastState: { terminated: { exitCode: 127 } } },
      false,
    ],
  ])('when %s', (_, args, status, isNamed) => {
    const pod = objectOf<Pod>('p', {
      spec: podOf({ args }),
      status: { containerStatuses: [{ name: 'main', ...status }] },
    });
    expect(droppedCommand([pod], 'main')?.reason).toBe(isNamed ? 'CommandNotFound' : undefined);
  });
});
