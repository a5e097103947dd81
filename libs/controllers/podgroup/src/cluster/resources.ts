import { type Container, parseQuantity, type Pod, type PodSpec } from '@tutti/kube';

/** Whole numbers, as the scheduler counts them: CPU in thousandths, all else in units. Zero is left out. */
export type ResourceList = Readonly<Record<string, number>>;

export function resourcesOf(quantities: Record<string, string | number> | undefined): ResourceList {
  const amounts: Record<string, number> = {};
  for (const name in quantities) {
    const amount = amountOf(quantities[name] ?? 0, name === 'cpu');
    if (amount > 0) amounts[name] = amount;
  }
  return amounts;
}

function amountOf(quantity: string | number, inThousandths: boolean): number {
  const exact = (parseQuantity(quantity) ?? 0) * (inThousandths ? 1000 : 1);
  // 1.1 times 1000 is a hair above 1100.
  return Number.isInteger(exact) ? exact : Math.ceil(Number(exact.toPrecision(15)));
}

export function addTo(sum: Record<string, number>, amounts: ResourceList, times = 1): void {
  for (const name in amounts) sum[name] = (sum[name] ?? 0) + (amounts[name] ?? 0) * times;
}

/** What the scheduler sets aside for a pod, its place in the node's pod count included. */
export function requestsOf(
  { containers, initContainers = [], overhead, resources }: PodSpec,
  status?: Pod['status'],
): ResourceList {
  const of = (container: Container): ResourceList => requestsWhileResizing(container, status);
  const total: Record<string, number> = {};
  const peak: Record<string, number> = {};
  // An init container runs beside the sidecars before it, and sidecars stay for good.
  for (const container of initContainers) {
    const meanwhile = container.restartPolicy === 'Always' ? total : { ...total };
    addTo(meanwhile, of(container));
    raiseTo(peak, meanwhile);
  }
  for (const container of containers) addTo(total, of(container));
  raiseTo(total, peak);
  Object.assign(total, resourcesOf(resources?.requests), { pods: 1 });
  addTo(total, resourcesOf(overhead));
  return total;
}

/** A container that is being resized counts at its largest, unless the kubelet has refused the new size. */
function requestsWhileResizing({ name, resources }: Container, status: Pod['status']): ResourceList {
  const isOwn = (each: { name: string }): boolean => each.name === name;
  const actual = status?.containerStatuses?.find(isOwn) ?? status?.initContainerStatuses?.find(isOwn);
  if (!actual?.resources) return resourcesOf(resources?.requests);
  const isRefused = status?.conditions?.some(
    ({ type, reason }) => type === 'PodResizePending' && reason === 'Infeasible',
  );
  const largest = { ...(isRefused ? {} : resourcesOf(resources?.requests)) };
  raiseTo(largest, resourcesOf(actual.resources.requests));
  raiseTo(largest, resourcesOf(actual.allocatedResources));
  return largest;
}

export function raiseTo(peak: Record<string, number>, amounts: ResourceList): void {
  for (const name in amounts) peak[name] = Math.max(peak[name] ?? 0, amounts[name] ?? 0);
}

/** One that a device plug-in or a DeviceClass serves, such as a GPU. */
export function isExtended(resource: string): boolean {
  if (resource.startsWith('deviceclass.resource.kubernetes.io/')) return true;
  return resource.includes('/') && !resource.includes('kubernetes.io/');
}

/** How many pods with these requests fit. */
export function timesIn(free: ResourceList, requests: ResourceList): number {
  let times = Infinity;
  for (const name in requests) times = Math.min(times, Math.floor((free[name] ?? 0) / (requests[name] ?? 1)));
  return Math.max(times, 0);
}
