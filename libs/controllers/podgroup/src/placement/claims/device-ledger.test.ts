import type { Pod, ResourceClaim } from '@tutti/kube';
import {
  claiming,
  claimingFrom,
  deviceClaim,
  deviceClass,
  deviceSlice,
  devicesOf,
  deviceTemplate,
  driverOf,
  nodesWith,
  ZONE,
} from '../../../test/claims-fixtures.ts';
import { ModelClaims, ownedBy, podsWith, put, Trial } from '../../../test/model-claims.ts';
import { ModelCluster, modelNode, modelPod } from '../../../test/model-cluster.ts';
import type { DeviceSpec } from './device-tallies.ts';
import { onlyNode } from './reach.ts';

let claims: ModelClaims;
let cluster: ModelCluster;

const DRIVER = driverOf('gpu');
const EXTENDED = 'example.com/gpu';
const USER = modelPod('user', {}, claimingFrom('template'));
const SHARER = modelPod('sharer', {}, claiming('shared'));

beforeEach(async () => {
  claims = new ModelClaims();
  cluster = new ModelCluster(
    ['a1', 'a2', 'b1'].map((name) => modelNode(name, {}, { [ZONE]: name.charAt(0) })),
  );
  put(claims.deviceClasses, deviceClass('gpu', EXTENDED));
  await claims.nextChange();
  ask(devicesOf('gpu'));
});

const trial = (view = cluster.view(), filters = claims.filters.all): Trial => new Trial(filters[1]!, view);
const users = (count: number): Pod[] => podsWith(count, claimingFrom('template'));

function ask(devices: DeviceSpec): void {
  put(claims.templates, deviceTemplate('default', 'template', devices));
}

function publish(
  ...slice: Parameters<typeof deviceSlice> extends [string, ...infer Rest] ? Rest : never
): void {
  put(claims.slices, deviceSlice('gpu', ...slice));
}

function allocated(pool: string, consumers: string[], adminAccess?: boolean): ResourceClaim['status'] {
  return {
    allocation: {
      nodeSelector: { nodeSelectorTerms: [...onlyNode(pool)!] },
      devices: { results: [{ request: 'main', driver: DRIVER, pool, device: 'device-0', adminAccess }] },
    },
    reservedFor: consumers.map((uid) => ({ resource: 'pods', name: uid, uid })),
  };
}

function hold(namespace: string, name: string, status: ResourceClaim['status'], metadata = {}): void {
  put(claims.deviceClaims, { ...deviceClaim(namespace, name, devicesOf('gpu')), status }, metadata);
}

test('a pod with no claim asks for nothing', () => {
  expect(trial().ledger.needsOf(modelPod('plain', { cpu: 1, 'other.example.com/gpu': 1 }))).toBeUndefined();
});

test('what is missing blocks, by name', () => {
  const blocked = (pod: Pod): string | undefined => trial().ledger.needsOf(pod)?.blocked;
  expect(blocked(SHARER)).toBe('ResourceClaim shared does not exist');
  hold('default', 'shared', {}, { deletionTimestamp: '2026-01-01T00:00:00Z' });
  expect(blocked(SHARER)).toBe('ResourceClaim shared is being deleted');
  expect(blocked(modelPod('lost', {}, claimingFrom('gone')))).toBe(
    'ResourceClaimTemplate gone does not exist',
  );
  ask(devicesOf('fpga'));
  expect(blocked(USER)).toBe('DeviceClass fpga does not exist');
});

test('on a server without the API, claims are unjudged and hold nothing', () => {
  claims = new ModelClaims(false);
  expect(trial().ledger.needsOf(SHARER)?.unjudged).toEqual([expect.stringMatching('resource.k8s.io/v1')]);
  expect(trial().place([SHARER])).toEqual(['a1']);
});

test('each device is taken once, and given back by the undo', () => {
  publish('a1', 2);
  publish('b1', 1);
  put(claims.slices, deviceSlice('fpga', 'a2', 4));
  const search = trial();
  expect(search.place(users(4))).toEqual(['a1', 'a1', 'b1', undefined]);
  expect(search.refusal(USER, 'a1')).toBe('not enough devices of DeviceClass gpu');
  expect(new Set(users(4).map((pod) => search.ledger.needsOf(pod)?.id)).size).toBe(1);
  search.undo();
  expect(search.nodesFor(USER)).toEqual(['a1', 'b1']);
});

test('the claim that was made for a pod counts in place of its template', () => {
  publish('a1', 1);
  publish('b1', 2);
  expect(trial().ledger.needsOf(USER)?.unjudged).toEqual([expect.stringMatching('ResourceClaimTemplate')]);
  const annotations = { 'resource.kubernetes.io/pod-claim-name': 'devices' };
  put(claims.deviceClaims, deviceClaim('default', 'made', devicesOf('gpu', 2)), {
    ...ownedBy('user'),
    annotations,
  });
  expect(trial().nodesFor(USER)).toEqual(['b1']);
  expect(trial().ledger.needsOf(USER)?.unjudged).toEqual([]);
});

describe("other pods' devices", () => {
  beforeEach(() => {
    for (const node of ['a1', 'b1']) publish(node, 1);
  });

  test('are not freed by preemption, but are once the pod has ended', () => {
    hold('other', 'theirs', allocated('a1', ['holder']));
    cluster.putPod(modelPod('holder', {}, { ...claiming('theirs'), nodeName: 'a1' }, { namespace: 'other' }));
    const emptied = cluster.view().withoutAll(() => true);
    expect(trial().nodesFor(USER)).toEqual(['b1']);
    expect(trial(emptied).nodesFor(USER)).toEqual(['b1']);
    expect(trial(cluster.view(), claims.filters.onceEnded).nodesFor(USER)).toEqual(['b1']);
    expect(trial(emptied, claims.filters.onceEnded).nodesFor(USER)).toEqual(['a1', 'b1']);
  });

  test('include those that a nominated pod is about to take', () => {
    const view = cluster.view().with([{ pod: users(1)[0]!, node: 'a1' }]);
    expect(trial(view).nodesFor(USER)).toEqual(['b1']);
  });

  test('include those of a bound pod whose allocation the cache does not show yet', () => {
    cluster.putPod(modelPod('early', { [EXTENDED]: 1 }, { nodeName: 'b1' }));
    expect(trial().nodesFor(USER)).toEqual(['a1']);
  });

  test('count once for a nominated pod whose claim is allocated', () => {
    publish('a1', 2);
    hold('default', 'shared', allocated('a1', ['sharer']));
    const view = cluster.view().with([{ pod: SHARER, node: 'a1' }]);
    expect(trial(view).place(users(2))).toEqual(['a1', 'b1']);
  });

  test('are open to admin access, which keeps them from nobody', () => {
    hold('other', 'monitor', allocated('a1', ['monitor'], true));
    hold('other', 'theirs', allocated('b1', ['holder']));
    expect(trial().nodesFor(USER)).toEqual(['a1']);
    ask({ requests: [{ name: 'main', exactly: { deviceClassName: 'gpu', adminAccess: true } }] });
    expect(trial().nodesFor(USER)).toEqual(['a1', 'b1']);
    expect(trial().place(users(2))).toEqual(['a1', 'a1']);
  });
});

describe('a shared claim', () => {
  test('is allocated once, and keeps its pods within reach of its devices', () => {
    publish('b1', 1);
    publish('fabric', 1, { nodeName: undefined, nodeSelector: nodesWith({ [ZONE]: 'a' }) });
    hold('default', 'shared', {});
    const search = trial();
    expect(search.place(podsWith(2, claiming('shared')))).toEqual(['a1', 'a1']);
    expect(search.nodesFor(SHARER)).toEqual(['a1', 'a2']);
    expect(search.nodesFor(USER)).toEqual(['b1']);
    expect(search.ledger.needsOf(SHARER)?.shared).toBe(true);
  });

  test('that is allocated has its node, and at most 256 pods', () => {
    const consumers = Array.from({ length: 255 }, (_, index) => `earlier-${index}`);
    hold('default', 'shared', allocated('a2', consumers));
    const search = trial();
    expect(search.place(podsWith(2, claiming('shared')))).toEqual(['a2', undefined]);
    expect(search.refusal(SHARER, 'a2')).toBe('at most 256 pods can share ResourceClaim shared');
  });

  test('that nobody uses is allocated anew only if its pod cannot go where it is', () => {
    publish('b1', 1);
    hold('default', 'shared', allocated('a2', []));
    expect(trial().nodesFor(SHARER)).toEqual(['a2']);
    cluster.removeNode('a2');
    expect(trial().nodesFor(SHARER)).toEqual(['b1']);
  });
});

describe('slices', () => {
  test('of an earlier generation do not count', () => {
    publish('a1', 1, { pool: { name: 'moving', generation: 1, resourceSliceCount: 1 } });
    expect(trial().nodesFor(USER)).toEqual(['a1']);
    publish('b1', 1, { pool: { name: 'moving', generation: 2, resourceSliceCount: 1 } });
    expect(trial().nodesFor(USER)).toEqual(['b1']);
  });

  test('can serve all nodes, or give each device its own', () => {
    publish('pool', 1, { nodeName: undefined, allNodes: true });
    expect(trial().nodesFor(USER)).toHaveLength(3);
    expect(trial().place(users(2))).toEqual(['a1', undefined]);
    const devices = [{ nodeName: 'a2' }, { nodeSelector: nodesWith({ [ZONE]: 'b' }) }];
    publish('pool', devices, { nodeName: undefined, perDeviceNodeSelection: true });
    expect(trial().nodesFor(USER)).toEqual(['a2', 'b1']);
  });
});

describe('requests', () => {
  const numa = (...nodes: number[]): object[] => nodes.map((int) => ({ attributes: { numa: { int } } }));
  const onNuma = (node: number): string => `device.attributes["${DRIVER}"].numa == ${node}`;

  test('for all devices need one at least, all free, and a whole pool', () => {
    ask({ requests: [{ name: 'main', exactly: { deviceClassName: 'gpu', allocationMode: 'All' } }] });
    publish('a1', 3);
    publish('b1', 2);
    expect(trial().place(users(3))).toEqual(['a1', 'b1', undefined]);
    hold('other', 'theirs', allocated('a1', ['holder']));
    expect(trial().nodesFor(USER)).toEqual(['b1']);
    publish('b1', 2, { pool: { name: 'b1', generation: 1, resourceSliceCount: 2 } });
    expect(trial().nodesFor(USER)).toEqual([]);
  });

  test('take the first alternative that is available', () => {
    const firstAvailable = [3, 1].map((count) => ({ name: `of-${count}`, deviceClassName: 'gpu', count }));
    ask({ requests: [{ name: 'main', firstAvailable }] });
    publish('a1', 5);
    expect(trial().place(users(4))).toEqual(['a1', 'a1', 'a1', undefined]);
  });

  test('match an attribute, also where the first device leads nowhere', () => {
    ask({ ...devicesOf('gpu', 2), constraints: [{ matchAttribute: `${DRIVER}/numa` }] });
    publish('a1', numa(0, 1));
    publish('a2', 2);
    publish('b1', numa(0, 1, 1));
    expect(trial().nodesFor(USER)).toEqual(['b1']);
    expect(trial().refusal(USER, 'a1')).toBe(
      `not enough devices of DeviceClass gpu with the same ${DRIVER}/numa`,
    );
  });

  test('whose selector fails on every device say that none meets it', () => {
    ask(devicesOf('gpu', 1, onNuma(0)));
    publish('a1', 2);
    expect(trial().refusal(USER, 'a1')).toMatch('no ResourceSlice has a device that meets the selectors');
  });

  test('leave a device to the later request that needs it', () => {
    const { requests = [] } = devicesOf('gpu', 1, onNuma(0));
    ask({ requests: [{ name: 'any', exactly: { deviceClassName: 'gpu' } }, ...requests] });
    publish('a1', numa(0, 1));
    publish('a2', numa(0));
    publish('b1', numa(1, 1));
    expect(trial().nodesFor(USER)).toEqual(['a1']);
  });

  function askAlike(count: number, ...attributes: string[]): void {
    const requests = Array.from({ length: count }, (_, index) => ({
      name: `request-${index}`,
      exactly: { deviceClassName: 'gpu' },
    }));
    ask({ requests, constraints: attributes.map((name) => ({ matchAttribute: `${DRIVER}/${name}` })) });
  }

  /** Twice `count` devices agree in either attribute, and `count` in both. */
  const crossed = (count: number): object[] =>
    Array.from({ length: 4 * count }, (_, index) => ({
      attributes: { numa: { int: index % 2 }, root: { int: Math.floor(index / 2) % 2 } },
    }));

  test('for more devices than have any one value of an attribute are refused', () => {
    askAlike(20, 'numa');
    publish('a1', numa(...Array.from({ length: 38 }, (_, index) => index % 2)));
    publish('b1', numa(...Array.from({ length: 40 }, (_, index) => index % 2)));
    expect(trial().nodesFor(USER)).toEqual(['b1']);
  });

  test('that can be combined in too many ways are unjudged', () => {
    askAlike(20, 'numa', 'root');
    publish('a1', crossed(19));
    const search = trial();
    expect(search.nodesFor(USER)).toEqual(['a1']);
    expect(search.ledger.needsOf(USER)?.unjudged).toContainEqual(expect.stringMatching('too many ways'));
  });

  test('that are hard to refuse are not searched on node after node without end', () => {
    askAlike(5, 'numa', 'root');
    publish('a1', crossed(4));
    const search = trial();
    const refusals = Array.from({ length: 100 }, () => search.refusal(USER, 'a1'));
    expect([refusals[0], refusals[99]]).toEqual([expect.stringMatching('with the same'), undefined]);
  });

  test('with a pattern are judged on 4,000 devices in one search', () => {
    ask(devicesOf('gpu', 1, `device.attributes['${DRIVER}'].productName.lowerAscii().matches('^.*h100.*$')`));
    const devices = Array.from({ length: 8 }, () => ({
      attributes: { productName: { string: 'Tesla T4' } },
    }));
    for (let node = 0; node < 499; node++) publish(`other-${node}`, devices);
    publish('a1', devices);
    expect(trial().nodesFor(USER)).toEqual([]);
  });

  test.each<[string, object, string?]>([
    ['device taints', { taints: [{ key: 'broken', effect: 'NoSchedule' }] }],
    ['partitionable devices', { consumesCounters: [{ counterSet: 'memory', counters: {} }] }],
    ['the consumable capacity of devices', { allowMultipleAllocations: true }],
    ['a CEL selector that Tutti cannot evaluate', {}, 'device.driver.find("x") == ""'],
  ])('hold nothing for %s, and say so', (note, device, expression = 'true') => {
    put(claims.slices, deviceSlice('fpga', 'b1', [device]));
    publish('a1', 1);
    expect(trial().ledger.needsOf(USER)?.unjudged).not.toContain(note);
    ask(devicesOf('gpu', 1, expression));
    publish('a1', [device]);
    expect(trial().nodesFor(USER)).toEqual(['a1']);
    expect(trial().ledger.needsOf(USER)?.unjudged).toContain(note);
  });
});

describe('an extended resource', () => {
  test.each([EXTENDED, 'deviceclass.resource.kubernetes.io/gpu'])('%s is served by devices', (resource) => {
    publish('a2', 3);
    const search = trial();
    const pods = ['first', 'second'].map((name) => modelPod(name, { [resource]: 2 }));
    expect(search.ledger.serves?.(resource, cluster.view().nodes.get('a2')!)).toBe(true);
    expect(search.place([...pods, ...users(2)])).toEqual(['a2', undefined, 'a2', undefined]);
  });

  test('is left to the device plug-in on a node that lists it', () => {
    cluster.putNode(modelNode('b1', { [EXTENDED]: 1 }));
    expect(trial().ledger.serves?.(EXTENDED, cluster.view().nodes.get('b1')!)).toBe(false);
    expect(trial().nodesFor(modelPod('user', { [EXTENDED]: 1 }))).toEqual(['b1']);
  });
});
