/** One figure of Tutti's, beside the one that it is judged against. */
export interface Row {
  work: string;
  unit: string;
  tutti: number;
  against: string;
  reference: number;
  /** The most that `tutti / reference` may be. */
  limit: number;
}

export const ratioOf = ({ tutti, reference }: Row): number => (tutti === 0 ? 0 : tutti / reference);

export const holds = (row: Row): boolean => ratioOf(row) <= row.limit;

export function figure(value: number, unit: string): string {
  return `${value.toLocaleString('en', { maximumSignificantDigits: 3 })} ${unit}`.trim();
}

export function table(head: readonly string[], rows: readonly string[][]): string {
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export function resultsTable(rows: readonly Row[]): string {
  return table(
    ['Work', 'Tutti', 'Against', 'Ratio', 'Target', 'Holds'],
    rows.map((row) => [
      row.work,
      figure(row.tutti, row.unit),
      `${row.against}: ${figure(row.reference, row.unit)}`,
      row.reference === 0 ? '' : ratioOf(row).toFixed(2),
      row.reference === 0 ? '' : row.limit.toFixed(2),
      holds(row) ? 'yes' : '**no**',
    ]),
  );
}
