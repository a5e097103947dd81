import { ago, check, decide, NOW, podsOf, type Row, started } from '../../test/group-model.ts';
import { REQUEUE_ANNOTATION, TOPOLOGY_ANNOTATION } from './annotations.ts';
import type { AdmissionRecord } from './record.ts';

const verdict = 'release';
const requeue = (value: boolean) => ({ [REQUEUE_ANNOTATION]: String(value) });
const placing = (seconds: number): AdmissionRecord => ({
  state: 'Placing',
  workloads: ['other'],
  time: ago(seconds),
  quorum: 2,
  members: { p0: 'n', p1: 'n' },
});
const victims = [{ namespace: 'ns', name: 'low', uid: 'low' }];

test.each<Row>([
  ['no pods, no say', '', {}, 'none none'],
  ['members without the gate are no gang', 'bu', { verdict }, 'none NotGated'],
  ['a failed pod is no member', 'gf', { verdict }, 'WaitingForMembers WaitingForMembers'],
  [
    "another controller's gate keeps the gang out of the queue",
    'gx',
    { verdict },
    'WaitingForMembers WaitingForGates',
  ],
  ['but not one on a member above the quorum', 'gxg', { verdict }, 'Placing Released +p0 +p2'],
  ['a quorum waits for its turn', 'gg', {}, 'Queued Queued'],
  ['then all go', 'ggg', { verdict }, 'Placing Released +p0 +p1 +p2'],
  [
    'members with no planned node wait',
    'ggg',
    {
      verdict: {
        step: 'release',
        nodes: new Map([
          ['p0', 'n'],
          ['p2', 'n'],
        ]),
        unjudged: [],
      },
    },
    'Placing Released +p0 +p2',
  ],
  ['for ten seconds', 'bug', { record: placing(11) }, 'Placing Released +p2'],
  ['or until the quorum is placed', 'bbg', { record: placing(1) }, 'Placed Released +p2'],
  ['a stored release is carried out', 'ug', { record: placing(1) }, 'Placing Released +p1'],
  [
    'also by a new leader after the timeout',
    'ug',
    { record: placing(999), leadingFor: 1 },
    'Placing Released +p1',
  ],
  ['but not for other pods', 'gg', { record: { ...placing(1), members: { gone: 'n' } } }, 'Queued Queued'],
  ['a lost member is replaced', 'b', { record: placing(1) }, 'Placing Released'],
  [
    'by the next that comes',
    'bg',
    { record: { ...placing(1), members: { p0: 'n', gone: 'n' } } },
    'Placing Released +p1',
  ],
  [
    "but not while it has another controller's gate",
    'bx',
    { record: { ...placing(1), members: { p0: 'n', gone: 'n' } } },
    'Placing Released',
  ],
  ['a member that has ended was placed', 'bf', { record: placing(999) }, 'Placed Released'],
  ['a later member passes', 'bg', { record: started('other') }, 'Placed Released +p1'],
  ["once another controller's gate has gone", 'bx', { record: started('other') }, 'Placed Released'],
  [
    'unless no released one is alive',
    'fg',
    { record: started('other') },
    'WaitingForMembers WaitingForMembers',
  ],
  [
    'or all are victims',
    'vvg',
    { record: started('other'), leadingFor: 1 },
    'WaitingForMembers WaitingForMembers',
  ],
  ['victims that their preemptor left go', 'vv', { record: started('other') }, 'none none -p0 -p1'],
  ['but not half of a gang', 'vb', { record: started('other') }, 'Placed Released'],
  ['a restored gang that is whole has started', 'bbg', {}, 'Placed Released +p2'],
  [
    'a preemption is finished first',
    'gg',
    { record: { state: 'Preempting', time: ago(1), victims }, verdict },
    'Preempting Preempting',
  ],
  [
    'but not for ever',
    'gg',
    { record: { state: 'Preempting', time: ago(999), victims }, verdict },
    'Placing Released +p0 +p1',
  ],
])('%s', check);

describe('the rollback', () => {
  test.each<Row>([
    ['waits for the default timeout', 'bu', { record: placing(60) }, 'Placing Released'],
    ['and then comes', 'bu', { record: placing(61) }, 'RollingBack NotPlaced -p0 -p1'],
    ['also with a timeout of 0', 'bu', { record: placing(61), timeout: 0 }, 'RollingBack NotPlaced -p0 -p1'],
    ['later with a longer one', 'bu', { record: placing(61), timeout: 90 }, 'Placing Released'],
    ['and without the room check', 'bu', { record: placing(600), checksRoom: false }, 'Placing QuorumOnly'],
    ['spares pods with no controller', 'Bu', { record: placing(61) }, 'RollingBack NotPlaced -p1'],
    ['and pods that it did not release', 'uuu', { record: placing(61) }, 'RollingBack NotPlaced -p0 -p1'],
    ['is later after an earlier one', 'bu', { record: { ...placing(120), requeues: 1 } }, 'Placing Released'],
    [
      'and for a large gang',
      'bu',
      { record: { ...placing(159), quorum: 1000 }, minMember: 1000 },
      'Placing Released',
    ],
    [
      'is not put off by a replacement on the node of a failed member',
      'fub',
      { record: { ...placing(61), members: { p0: 'n', p1: 'n', p2: '' } } },
      'RollingBack NotPlaced -p1 -p2',
    ],
    [
      'is dropped for a gang that is placed after all',
      'bb',
      { record: { ...placing(99), state: 'RollingBack' } },
      'Placed Released',
    ],
    ['and a gang of one', 'u', { record: { ...placing(61), quorum: 1 } }, 'RollingBack NotPlaced'],
    [
      'can be switched off',
      'bu',
      { record: placing(61), annotations: requeue(false) },
      'RollingBack NotPlaced',
    ],
    [
      'is not brought on by a raised minMember',
      'bb',
      { record: placing(61), minMember: 9 },
      'Placed Released',
    ],
    [
      'never comes for a gang that has run',
      'bu',
      { record: { ...started('other'), belowQuorumTime: ago(999) } },
      'Placed Released',
    ],
    [
      'unless it is asked for',
      'bu',
      { record: { ...started('other'), belowQuorumTime: ago(61) }, annotations: requeue(true) },
      'RollingBack NotPlaced -p0 -p1',
    ],
  ])('%s', check);

  test('ends in a backoff, after which the gang has its old place in the queue', () => {
    const { record } = decide('bu', { record: { ...placing(61), arrivalTime: ago(5000) } });
    const replacements = podsOf('ffgg');
    expect(decide(replacements, { record, verdict }).summary).toBe('BackingOff BackingOff');
    const later = decide(replacements, { record: { ...record, notBefore: ago(0) }, verdict });
    expect([later.summary, later.candidate?.arrival]).toEqual(['Placing Released +p2 +p3', NOW - 5_000_000]);
  });

  test("is finished once a Job's pod has lost its finalizer", () => {
    const pods = podsOf('a:bb');
    pods[0]!.metadata.finalizers = [];
    const record: AdmissionRecord = {
      ...placing(99),
      state: 'RollingBack',
      workloads: ['a'],
      members: { a0: 'n', a1: 'n' },
    };
    expect(decide(pods, { record }).summary).toBe('RollingBack NotPlaced -a0 -a1');
  });

  test('backs off for twice as long each time, up to ten minutes, until the gang is placed', () => {
    const after = (pods: string, requeues?: number) =>
      decide(pods, { record: { ...placing(999), requeues } }).record;
    expect([undefined, 1, 99].map((requeues) => after('bu', requeues)?.notBefore)).toEqual([
      ago(-10),
      ago(-20),
      ago(-600),
    ]);
    expect(after('bb', 3)?.requeues).toBeUndefined();
  });

  test('names the pods that it cannot delete, takes back their nominations, and sees if they are placed after all', () => {
    const pods = podsOf('BU');
    pods[1]!.status!.nominatedNodeName = 'n';
    const { record, withdraw } = decide(pods, { record: placing(61) });
    expect(withdraw).toEqual([pods[1]]);
    const stranded = decide('BU', { record });
    expect(stranded.summary).toBe('NotPlaced NotPlaced');
    expect(stranded.condition?.message).toMatch(
      /^1 of 2 placed 60 s after .* no controller, so these stay: p0, p1$/,
    );
    expect(decide('BB', { record: stranded.record }).summary).toBe('Placed Released');
  });

  test('counts the time below the quorum from when that began', () => {
    const since = (pods: string, belowQuorumTime?: string) =>
      decide(pods, { record: { ...started('other'), belowQuorumTime }, annotations: requeue(true) }).record
        ?.belowQuorumTime;
    expect([since('bu'), since('bu', ago(9)), since('bb', ago(9)), since('bs')]).toEqual([
      ago(0),
      ago(9),
      undefined,
      undefined,
    ]);
  });
});

test.each([
  ['example.com/rack', { key: 'example.com/rack', required: true }],
  ['required:rack', { key: 'rack', required: true }],
  [' preferred: rack\n', { key: 'rack', required: false }],
  ['', undefined],
])('the topology %j is read', (text, topology) => {
  expect(decide('gg', { annotations: { [TOPOLOGY_ANNOTATION]: text } }).candidate).toMatchObject({
    topology,
  });
});

test.each(['prefered:rack', 'rack=a', 'preferred:'])(
  'the topology %j holds the gang, and is named',
  (text) => {
    const { condition } = decide('gg', { annotations: { [TOPOLOGY_ANNOTATION]: text }, verdict });
    expect(condition).toMatchObject({
      reason: 'InvalidTopology',
      message: expect.stringContaining(text),
      warn: true,
    });
  },
);

test('a member with affinity to another goes once that one is bound, or after ten seconds', () => {
  const released = (letters: string, seconds = 1) => {
    const pods = podsOf(letters);
    pods[0]!.metadata.labels = { role: 'launcher' };
    const term = { topologyKey: 'rack', labelSelector: { matchLabels: { role: 'launcher' } } };
    pods[1]!.spec.affinity = { podAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } };
    return decide(pods, { record: placing(seconds) }).summary;
  };
  expect(released('ug', 11)).toBe('Placing Released +p1');
  expect(['gg', 'ug', 'bg'].map((letters) => released(letters))).toEqual([
    'Placing Released +p0',
    'Placing Released',
    'Placing Released +p1',
  ]);
});

describe('the record of release 0.1.0', () => {
  const record = { time: ago(1), witness: 'p0' };
  const old = { ...record, time: ago(999) };
  const timedOut = { requeues: 1, timeoutTime: ago(5), notBefore: ago(-5) };

  test.each<Row>([
    ['has its release finished', 'ug', { record }, 'Placing Released +p1'],
    ['also before the first gate has gone', 'gg', { record }, 'Placing Released +p0 +p1'],
    ['but not for other pods', 'gg', { record: { ...record, witness: 'gone' } }, 'Queued Queued'],
    ['keeps a placed gang placed', 'bg', { record: { ...old, placed: true } }, 'Placed Released +p1'],
    ['costs a half-placed gang no pod', 'bu', { record: old }, 'RollingBack NotPlaced'],
    [
      'unless that was asked for',
      'bu',
      { record: old, annotations: requeue(true) },
      'RollingBack NotPlaced -p0 -p1',
    ],
    ['has its rollback finished', 'uBg', { record: timedOut }, 'RollingBack NotPlaced -p0'],
    ['but not of a gang that is whole', 'bb', { record: timedOut }, 'Placed Released'],
    ['keeps its backoff', 'gg', { record: timedOut, verdict }, 'BackingOff BackingOff'],
  ])('%s', check);
});

describe('of two waiting Jobs', () => {
  const jobs = { a: { parallelism: 2 }, b: { parallelism: 2 } };
  const hold = { step: 'hold', reason: 'DoesNotFit', message: '', lacksNodes: false } as const;
  const history = {
    workloads: ['b'],
    arrivalTime: ago(5000),
    cause: 'late',
    requeues: 3,
    notBefore: ago(-9),
  };
  const backingOff: AdmissionRecord = { ...history, state: 'BackingOff' };

  test.each<Row>([
    ['the earlier goes first', 'a:gg b:gg', { jobs, verdict }, 'Placing Released +a0 +a1'],
    [
      'the later goes if the turn is its',
      'a:gg b:gg',
      { jobs, verdict, turn: 1 },
      'Placing Released +b0 +b1',
    ],
    [
      'one that backs off holds up no other',
      'b:gg a:gg',
      { jobs, verdict, record: backingOff },
      'Placing Released +a0 +a1',
    ],
  ])('%s', check);

  test.each([
    ['is held', 'a:gg b:gg', hold],
    ['is released', 'a:gg b:gg', verdict],
    ['comes before the pods are made again', 'a:gg', hold],
  ] as const)('a backoff goes on while the other %s', (_title, pods, verdict) => {
    const { record, requeueAfterMs } = decide(pods, { jobs, verdict, record: backingOff });
    expect([record?.workloads, record?.setAside, requeueAfterMs]).toEqual([['a'], [history], 9_000]);
  });

  test('and once the other is placed, after which the gang has its place and its count', () => {
    const placing = decide('a:gg b:gg', { jobs, verdict, record: backingOff }).record;
    const { record, summary } = decide('a:bb b:gg', { jobs, verdict, record: placing });
    expect([summary, record?.started, record?.setAside]).toEqual(['BackingOff BackingOff', ['a'], undefined]);

    const over = { ...placing, setAside: [{ ...history, notBefore: ago(0) }] };
    const later = decide('a:bb b:gg', { jobs, verdict, record: over });
    expect(later.record).toMatchObject({
      state: 'Placing',
      workloads: ['b'],
      requeues: 3,
      setAside: undefined,
    });
    expect(later.candidate?.arrival).toBe(NOW - 5_000_000);
  });

  test('a Job that has gone is forgotten', () => {
    const { record } = decide('a:gg', { jobs: { a: jobs.a }, verdict: hold, record: backingOff });
    expect([record?.state, record?.setAside]).toEqual(['Queued', undefined]);
  });

  test('a higher priority goes before an earlier arrival', () => {
    const pods = podsOf('a:gg b:gg');
    for (const pod of pods.slice(2)) pod.spec.priority = 1;
    expect(decide(pods, { jobs, verdict }).summary).toBe('Placing Released +b0 +b1');
  });

  test('one with an invalid topology holds up no other', () => {
    const pods = podsOf('a:gg b:gg');
    pods[0]!.metadata.annotations = { [TOPOLOGY_ANNOTATION]: 'rack=a' };
    expect(decide(pods, { jobs, verdict }).summary).toBe('Placing Released +b0 +b1');
  });
});

test('requeue-on-timeout is read in any case, and another value is named', () => {
  const given = (value: string) => ({ annotations: { [REQUEUE_ANNOTATION]: value } });
  expect(decide('bu', { ...given('False'), record: placing(61) }).summary).toBe('RollingBack NotPlaced');
  expect(decide('gg', { ...given('yes'), verdict }).condition).toMatchObject({
    message: expect.stringContaining('is "yes" and not true or false'),
    warn: true,
  });
});

test('what the plan could not judge is named, and holds nobody', () => {
  const nodes = new Map(['p0', 'p1'].map((uid) => [uid, 'n']));
  const unjudged = ['storage capacity', 'device taints'];
  const { summary, condition } = decide('gg', { verdict: { step: 'release', nodes, unjudged } });
  expect(summary).toBe('Placing Released +p0 +p1');
  expect(condition?.message).toBe('released; could not judge storage capacity, device taints');
});

test.each([
  ['after the last was bound was placed with it', 5, 'Placed'],
  ['before that may have left it its room', 15, 'Placing'],
])('a member that failed %s', (_, secondsAgo, state) => {
  const [failed, last] = podsOf('fb');
  const terminated = { exitCode: 1, finishedAt: ago(secondsAgo) };
  Object.assign(failed!.status!, { containerStatuses: [{ state: { terminated } }] });
  last!.status!.conditions = [{ type: 'PodScheduled', status: 'True', lastTransitionTime: ago(10) }];
  expect(decide([failed!, last!], { record: placing(20) }).record?.state).toBe(state);
});

test('a member that its node has rejected was not placed', () => {
  const pods = podsOf('fb');
  pods[0]!.status!.reason = 'UnexpectedAdmissionError';
  expect(decide(pods, { record: placing(20) }).record?.state).toBe('Placing');
});
