import type { PodSpec, ResourceQuota, ResourceRequirements } from '@tutti/kube';
import { chargeOf, leastChargeOf, limitsOf } from './quota-charge.ts';
import { refusalOf } from './refusals.ts';

function quota(hard: Record<string, string>, spec: ResourceQuota['spec'] = {}, used = {}): ResourceQuota {
  return { metadata: { name: 'q' }, spec, status: { hard, used } } as ResourceQuota;
}

function pod(resources: ResourceRequirements = {}, more: Partial<PodSpec> = {}): PodSpec {
  return { containers: [{ name: 'main', resources }], ...more };
}

test('a pod is charged under every name that a quota has for what it uses', () => {
  const names = [
    'cpu',
    'requests.cpu',
    'limits.cpu',
    'requests.a.io/gpu',
    'hugepages-2Mi',
    'pods',
    'count/pods',
  ];
  const hard = Object.fromEntries([...names, 'limits.a.io/gpu', 'services'].map((name) => [name, '9']));
  const spec = pod(
    { requests: { cpu: '500m' }, limits: { cpu: '2', 'a.io/gpu': '3', 'hugepages-2Mi': '2Ki' } },
    { overhead: { cpu: '100m' } },
  );
  expect(chargeOf([quota(hard)], { spec })).toEqual({
    'q/cpu': 600,
    'q/requests.cpu': 600,
    'q/limits.cpu': 2100,
    'q/requests.a.io/gpu': 3,
    'q/hugepages-2Mi': 2048,
    'q/pods': 1,
    'q/count/pods': 1,
  });
});

const byClass = (operator: string, values?: string[]): ResourceQuota['spec'] => ({
  scopeSelector: { matchExpressions: [{ scopeName: 'PriorityClass', operator, values }] },
});
const HIGH = pod({}, { priorityClassName: 'high' });
const term = { topologyKey: 'zone', namespaceSelector: {} };

test.each<[ResourceQuota['spec'], PodSpec, PodSpec]>([
  [{ scopes: ['Terminating'] }, pod({}, { activeDeadlineSeconds: 5 }), pod()],
  [{ scopes: ['NotTerminating'] }, pod(), pod({}, { activeDeadlineSeconds: 5 })],
  [{ scopes: ['BestEffort'] }, pod({ limits: { 'a.io/gpu': '1' } }), pod({ limits: { memory: '1' } })],
  [{ scopes: ['NotBestEffort'] }, pod({ requests: { cpu: '1' } }), pod({}, { overhead: { cpu: '1' } })],
  [byClass('In', ['high']), HIGH, pod()],
  [byClass('NotIn', ['high']), pod(), HIGH],
  [byClass('Exists'), HIGH, pod()],
  [byClass('DoesNotExist'), pod(), HIGH],
  [
    { scopes: ['CrossNamespacePodAffinity'] },
    pod({}, { affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } } }),
    pod(),
  ],
])('the scopes %j take in one pod and not another', (scopes, inside, outside) => {
  const quotas = [quota({ pods: '1' }, scopes)];
  expect([inside, outside].map((spec) => chargeOf(quotas, { spec }))).toEqual([{ 'q/pods': 1 }, {}]);
});

test('an overdrawn quota has less than nothing free', () => {
  expect(limitsOf([quota({ 'limits.cpu': '1' }, {}, { 'limits.cpu': '1500m' })]).free).toEqual({
    'q/limits.cpu': -500,
  });
});

test('of more pods than the quorum takes, the cheapest count', () => {
  const batches = ['4', '1'].map((cpu) => ({ shape: { spec: pod({ requests: { cpu } }) }, count: 2 }));
  expect(leastChargeOf([quota({ cpu: '9' })], batches, 3)).toEqual({ 'q/cpu': 6000 });
});

test('a refusal tells what a LimitRange adds to a template, and reads the same on each try', () => {
  const [first, second] = ['1', '2'].map((n) =>
    refusalOf(
      `Error creating: pods "a-${n}" is forbidden: exceeded quota: q, requested: limits.cpu=500m,pods=1, used: limits.cpu=${n},pods=${n}, limited: limits.cpu=1,pods=1`,
    ),
  );
  expect(first).toEqual(second);
  expect(chargeOf([quota({ 'limits.cpu': '1' })], { spec: pod(), ...first })).toEqual({
    'q/limits.cpu': 500,
  });
});
