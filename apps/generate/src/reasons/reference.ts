import type { ReasonCatalogue, ReasonEntry, ReasonGroup } from '@tutti/runtime';
import { code, page, table } from '../markdown.ts';
import { type Classed, classOf, groupsOf, type ReasonClass } from './catalogues.ts';

const CLASSES: Record<ReasonClass, string> = {
  healthy: 'The object works, or has finished well.',
  progressing: 'Work is under way, and should end without your help.',
  queued: 'A gang is waiting for its turn or for capacity.',
  suspended: "The object is paused, or waits for a person's approval or for a time that its spec sets.",
  blocked: 'The object cannot go on until somebody removes the cause.',
  failed: 'The object has failed for good.',
  warning: 'Something needs a look, but it does not affect `Ready`.',
  info: 'This is only for your information.',
};

/** The page docs/reference/<name>-reasons.md. */
export function reasonReferenceOf(controller: Classed, catalogue: ReasonCatalogue): string {
  const groups = groupsOf(catalogue);
  const classesOf = (entry: ReasonEntry): ReasonClass[] => [
    ...new Set(entry.reasons.map((reason) => classOf(controller, entry, reason))),
  ];
  const used = new Set<string>(groups.flatMap(({ entries }) => entries.flatMap(classesOf)));
  const rowOf = (entry: ReasonEntry): string[] => [
    entry.reasons.map(code).join(', '),
    classesOf(entry).join(', '),
    placeOf(entry),
    entry.meaning,
    entry.action,
  ];
  return page(
    `# Reasons of the ${controller.name} controller`,
    'This page has every reason that the controller puts in a condition or an Event, and what to do about it. ' +
      "`kubectl describe` shows an object's conditions and Events. Read the message too: it names the pod, node or field concerned.",
    catalogue.intro,
    table(
      ['Section', 'Reasons'],
      groups.map((group) => [linkTo(group), namesIn(group).map(code).join(', ')]),
    ),
    'Each reason has a class. Health checks and alerts go by the class of the reason of `Ready`.',
    table(
      ['Class', 'Meaning'],
      Object.entries(CLASSES).filter(([name]) => used.has(name)),
    ),
    ...groups.flatMap(({ title, intro, kinds, entries }) => [
      `## ${title}`,
      [kinds && `These appear on the kind ${kinds.join(' and ')}.`, intro].filter(Boolean).join(' '),
      table(['Reason', 'Class', 'Shown in', 'What it means', 'What to do'], entries.map(rowOf)),
    ]),
  );
}

function placeOf({ on, kinds }: ReasonEntry): string {
  const places = on.map((each) => (each === 'Event' ? each : code(each))).join(', ');
  return kinds ? `${places} (${kinds.join(', ')})` : places;
}

function namesIn({ entries }: ReasonGroup): string[] {
  return [...new Set(entries.flatMap(({ reasons }) => reasons))].sort();
}

function linkTo({ title }: ReasonGroup): string {
  const anchor = title
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-');
  return `[${title}](#${anchor})`;
}
