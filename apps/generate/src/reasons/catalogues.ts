import { REASON_CATALOGUES } from '@tutti/manager';
import {
  type ReadyClass,
  type ReasonCatalogue,
  type ReasonEntry,
  type ReasonGroup,
  SHARED_REASONS,
} from '@tutti/runtime';

/** The controller's own groups, and then the shared reasons that it can show. Each entry has its group's kinds. */
export function groupsOf({ groups, shared }: ReasonCatalogue): ReasonGroup[] {
  const own = groups.map((group) => ({
    ...group,
    entries: group.entries.map((entry) => ({ kinds: group.kinds, ...entry })),
  }));
  const borrowed = SHARED_REASONS.map((group) => ({
    ...group,
    entries: group.entries.filter(({ reason }) => shared.includes(reason)),
  }));
  return [...own, ...borrowed].filter(({ entries }) => entries.length > 0);
}

export function entriesOf(catalogue: ReasonCatalogue): ReasonEntry[] {
  return groupsOf(catalogue).flatMap(({ entries }) => entries);
}

/** The class of every reason that the kind's `Ready` can have. It is empty for a controller with no catalogue. */
export function readyClassesOf(controller: string, kind: string): Map<string, ReadyClass> {
  const catalogue = REASON_CATALOGUES[controller];
  const classes = new Map<string, ReadyClass>();
  for (const entry of catalogue ? entriesOf(catalogue) : []) {
    if (!entry.on.includes('Ready') || entry.kinds?.includes(kind) === false) continue;
    if (entry.class === 'info' || entry.class === 'warning')
      throw new Error(
        `${controller}: ${entry.reason} is a reason of Ready, so its class cannot be ${entry.class}`,
      );
    if (!classes.has(entry.reason)) classes.set(entry.reason, entry.class);
  }
  return classes;
}
