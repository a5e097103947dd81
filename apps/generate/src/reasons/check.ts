import { readyClassesOf, type ReasonCatalogue, type ReasonEntry, SHARED_REASONS } from '@tutti/runtime';
import { type Classed, classOf, entriesOf, groupsOf, type ReasonClass } from './catalogues.ts';
import type { Finding, Use } from './find.ts';
import { SOURCES } from './program.ts';

const NEEDS_A_PERSON: ReasonClass[] = ['blocked', 'failed', 'suspended', 'warning'];

/** The classes that agree with each use. An Event may go with a condition of any class that its type allows. */
const CLASSES_BY_USE: Record<Use, readonly ReasonClass[]> = {
  pending: ['progressing', 'queued', 'suspended', 'info', 'warning'],
  blockedBy: NEEDS_A_PERSON,
  Problem: NEEDS_A_PERSON,
  normal: ['healthy', 'progressing', 'queued', 'suspended', 'blocked', 'info'],
  // One reason may be a Normal Event or a Warning, by the circumstances.
  warning: [...NEEDS_A_PERSON, 'info'],
};

/** Where the runtime's code and its catalogue differ. */
export function driftOfRuntime(findings: readonly Finding[]): string[] {
  const entries = entriesOf(SHARED_REASONS);
  const own = findings.filter((finding) => controllerOf(finding) === undefined);
  const runtime = { name: 'runtime' };
  return [...own.flatMap((each) => faultsOf(each, runtime, entries)), ...staleEntries(runtime, entries, own)];
}

/** Where a controller's code, its catalogue and its `readyClasses` differ. */
export function driftOf(
  controller: Classed,
  catalogue: ReasonCatalogue,
  findings: readonly Finding[],
): string[] {
  const { name } = controller;
  const { groups, neverShown = [] } = catalogue;
  const entries = entriesOf(groupsOf(catalogue));
  const own = findings.filter((finding) => controllerOf(finding) === name);
  const shared = entriesOf(SHARED_REASONS).flatMap(({ reasons }) => reasons);
  const exists = (reason: string): boolean =>
    shared.includes(reason) || own.some(({ value }) => value === reason);
  const onReady = entries.filter(({ on }) => on.includes('Ready')).flatMap(({ reasons }) => reasons);
  return [
    ...own
      .filter(({ value }) => !neverShown.includes(value))
      .flatMap((finding) => faultsOf(finding, controller, entries)),
    ...staleEntries(controller, entriesOf(groups), own),
    ...neverShown
      .filter((reason) => !exists(reason))
      .map((reason) => `${name}: neverShown lists ${reason}, which no code sets`),
    ...[...readyClassesOf(controller).keys()]
      .filter((reason) => !onReady.includes(reason))
      .map((reason) => `${name}: readyClasses lists ${reason}, which has no entry on Ready`),
  ];
}

function controllerOf({ at }: Finding): string | undefined {
  return SOURCES.exec(at)?.[1];
}

function faultsOf({ at, is, value, use, on }: Finding, owner: Classed, entries: ReasonEntry[]): string[] {
  if (is === 'unknown')
    return [`${at}: cannot tell which reasons ${value} is. Give it a type of string literals`];
  if (is === 'passedOn') {
    const isKnown = entries.some(({ passedOnFrom }) => passedOnFrom === value);
    return isKnown ? [] : [`${at}: a reason is copied from ${value}, and no entry has that as passedOnFrom`];
  }
  const named = entries.filter(({ reasons }) => reasons.includes(value));
  if (named.length === 0) return [`${at}: ${value} has no entry in the catalogue of ${owner.name}`];
  // Any condition can say that the spec is unreadable, and each page says so once.
  const placed = named.filter(
    (entry) => on === undefined || entry.on.includes(on) || value === 'InvalidSpec',
  );
  if (placed.length === 0) return [`${at}: ${value} is set on ${on ?? ''}, which its entry does not list`];
  const classes = placed.map((entry) => classOf(owner, entry, value));
  if (!use || classes.some((each) => CLASSES_BY_USE[use].includes(each))) return [];
  return [`${at}: ${value} is set with ${use}, which contradicts its class ${classes.join(', ')}`];
}

function staleEntries({ name }: Classed, entries: ReasonEntry[], findings: Finding[]): string[] {
  return entries.flatMap(({ reasons, on, passedOnFrom, class: own }) => [
    ...reasons
      .filter((reason) => !findings.some(({ value }) => value === (passedOnFrom ?? reason)))
      .map((reason) => `${name}: no code sets ${reason}. Remove its entry`),
    ...(on.includes('Ready') === (own === undefined)
      ? []
      : [
          `${name}: the entry of ${reasons.join(', ')} must have a class if, and only if, it is not on Ready`,
        ]),
  ]);
}
