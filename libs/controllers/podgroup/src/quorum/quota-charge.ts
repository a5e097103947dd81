// What a pod costs under each ResourceQuota, as the API server's quota admission counts it.
import type { Container, PodSpec, ResourceQuota, ResourceRequirements } from '@tutti/kube';
import { addTo, requestsOf, type ResourceList, resourcesOf } from '../cluster/resources.ts';

/** Amounts by `<quota>/<resource>`, such as `team/limits.memory`. */
export type Charge = Readonly<Record<string, number>>;

/** A pod, or one that is yet to be made. */
export interface PodShape {
  spec: PodSpec;
  /** What a refusal said that it asks for. A template lacks what LimitRanges and webhooks add. */
  requested?: Charge;
}

type Scope = { scopeName: string; operator: string; values?: string[] };

export function partsOf(key: string): { quota: string; resource: string } {
  const slash = key.indexOf('/');
  return { quota: key.slice(0, slash), resource: key.slice(slash + 1) };
}

/** In the units of `resourcesOf`. */
export function amountOf(resource: string, quantity: string | undefined): number {
  const name = resource.replace(/^(requests|limits)\./, '');
  return resourcesOf({ [name]: quantity ?? 0 })[name] ?? 0;
}

export function sumOf(charges: readonly Charge[]): Charge {
  const sum: Record<string, number> = {};
  for (const charge of charges) addTo(sum, charge);
  return sum;
}

export function less(charge: Charge, part: Charge): Charge {
  const rest = { ...charge };
  for (const [key, amount] of Object.entries(part)) rest[key] = (rest[key] ?? 0) - amount;
  return rest;
}

/** By how much `needs` exceeds `room`, for each key at which it does. */
export function excessOf(needs: Charge, room: Charge): Charge {
  const over = Object.entries(needs).map(([key, amount]) => [key, amount - (room[key] ?? 0)] as const);
  return Object.fromEntries(over.filter(([, amount]) => amount > 0));
}

export function fitsIn(needs: Charge, room: Charge): boolean {
  return Object.entries(needs).every(([key, amount]) => amount <= (room[key] ?? 0));
}

/** Admission goes by a quota's status, and not by its spec. `free` is negative where a quota is overdrawn. */
export function limitsOf(quotas: readonly ResourceQuota[]): { hard: Charge; free: Charge } {
  const hard: Record<string, number> = {};
  const free: Record<string, number> = {};
  for (const { metadata, status } of quotas) {
    for (const [resource, quantity] of Object.entries(status?.hard ?? {})) {
      const key = `${metadata.name}/${resource}`;
      hard[key] = amountOf(resource, quantity);
      free[key] = hard[key] - amountOf(resource, status?.used?.[resource]);
    }
  }
  return { hard, free };
}

export function chargeOf(quotas: readonly ResourceQuota[], { spec, requested }: PodShape): Charge {
  const usage = usageOf(spec);
  const charge: Record<string, number> = {};
  for (const quota of quotas) {
    const applies = scopesOf(quota).every((scope) => isInScope(spec, usage, scope));
    for (const resource of Object.keys(quota.status?.hard ?? {})) {
      const key = `${quota.metadata.name}/${resource}`;
      const amount = requested?.[key] ?? (applies ? usage[resource] : undefined);
      if (amount) charge[key] = amount;
    }
  }
  return charge;
}

/** The least that any `count` of these pods cost, key by key. */
export function leastChargeOf(
  quotas: readonly ResourceQuota[],
  batches: readonly { shape: PodShape; count: number }[],
  count: number,
): Charge {
  const priced = batches.map((batch) => ({ count: batch.count, charge: chargeOf(quotas, batch.shape) }));
  const least: Record<string, number> = {};
  for (const key of new Set(priced.flatMap(({ charge }) => Object.keys(charge)))) {
    let left = count;
    let sum = 0;
    for (const batch of priced.toSorted((a, b) => (a.charge[key] ?? 0) - (b.charge[key] ?? 0))) {
      const taken = Math.min(left, batch.count);
      sum += taken * (batch.charge[key] ?? 0);
      left -= taken;
    }
    if (sum > 0) least[key] = sum;
  }
  return least;
}

const usages = new WeakMap<PodSpec, ResourceList>();

/** Under every name by which a quota can limit it. */
function usageOf(spec: PodSpec): ResourceList {
  const known = usages.get(spec);
  if (known) return known;
  // In a template, the API server has yet to fill in requests from limits.
  const { pods: _pods, ...requests } = totalOf(spec, (each) => ({ ...each.limits, ...each.requests }));
  const limits = totalOf({ ...spec, overhead: undefined }, (each) => each.limits);
  const overhead = resourcesOf(spec.overhead);
  const usage: Record<string, number> = { pods: 1, 'count/pods': 1 };
  for (const [name, amount] of Object.entries(requests)) {
    usage[`requests.${name}`] = amount;
    if (!name.includes('/')) usage[name] = amount;
  }
  for (const name of ['cpu', 'memory', 'ephemeral-storage'])
    if (limits[name]) usage[`limits.${name}`] = limits[name] + (overhead[name] ?? 0);
  usages.set(spec, usage);
  return usage;
}

function totalOf(
  spec: PodSpec,
  pick: (resources: ResourceRequirements) => ResourceRequirements['requests'],
): ResourceList {
  const picked = <T extends Pick<Container, 'resources'>>(holder: T): T => ({
    ...holder,
    resources: { requests: pick(holder.resources ?? {}) },
  });
  return requestsOf({
    ...picked(spec),
    containers: spec.containers.map(picked),
    initContainers: spec.initContainers?.map(picked),
  });
}

function scopesOf({ spec }: ResourceQuota): Scope[] {
  const plain = (spec?.scopes ?? []).map((scopeName) => ({ scopeName, operator: 'Exists' }));
  return [...plain, ...(spec?.scopeSelector?.matchExpressions ?? [])];
}

function isInScope(spec: PodSpec, usage: ResourceList, { scopeName, operator, values = [] }: Scope): boolean {
  const overhead = resourcesOf(spec.overhead);
  const isBestEffort = ['cpu', 'memory'].every(
    (name) => (usage[name] ?? 0) === (overhead[name] ?? 0) && !usage[`limits.${name}`],
  );
  switch (scopeName) {
    case 'Terminating':
    case 'NotTerminating':
      return (spec.activeDeadlineSeconds !== undefined) === (scopeName === 'Terminating');
    case 'BestEffort':
    case 'NotBestEffort':
      return isBestEffort === (scopeName === 'BestEffort');
    case 'PriorityClass': {
      const name = spec.priorityClassName;
      if (operator === 'In' || operator === 'NotIn')
        return values.includes(name ?? '') === (operator === 'In');
      return Boolean(name) === (operator === 'Exists');
    }
    case 'CrossNamespacePodAffinity':
      return [spec.affinity?.podAffinity, spec.affinity?.podAntiAffinity]
        .flatMap((rules) => [
          ...(rules?.requiredDuringSchedulingIgnoredDuringExecution ?? []),
          ...(rules?.preferredDuringSchedulingIgnoredDuringExecution ?? []).map(
            (each) => each.podAffinityTerm,
          ),
        ])
        .some(({ namespaces = [], namespaceSelector }) => namespaces.length > 0 || namespaceSelector);
    default:
      return false;
  }
}
