import {
  type ControllerDescriptor,
  type ReadyClass,
  readyClassesOf,
  type ReasonCatalogue,
  type ReasonEntry,
  type ReasonGroup,
  SHARED_REASONS,
} from '@tutti/runtime';

export type Classed = Pick<ControllerDescriptor, 'name' | 'readyClasses'>;

export type ReasonClass = ReadyClass | NonNullable<ReasonEntry['class']>;

/** The controller's own groups, and then the runtime's reasons that it can show. */
export function groupsOf({ groups, neverShown = [] }: ReasonCatalogue): ReasonGroup[] {
  const isShown = ({ reasons }: ReasonEntry): boolean => reasons.some((each) => !neverShown.includes(each));
  const shared = SHARED_REASONS.map((group) => ({ ...group, entries: group.entries.filter(isShown) }));
  return [...groups, ...shared].filter(({ entries }) => entries.length > 0);
}

export function entriesOf(groups: readonly ReasonGroup[]): ReasonEntry[] {
  return groups.flatMap(({ entries }) => entries);
}

export function classOf(controller: Classed, entry: ReasonEntry, reason: string): ReasonClass {
  return entry.class ?? readyClassesOf(controller).get(reason) ?? 'blocked';
}
