import { Option } from 'commander';

export interface OutputFlags {
  output: 'text' | 'json';
}

export function outputOption(): Option {
  const option = new Option('-o, --output <format>', 'How to print the result')
    .choices(['text', 'json'])
    .default('text');
  const checkChoice = option.parseArg?.bind(option);
  // kubectl takes -o=json, whose value commander reads as "=json".
  return option.argParser((value, previous: unknown) => checkChoice?.(value.replace(/^=/, ''), previous));
}

export function printResult<T>(result: T, { output }: OutputFlags, asText: (result: T) => string): void {
  process.stdout.write(`${output === 'json' ? JSON.stringify(result, undefined, 2) : asText(result)}\n`);
}

/** Keeps text from the cluster to one line, and keeps its escape sequences from the terminal. */
export function oneLine(text: string): string {
  return text.replace(/\p{Cc}+/gu, ' ');
}

/** Columns as kubectl prints them. The first row is the header. */
export function formatTable(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(oneLine));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
  );
  const lineOf = (row: string[]): string =>
    row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('   ');
  return cells.map((row) => lineOf(row).trimEnd()).join('\n');
}
