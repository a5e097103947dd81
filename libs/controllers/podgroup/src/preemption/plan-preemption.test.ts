import type { Node, Pod, PodDisruptionBudget, PodSpec } from '@tutti/kube';
import { HOSTNAME, ModelCluster, modelNode, modelPod } from '../../test/model-cluster.ts';
import { CURRENT } from '../apis.ts';
import { plan } from '../placement/plan.ts';
import type { Candidate } from '../queue/verdict.ts';
import { BudgetTally } from './budgets.ts';
import { OccupantPriorities } from './occupant-priorities.ts';
import { planPreemption } from './plan-preemption.ts';
import type { NoPreemption, PreemptionPlan } from './result.ts';
import { targetsAmong } from './targets-among.ts';

interface Traits {
  gpu?: number;
  group?: string;
  /** The year in which it started. */
  since?: number;
  spec?: Partial<PodSpec>;
  metadata?: Partial<Pod['metadata']>;
}

interface Setting {
  quorums?: Record<string, number>;
  budgets?: Partial<PodDisruptionBudget>[];
  request?: Partial<Candidate>;
}

const TERMINATING = { metadata: { deletionTimestamp: '2020-01-01T00:00:00Z' } };
const GUARDED = { metadata: { labels: { app: 'guarded' } } };

function pod(name: string, nodeName: string | undefined, priority: number, traits: Traits = {}): Pod {
  const { gpu = 1, group, since = 2020, spec, metadata } = traits;
  return modelPod(
    name,
    { gpu },
    { nodeName, priority, ...spec },
    { labels: group ? { [CURRENT.label]: group } : {}, ...metadata },
    { startTime: `${since}-01-01T00:00:00Z` },
  );
}

function gang(size: number, priority = 10, traits: Traits = {}): Pod[] {
  return Array.from({ length: size }, (_, index) =>
    pod(`m${priority}-${index}`, undefined, priority, { group: 'own', ...traits }),
  );
}

function nodes(gpus: Record<string, number>): Node[] {
  return Object.entries(gpus).map(([name, gpu]) => modelNode(name, { gpu }, { rack: name.charAt(0) }));
}

function budget(disruptionsAllowed: number, more: object = {}): Partial<PodDisruptionBudget> {
  return {
    spec: { selector: { matchLabels: GUARDED.metadata.labels } },
    status: { disruptionsAllowed, ...more } as PodDisruptionBudget['status'],
  };
}

class Case {
  readonly model: ModelCluster;
  plans = 0;

  constructor(
    gpus: Record<string, number>,
    private readonly pods: Pod[],
    private readonly setting: Setting = {},
  ) {
    this.model = new ModelCluster(nodes(gpus), pods);
  }

  plan(members: Pod[]): PreemptionPlan | NoPreemption {
    const { quorums = {}, budgets = [], request } = this.setting;
    const tally = new BudgetTally();
    budgets.forEach((each, index) => tally.put(`default/${index}`, each as PodDisruptionBudget));
    const candidate = {
      id: 'podgroup:default/own',
      members,
      required: members.length,
      bound: [],
      minResources: {},
    };
    return planPreemption({ ...candidate, ...request } as Candidate, this.model.view(), {
      place: (wanted, view) => {
        this.plans += 1;
        return plan(wanted, view, []);
      },
      lowestPriority: new OccupantPriorities(this.model.cache).lowest,
      mayEvictIn: (namespace) => namespace === 'default',
      targetsAmong: (occupants) =>
        targetsAmong(occupants, {
          budgetsOf: (occupant) => tally.of(occupant),
          gangsBeside: ({ labels }) => {
            const name = labels[CURRENT.label] ?? '';
            const live = this.pods.filter(({ metadata }) => metadata.labels?.[CURRENT.label] === name);
            return [{ live, quorum: quorums[name] ?? live.length }];
          },
        }),
    });
  }

  victims(members: Pod[]): string[] | undefined {
    const result = this.plan(members);
    return result.fits ? result.victims.map(({ name }) => name).sort() : undefined;
  }

  /** Whether the result asks for another try once `change` has been made. */
  isEasedBy(members: Pod[], change: (model: ModelCluster) => void): boolean {
    const result = this.plan(members);
    if (result.fits) throw new Error('It fits already');
    const answers: boolean[] = [];
    this.model.cache.subscribe((each) => answers.push(result.isEasedBy(each, this.model.view())));
    change(this.model);
    return answers.includes(true);
  }
}

describe('between nodes', () => {
  const two = gang(1, 10, { gpu: 2 });
  test.each([
    [
      'the lowest highest priority',
      [pod('x', 'a', 5, { gpu: 2 }), pod('y', 'b', 4), pod('z', 'b', 4)],
      ['y', 'z'],
    ],
    ['the lowest sum', [pod('w', 'a', 5), pod('x', 'a', 4), pod('y', 'b', 5), pod('z', 'b', 1)], ['y', 'z']],
    [
      'the fewest, also below 0',
      [pod('x', 'a', -5), pod('y', 'a', -5), pod('z', 'b', -5, { gpu: 2 })],
      ['z'],
    ],
    ['the latest start', [pod('x', 'a', 1, { gpu: 2 }), pod('y', 'b', 1, { gpu: 2, since: 2021 })], ['y']],
  ])('it takes %s', (_, pods, victims) => {
    expect(new Case({ a: 2, b: 2 }, pods).victims(two)).toEqual(victims);
  });

  test.each([
    ['is used up', budget(0), 'y'],
    ['allows it', budget(1), 'x'],
    ['has counted the pod already', budget(0, { disruptedPods: { x: '' } }), 'x'],
    ['has an empty selector', { ...budget(0), spec: { selector: {} } }, 'x'],
    ['has an invalid selector', { ...budget(0), spec: { selector: { matchLabels: { '!': '' } } } }, 'x'],
  ])('with a budget that %s', (_, each, victim) => {
    const pods = [pod('x', 'a', 1, GUARDED), pod('y', 'b', 5)];
    expect(new Case({ a: 1, b: 1 }, pods, { budgets: [each] }).victims(gang(1))).toEqual([victim]);
  });

  test('the members of a gang share what a budget allows', () => {
    const pods = [pod('x', 'a', 1, GUARDED), pod('y', 'b', 2, GUARDED), pod('z', 'c', 5)];
    expect(new Case({ a: 1, b: 1, c: 1 }, pods, { budgets: [budget(1)] }).victims(gang(2))).toEqual([
      'x',
      'z',
    ]);
  });

  test('a required topology has all victims in the cheapest domain that can hold the gang', () => {
    const pods = [
      pod('v', 'a1', 1),
      pod('w', 'b1', 5),
      pod('x', 'b2', 2),
      pod('y', 'c1', 3),
      pod('z', 'c2', 3),
    ];
    const request = { topology: { key: 'rack', required: true } };
    expect(new Case({ a1: 1, b1: 1, b2: 1, c1: 1, c2: 1 }, pods, { request }).victims(gang(2))).toEqual([
      'y',
      'z',
    ]);
  });

  test('a gang that wants a node for each member takes the least important pod of each', () => {
    const term = { topologyKey: HOSTNAME, labelSelector: { matchLabels: { [CURRENT.label]: 'own' } } };
    const spec = {
      affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } },
    };
    const pods = [pod('v', 'a', 1), pod('w', 'a', 2), pod('x', 'b', 3), pod('y', 'b', 4), pod('z', 'c', 5)];
    expect(new Case({ a: 2, b: 2, c: 1 }, pods).victims(gang(2, 10, { spec }))).toEqual(['v', 'x']);
  });
});

describe('nobody goes needlessly', () => {
  test('hundreds of victims that hold a host port do not cost a plan each, and their neighbours are spared', () => {
    const ports = [{ hostPort: 80, containerPort: 80 }];
    const spec = { containers: [{ name: 'main', ports }] };
    const names = Array.from({ length: 200 }, (_, index) => `n${index}`);
    const pods = names.flatMap((node) => [
      pod(`port-${node}`, node, 1, { spec }),
      pod(`other-${node}`, node, 0),
    ]);
    const large = new Case(Object.fromEntries(names.map((node) => [node, 1])), pods);
    expect(large.victims(gang(200, 10, { spec }))).toEqual(names.map((node) => `port-${node}`).sort());
    expect(large.plans).toBeLessThan(150);
  });

  test('an early victim is spared when a later one makes room for all', () => {
    const pods = [pod('x', 'a', 1), pod('y', 'b', 2, { gpu: 2 })];
    expect(new Case({ a: 1, b: 2 }, pods).victims(gang(2))).toEqual(['y']);
  });

  test('only the required members preempt', () => {
    const pods = [pod('x', 'a', 1), pod('y', 'a', 2)];
    expect(new Case({ a: 2 }, pods, { request: { required: 1 } }).victims(gang(2))).toEqual(['x']);
  });

  test('terminating pods are waited for', () => {
    const given = new Case({ a: 1, b: 1 }, [pod('x', 'a', 5, TERMINATING), pod('y', 'b', 1)]);
    expect(given.plan(gang(1))).toMatchObject({ victims: [], awaitsTermination: true });
    expect(given.victims(gang(2))).toEqual(['y']);
  });

  test('a lower nomination gives way, and an equal one does not', () => {
    const nominated = (priority: number): Pod[] => [
      { ...pod('x', undefined, priority), status: { nominatedNodeName: 'a' } },
    ];
    expect(new Case({ a: 1 }, nominated(1)).plan(gang(1))).toMatchObject({
      victims: [],
      awaitsTermination: false,
    });
    expect(new Case({ a: 1 }, nominated(10)).victims(gang(1))).toBeUndefined();
  });

  test("the gang's own nominations change nothing", () => {
    const members = gang(1).map((each) => ({ ...each, status: { nominatedNodeName: 'a' } }));
    const given = new Case({ a: 2, b: 1 }, [
      pod('x', 'a', 1),
      pod('y', 'a', 5),
      pod('z', 'b', 3),
      ...members,
    ]);
    expect(given.victims(members)).toEqual(['x']);
  });

  test('a pod that Tutti may only read is left to the scheduler', () => {
    const pods = [pod('x', 'a', 1, { metadata: { namespace: 'other' } })];
    expect(new Case({ a: 1 }, pods).plan(gang(1))).toMatchObject({
      fits: true,
      victims: [],
      awaitsTermination: false,
    });
  });
});

describe('each member by its own priority', () => {
  const NEVER = { spec: { preemptionPolicy: 'Never' } };
  test.each([
    ['a lower priority', gang(1, 3)],
    ['preemptionPolicy Never', gang(1, 20, NEVER)],
  ])('one with %s has nobody evicted for it', (_, weak) => {
    const members = [...gang(1), ...weak];
    expect(new Case({ a: 2 }, [pod('x', 'a', 5), pod('y', 'a', 5)]).victims(members)).toBeUndefined();
    // It may have the free room, or what is left of a victim's.
    expect(new Case({ a: 2 }, [pod('x', 'a', 5)]).victims(members)).toEqual(['x']);
    expect(new Case({ a: 2 }, [pod('x', 'a', 5, { gpu: 2 })]).victims(members)).toEqual(['x']);
  });

  test('a stronger member does not evict on a node that only the weaker can use', () => {
    const on = (node: string): Traits => ({ spec: { nodeSelector: { [HOSTNAME]: node } } });
    const given = new Case({ a: 1, b: 1 }, [pod('x', 'b', 5)]);
    expect(given.victims([...gang(1, 10, on('a')), ...gang(1, 3)])).toBeUndefined();
  });
});

describe('a victim that is a gang', () => {
  const member = (name: string, node?: string, priority = 1): Pod =>
    pod(name, node, priority, { group: 'g' });

  test('goes whole, with its members that have no node', () => {
    const pods = [member('x', 'a'), member('y', 'b'), member('z')];
    expect(new Case({ a: 1, b: 1 }, pods).victims(gang(1))).toEqual(['x', 'y', 'z']);
  });

  test('counts as all its pods, and spares others with the room that it leaves', () => {
    const given = new Case({ a: 1, b: 1, c: 1 }, [
      member('x', 'a'),
      member('y', 'b'),
      pod('z', 'c', 1, { since: 2000 }),
    ]);
    expect(given.victims(gang(1))).toEqual(['z']);
    expect(given.victims(gang(2))).toEqual(['x', 'y']);
  });

  test('loses single members down to its quorum, and then all', () => {
    const pods = [member('x', 'a'), member('y', 'a'), member('z', 'a')];
    const given = new Case({ a: 3 }, pods, { quorums: { g: 2 } });
    expect(given.victims(gang(1))).toEqual(['z']);
    expect(given.victims(gang(2))).toEqual(['x', 'y', 'z']);
  });

  test("is never one with a member that is not lower, nor in the gang's own group", () => {
    expect(
      new Case({ a: 1 }, [member('x', 'a'), member('y', undefined, 10)]).victims(gang(1)),
    ).toBeUndefined();
    expect(new Case({ a: 1 }, [pod('x', 'a', 1, { group: 'own' })]).victims(gang(1))).toBeUndefined();
  });
});

describe('when preemption does not help', () => {
  const [equal, lower] = [pod('x', 'a', 10), pod('y', 'a', 1)];
  const whole = gang(1, 10, { gpu: 2 });

  test('nothing is planned while nobody has a lower priority', () => {
    const given = new Case({ a: 2 }, [equal]);
    expect(given.isEasedBy(whole, (model) => model.putPod(pod('z', 'a', 10)))).toBe(false);
    expect(given.plans).toBe(0);
    expect(new Case({ a: 2 }, [equal]).isEasedBy(whole, (model) => model.putPod(lower))).toBe(true);
  });

  test.each([
    ['an equal leaves', (model: ModelCluster) => model.removePod(equal), true],
    [
      'an equal starts to terminate',
      (model: ModelCluster) => model.putPod(pod('x', 'a', 10, TERMINATING)),
      true,
    ],
    ['a possible victim leaves', (model: ModelCluster) => model.removePod(lower), false],
  ])('it is worth another try or not after %s', (_, change, expected) => {
    expect(new Case({ a: 2 }, [equal, lower]).isEasedBy(whole, change)).toBe(expected);
  });
});
