import { managerFlags } from '@tutti/manager';
import type { ControllerDescriptor } from '@tutti/runtime';
import { code, page, table } from './markdown.ts';

export function flagReference(controllers: readonly ControllerDescriptor[]): string {
  const flags = managerFlags(controllers);
  const headings = new Set(flags.map(({ helpGroupHeading }) => helpGroupHeading ?? ''));
  const sections = [...headings].flatMap((heading) => [
    `## ${heading.replace(/:$/, '')}`,
    table(
      ['Flag', 'Variable', 'Default', 'Meaning'],
      flags
        .filter(({ helpGroupHeading }) => helpGroupHeading === heading)
        .map(({ flags: usage, envVar = '', defaultValueDescription: fallback, description, argChoices }) => [
          code(usage),
          code(envVar),
          fallback === undefined ? '' : code(fallback),
          description + (argChoices ? `. One of ${argChoices.map(code).join(', ')}` : ''),
        ]),
    ),
  ]);
  return page(
    '# Flags',
    'A flag wins over its variable. Times are written as in Go: `500ms`, `15s`, `1m30s`. `tutti` exits with 0 after a clean stop, 1 on a failure or a lost lease, and 2 on bad usage. `tutti crds` prints the CRDs of the controllers that `--controllers` selects, without those of features that are off.',
    ...sections,
  );
}
