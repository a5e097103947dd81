import { describe, expect, jest, test } from '@jest/globals';
import { HOSTNAME, modelNode } from '../../test/model-cluster.ts';
import { JOB, type ModelGang, ModelQueue, useFakeTime } from '../../test/model-queue.ts';

let model: ModelQueue;

useFakeTime(() => model);

/** The nodes are n0, n1 and so on. */
function withGpus(...gpus: number[]): void {
  model = new ModelQueue(gpus.map((gpu, index) => modelNode(`n${index}`, { gpu, cpu: 8 })));
}

const wait = (ms = 500): void => jest.advanceTimersByTime(ms);
const on = (node: string): ModelGang => ({ spec: { nodeSelector: { [HOSTNAME]: node } } });

test('gangs go by priority, then by arrival, then as they were first seen', () => {
  withGpus(1);
  model.run('first', 'n0', 1, { ...JOB, priority: 9 });
  model.add('d', 1, { arrival: 2 });
  model.add('c', 1, { arrival: 2 });
  model.add('b', 1, { arrival: 1 });
  model.add('a', 1, { arrival: 3, spec: { priority: 1 } });
  for (const name of ['first', 'a', 'b', 'd']) {
    wait();
    model.end(name);
  }
  wait();
  expect(model.released).toEqual(['a', 'b', 'd', 'c']);
});

test('a new manager keeps the order before every group has been reconciled', () => {
  withGpus(1);
  model.add('early', 1, { arrival: 1 });
  model.add('late', 1, { arrival: 2 });
  model.restart();
  model.reconcile('late');
  wait();
  expect(model.says('late')).toBe('WaitingForRoom: room for 0 of 1: not enough gpu');
  model.reconcile('early');
  wait();
  expect(model.released).toEqual(['early']);
});

describe('of the gangs of one group', () => {
  const shares = 'g';

  test('one that is too large holds up no later one, and starts once it fits', () => {
    withGpus(4);
    model.add('large', 5, { shares });
    model.add('larger', 6, { shares });
    model.add('small', 2, { shares });
    wait();
    expect(model.released).toEqual(['small']);
    expect(model.says('large')).toMatch(/^DoesNotFit/);
    model.cluster.putNode(modelNode('n1', { gpu: 3, cpu: 8 }));
    wait();
    expect(model.released).toEqual(['small', 'large']);
  });

  test('one that keeps its place goes before a later one', () => {
    withGpus(4);
    model.run('job', 'n0', 1, JOB);
    model.add('large', 4, { shares });
    model.add('small', 1, { shares });
    wait();
    expect(model.released).toEqual([]);
    model.end('job');
    wait();
    expect(model.released).toEqual(['large']);
  });

  test('a later one goes once the first waits for a pod with no end', () => {
    withGpus(4);
    model.run('job', 'n0', 1, JOB);
    model.add('large', 4, { shares });
    model.add('small', 1, { shares });
    wait();
    model.run('server', 'n0', 1);
    wait(1_500);
    expect(model.released).toEqual(['small']);
  });

  test.each([
    ['the manager restarts', () => model.restart()],
    ['the first comes to fit', () => model.cluster.putNode(modelNode('n1', { gpu: 8, big: 8 }))],
  ])('one that has preempted keeps its nodes when %s', (_title, happen) => {
    withGpus(4);
    model.run('low', 'n0', 4, { priority: -1 });
    model.add('large', 5, { shares, requests: { big: 1 } });
    model.add('small', 4, { shares, ...on('n0') });
    wait();
    happen();
    model.reconcile('small');
    for (let step = 0; step < 50; step++) {
      wait(10);
      expect(model.nodesOf('small')).toEqual(['n0', 'n0', 'n0', 'n0']);
    }
    model.end('low');
    wait();
    expect([model.released[0], model.evicted]).toEqual(['small', ['low']]);
  });

  test('two that come to fit together start in their order, and nothing is left to do', () => {
    withGpus(4);
    model.run('server', 'n0', 4);
    model.add('a', 2, { shares });
    model.add('b', 2, { shares });
    wait();
    const { wakes } = model.counts;
    wait(60_000);
    expect(model.counts.wakes).toBe(wakes);
    model.end('server');
    wait();
    expect(model.released).toEqual(['a', 'b']);
  });
});

describe('a gang that fits once others have ended', () => {
  test('keeps its place, and the gang behind it is told so', () => {
    withGpus(4);
    model.run('job', 'n0', 1, JOB);
    model.add('large', 4);
    model.add('small', 1);
    wait();
    expect(model.groups.get('large')?.verdict).toMatchObject({ reason: 'WaitingForRoom', lacksNodes: true });
    expect(model.groups.get('small')?.verdict).toMatchObject({ lacksNodes: false });
    expect(model.says('small')).toBe('Queued: behind default/large, which waits for gpu');
    expect(model.nodesOf('large')).toEqual([]);
    model.end('job');
    wait(3_000);
    expect(model.released).toEqual(['large']);
    expect(model.says('small')).toBe('WaitingForRoom: room for 0 of 1: not enough gpu');
  });

  test('gives its place up when it is deleted', () => {
    withGpus(4);
    model.run('job', 'n0', 1, JOB);
    model.add('large', 4);
    model.add('small', 1);
    wait();
    model.end('large');
    wait(200);
    expect(model.released).toEqual(['small']);
  });

  test('gives its place up when a pod with no end takes the room that it counted on', () => {
    withGpus(4);
    model.run('job', 'n0', 1, JOB);
    model.add('large', 4);
    model.add('small', 1);
    wait();
    model.run('service', 'n0', 1);
    wait(200);
    expect(model.released).toEqual(['small']);
  });

  test('keeps idle room that is too little for any member', () => {
    withGpus(4);
    model.run('job', 'n0', 3, JOB);
    model.add('whole', 1, { requests: { gpu: 4 } });
    model.add('small', 1);
    wait();
    expect(model.says('small')).toMatch(/^Queued/);
  });

  test('builds on the idle node, and leaves the next one that it does not need', () => {
    withGpus(4, 4, 4, 3);
    for (const node of ['n0', 'n1']) model.run(`on-${node}`, node, 4, JOB);
    model.add('large', 2, { requests: { gpu: 4 } });
    model.add('rival', 1, { requests: { gpu: 4 } });
    model.add('small', 3);
    wait();
    expect([model.released, model.nodesOf('small')]).toEqual([['small'], ['n3', 'n3', 'n3']]);
    expect(model.says('rival')).toMatch(/^Queued: behind default\/large/);
  });

  test.each<[string, ModelGang, boolean]>([
    ['another resource', { requests: { cpu: 1 } }, true],
    ['more of that than it can spare', { requests: { cpu: 5 } }, false],
    ['a node that it cannot use', on('n1'), true],
  ])('a later gang that wants %s starts: %#', (_, gang, starts) => {
    withGpus(4, 1);
    model.run('filler', 'n1', 0, { containers: [{ name: 'c', resources: { requests: { cpu: '8' } } }] });
    model.run('job', 'n0', 4, JOB);
    model.add('large', 4, { ...on('n0'), requests: { gpu: 1, cpu: 1 } });
    model.add('later', 1, gang);
    wait();
    expect(model.released).toEqual(starts ? ['later'] : []);
  });

  test('keeps a host port', () => {
    withGpus(4);
    const containers = [{ name: 'c', ports: [{ containerPort: 1, hostPort: 80 }] }];
    const resources = { requests: { gpu: '4' } };
    model.run('job', 'n0', 1, JOB);
    model.add('large', 1, { spec: { containers: containers.map((each) => ({ ...each, resources })) } });
    model.add('port', 1, { spec: { containers } });
    wait(3_000);
    expect(model.released).toEqual([]);
  });

  test('lets others have idle room that it will not need, and their stream does not starve it', () => {
    withGpus(8);
    model.run('job', 'n0', 6, JOB);
    model.add('large', 4);
    for (const name of ['a', 'b', 'c']) model.add(name, 2);
    wait();
    model.end('a');
    wait();
    expect(model.released).toEqual(['a', 'b']);
    model.end('job');
    wait();
    expect(model.released).toEqual(['a', 'b', 'large', 'c']);
  });

  test('keeps what the gang ahead of it does not need', () => {
    withGpus(2, 2);
    model.run('job', 'n0', 2, JOB);
    model.add('first', 2, on('n0'));
    model.add('second', 4);
    model.add('third', 1);
    wait();
    expect(model.says('third')).toMatch(/^Queued: behind default\/second/);
  });

  test('keeps room that terminating pods are about to leave', () => {
    withGpus(2, 2);
    for (const node of ['n0', 'n1']) model.run(`on-${node}`, node, 2, JOB);
    model.add('large', 4);
    model.add('small', 1);
    wait();
    model.terminate('on-n1');
    wait();
    model.end('on-n1');
    wait();
    expect([model.released, model.nodesOf('small')]).toEqual([[], []]);
  });

  test('does not keep back a gang that holds what it waits for', () => {
    withGpus(4);
    model.add('large', 4);
    model.add('half', 2, { boundTo: ['n0', 'n0'] });
    wait();
    expect(model.released).toEqual(['half']);
  });
});

describe('a gang keeps nobody from idle room', () => {
  test('while it waits on pods with no end', () => {
    withGpus(16);
    model.add('service', 1, { spec: { restartPolicy: 'Always' } });
    wait();
    model.add('large', 16);
    model.add('small', 1);
    wait();
    expect(model.released).toEqual(['service', 'small']);
    expect(model.says('large')).toMatch(/^WaitingForRoom: room for 1[45] of 16: .*pods with no end/);
    model.end('service');
    model.add('later', 1);
    wait();
    expect(model.says('later')).toMatch(/^Queued/);
  });

  test('if it can never fit, and starts when nodes come', () => {
    withGpus(4);
    model.add('huge', 5);
    model.add('small', 1);
    wait(3_000);
    expect(model.says('huge')).toBe('DoesNotFit: room for 3 of 5: not enough gpu');
    model.cluster.putNode(modelNode('new', { gpu: 2 }));
    wait(200);
    expect(model.released).toEqual(['small', 'huge']);
  });

  test('if only its own bound members are in its way', () => {
    withGpus(3);
    model.add('half', 2, { boundTo: ['n0', 'n0'] });
    model.add('small', 1);
    wait();
    expect([model.says('half'), model.released]).toEqual([expect.stringMatching(/^DoesNotFit/), ['small']]);
  });
});

test.each([
  [4, 'release'],
  [5, 'DoesNotFit: no room for minResources: not enough gpu'],
])('bound members count towards minResources of %i', (gpu, expected) => {
  withGpus(4);
  model.add('g', 1, { boundTo: ['n0'], minResources: { gpu } });
  wait();
  expect(model.says('g')).toBe(expected);
});

describe('a gang that may not preempt', () => {
  const PATIENT = { spec: { priority: 5, preemptionPolicy: 'Never' } };

  test('is nominated to its future nodes while lower pods are in its way, and moves if room comes first', () => {
    withGpus(2, 2);
    model.run('low', 'n0', 1, JOB);
    model.run('service', 'n1', 2, { priority: 5 });
    model.add('patient', 2, PATIENT);
    wait();
    expect(model.nodesOf('patient')).toEqual(['n0', 'n0']);
    expect(model.groups.get('patient')?.verdict).toMatchObject({
      reason: 'WaitingForRoom',
      lacksNodes: true,
    });
    model.end('service');
    wait();
    expect([model.released, model.evicted]).toEqual([['patient'], []]);
  });

  test('is not nominated against its equals, until a lower pod waits for a node', () => {
    withGpus(2);
    model.run('equal', 'n0', 1, { ...JOB, priority: 5 });
    model.add('patient', 2, PATIENT);
    wait(3_000);
    expect(model.nodesOf('patient')).toEqual([]);
    model.run('low', undefined, 2);
    model.change('low', (pod) => ({
      ...pod,
      status: { conditions: [{ type: 'PodScheduled', status: 'False' }] },
    }));
    wait(200);
    expect(model.nodesOf('patient')).toEqual(['n0', 'n0']);
  });
});

describe('with 100 gangs waiting', () => {
  beforeEach(() => {
    withGpus(...Array<number>(20).fill(4));
    for (let node = 0; node < 20; node++) model.run(`job-${node}`, `n${node}`, 4, JOB);
    for (let gang = 0; gang < 100; gang++) model.add(`g${gang}`, 2, { requests: { gpu: 4 } });
    wait(120_000);
    Object.assign(model.counts, { plans: 0, wakes: 0 });
  });

  test('nothing is planned or woken at rest, or for pods that ease nobody', () => {
    for (let visitor = 0; visitor < 50; visitor++) {
      model.run('visitor', `n${visitor % 20}`, 0);
      wait(100);
      model.end('visitor');
    }
    wait(120_000);
    expect(model.counts).toEqual({ plans: 0, wakes: 0 });
  });

  test('room that comes free costs a few plans, and not one for each gang', () => {
    for (const name of ['job-7', 'job-3']) {
      model.end(name);
      wait(200);
    }
    expect(model.released).toEqual(['g0']);
    expect(model.counts.plans).toBeLessThan(20);
  });

  test('messages are brought up to date a few at a time', () => {
    model.end('job-7');
    wait(5_000);
    expect(model.counts.wakes).toBeLessThan(30);
    wait(120_000);
    expect(model.says('g99')).toBe('WaitingForRoom: room for 1 of 2: not enough gpu');
  });
});

test.each([1, 2, 3, 4, 5, 6])(
  'with seed %i, every gang starts in the end and no node is overbooked',
  (seed) => {
    let state = seed;
    const below = (limit: number): number => (state = (state * 48_271) % 2_147_483_647) % limit;
    model = new ModelQueue([0, 1, 2, 3].map((n) => modelNode(`n${n}`, { gpu: 4 }, { rack: `r${n % 2}` })));
    const names = Array.from({ length: 16 }, (_, index) => `g${index}`);
    const endOne = (): void => {
      const running = model.released.filter((name) => model.groups.has(name));
      for (const node of model.cluster.view().nodes.keys()) {
        const bound = [...model.cluster.view().occupantsOf(node)].filter(({ state }) => state === 'bound');
        expect(bound.reduce((sum, { requests }) => sum + (requests.gpu ?? 0), 0)).toBeLessThanOrEqual(4);
      }
      // Nobody waits on an empty cluster.
      if (running.length === 0) expect([...model.groups.keys()]).toEqual([]);
      else model.end(running[below(running.length)]!);
    };
    for (const name of names) {
      const gpu = 2 ** below(3);
      model.add(name, 1 + below(8 / gpu), {
        requests: { gpu },
        spec: { priority: below(2), preemptionPolicy: 'Never' },
        topology: below(3) === 0 ? { key: 'rack', required: true } : undefined,
      });
      wait(200);
      if (below(3) === 0) endOne();
    }
    for (let round = 0; round < names.length; round++) {
      wait(200);
      endOne();
    }
    expect(model.released.toSorted()).toEqual(names.toSorted());
  },
);
