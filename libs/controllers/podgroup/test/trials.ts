// Random clusters and mixed gangs, for the comparison with the real scheduler.
import type { PodSpec } from '@tutti/kube';
import fc from 'fast-check';
import { GPU } from './arena.ts';
import { claimingFrom, HOSTNAME, mounting, ZONE } from './claims-fixtures.ts';

export const RACK = 'example.com/rack';
export const OTHER_GATE = 'example.com/quota';
/** The names that a trial gives its volume claim and its template for device claims. */
export const DATA = 'data';
export const CARDS = 'cards';
/** The extended resource that the same devices serve. */
export const CARD = 'example.com/card';

const sometimes = <T>(inTen: number, ...values: T[]) =>
  fc.oneof(
    { weight: 10 - inTen, arbitrary: fc.constant(undefined) },
    { weight: inTen, arbitrary: fc.constantFrom(...values) },
  );

function container(cpu: string, extended: Record<string, string> = {}, hostPort?: number, name = 'main') {
  const requests = { cpu, memory: '1Gi', ...extended };
  const ports = hostPort ? [{ containerPort: hostPort, hostPort }] : undefined;
  return { name, image: 'example', resources: { requests, limits: requests }, ports };
}

const term = (topologyKey: string, matchLabels: Record<string, string>) => ({
  requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey, labelSelector: { matchLabels } }],
});

const node = fc.record({
  capacity: fc.record({
    cpu: fc.constantFrom('3300m', '4', '8', '16'),
    memory: fc.constantFrom('3Gi', '16Gi', '16Gi'),
    pods: fc.constantFrom('3', '110', '110'),
    [GPU]: fc.constantFrom('0', '2', '4', '4'),
  }),
  labels: fc
    .tuple(fc.constantFrom('a', 'a', 'b'), fc.constantFrom('1', '7'))
    .map(([zone, rank]) => ({ [ZONE]: zone, [RACK]: zone + rank, rank })),
  taints: sometimes(
    2,
    [{ key: 'spot', value: 'yes', effect: 'NoSchedule' }],
    [{ key: 'slow', effect: 'PreferNoSchedule' }],
  ),
  cordoned: sometimes(1, true),
  devices: fc.constantFrom(0, 1, 2, 4),
  /** A pod of somebody else's that is there already. */
  resident: sometimes<Partial<PodSpec>>(
    4,
    { containers: [container('1')] },
    { containers: [container('500m', {}, 8080)] },
    { containers: [container('500m')], affinity: { podAntiAffinity: term(HOSTNAME, { role: '0' }) } },
  ),
  /** The container of a pod that is nominated to the node, and never comes. */
  promised: sometimes(2, container('2'), container('500m', { [GPU]: '1' })),
});

const role = (index: number) => {
  const self = { role: String(index) };
  const spread = (topologyKey: string) => [
    { maxSkew: 1, topologyKey, whenUnsatisfiable: 'DoNotSchedule', labelSelector: { matchLabels: self } },
  ];
  const rank = {
    nodeSelectorTerms: [{ matchExpressions: [{ key: 'rank', operator: 'Gt', values: ['3'] }] }],
  };
  return fc
    .record({
      count: fc.integer({ min: 1, max: 4 }),
      main: fc.tuple(
        fc.constantFrom('500m', '1100m', '2'),
        sometimes<Record<string, string>>(6, { [GPU]: '1' }, { [GPU]: '2' }, { [CARD]: '1' }),
        sometimes(2, 8080),
      ),
      initContainers: sometimes(
        2,
        [container('3', {}, undefined, 'init')],
        [{ ...container('500m', {}, undefined, 'sidecar'), restartPolicy: 'Always' }],
      ),
      tolerations: sometimes(3, [{ key: 'spot', operator: 'Exists' }], [{ operator: 'Exists' }]),
      placement: sometimes<Partial<PodSpec>>(
        7,
        { nodeSelector: { [ZONE]: 'a' } },
        { affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: rank } } },
        { affinity: { podAntiAffinity: term(HOSTNAME, self) } },
        { affinity: { podAntiAffinity: term(HOSTNAME, { role: '0' }) } },
        { affinity: { podAffinity: term(ZONE, self) } },
        { affinity: { podAffinity: term(RACK, { role: '0' }) } },
        { topologySpreadConstraints: spread(ZONE) },
        { topologySpreadConstraints: spread(HOSTNAME) },
      ),
      claims: sometimes<Partial<PodSpec>>(3, mounting(DATA), claimingFrom(CARDS)),
      hasOtherGate: sometimes(1, true),
    })
    .map(({ count, main, placement, claims, hasOtherGate, ...rest }) => ({
      count,
      hasOtherGate,
      labels: self,
      spec: { containers: [container(...main)], ...rest, ...placement, ...claims },
    }));
};

const trial = fc.record({
  nodes: fc.array(node, { minLength: 3, maxLength: 6 }),
  roles: fc.oneof(fc.tuple(role(0), role(1)), fc.tuple(role(0), role(1), role(2))),
  topology: sometimes(3, RACK, `preferred:${RACK}`),
  volumeZone: fc.constantFrom('a', 'a', 'b'),
  /** The ordinary pods that come and go meanwhile, in turn. */
  stream: fc.array(fc.constantFrom(container('500m'), container('2'), container('500m', { [GPU]: '1' })), {
    minLength: 3,
    maxLength: 3,
  }),
});

export type Trial = typeof trial extends fc.Arbitrary<infer Drawn> ? Drawn : never;

export function drawTrials(numRuns: number, seed: number): Trial[] {
  return fc.sample(trial, { seed, numRuns, unbiased: true });
}
