import type { ClusterStatus } from '@tutti/runtime';
import { formatTable } from './output.ts';

const UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['m', 60],
] as const;

/** In the largest unit that it holds twice, much as kubectl shows an age. */
export function formatAge(since: string | undefined, now: number): string {
  const seconds = Math.max(0, (now - Date.parse(since ?? '')) / 1000);
  if (Number.isNaN(seconds)) return '-';
  const [unit, size] = UNITS.find(([, each]) => seconds >= 2 * each) ?? ['s', 1];
  return `${Math.floor(seconds / size)}${unit}`;
}

export function formatStatus(status: ClusterStatus, now: number = Date.now()): string {
  const sections = [
    managerTable(status, now),
    controllerTable(status),
    status.controllers.flatMap(({ skipped }) => skipped).join('\n'),
    objectTable(status, now),
  ];
  return sections.filter(Boolean).join('\n\n');
}

function managerTable({ managers }: ClusterStatus, now: number): string {
  if (!managers) return 'The leader is not known, because you may not read Leases.';
  if (managers.length === 0)
    return 'No Lease of Tutti was found. Tutti is not running, or runs without --leader-elect.';
  return formatTable([
    ['LEASE', 'LEADER', 'STATE', 'FOR', 'VERSION', 'NAMESPACES'],
    ...managers.map(({ lease, leader = '-', state, since, version = '-', namespaces }) => [
      lease,
      leader,
      state,
      formatAge(since, now),
      version,
      namespaces.join(',') || 'all',
    ]),
  ]);
}

function controllerTable({ controllers }: ClusterStatus): string {
  return formatTable([
    ['CONTROLLER', 'STATE', 'OBJECTS', 'NOT READY'],
    ...controllers.map(({ name, state, objects, notReady }) =>
      state === 'Off' ? [name, state, '-', '-'] : [name, state, String(objects), String(notReady)],
    ),
  ]);
}

function objectTable({ controllers, notReady, errors }: ClusterStatus, now: number): string {
  if (notReady.length === 0)
    return errors.length === 0 && controllers.some(({ objects }) => objects > 0)
      ? 'Every object is Ready.'
      : '';
  return formatTable([
    ['NAMESPACE', 'NOT READY', 'FOR', 'HEALTH', 'REASON', 'MESSAGE'],
    ...notReady.map(({ namespace = '-', kind, group, name, since, health, reason, message }) => [
      namespace,
      // As kubectl takes it. Several groups have a kind of the same name.
      `${kind.toLowerCase()}.${group}/${name}`,
      formatAge(since, now),
      health,
      reason,
      message,
    ]),
  ]);
}
