import type { ReadyClass } from './catalogue.ts';

/** The reasons that `Ready` can have, by class. It is apart from the catalogue, because the manager needs it too. */
export type ReadyClasses = Readonly<Partial<Record<ReadyClass, readonly string[]>>>;

/** A reason that is not in the map is `blocked`, as all of the runtime's and the kubelet's are. */
export function readyClassesOf({
  readyClasses = {},
}: {
  readyClasses?: ReadyClasses;
}): Map<string, ReadyClass> {
  const lists = Object.entries(readyClasses) as [ReadyClass, readonly string[]][];
  return new Map(lists.flatMap(([name, reasons]) => reasons.map((reason) => [reason, name] as const)));
}
