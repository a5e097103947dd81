import { median, type Rounds, valuesOf } from './statistics.ts';

/** One figure of Tutti's, beside the one that it is judged against. */
export interface Row {
  work: string;
  unit: string;
  tutti: Rounds;
  /** Absent, with `reference`, for a figure that stands alone. */
  against?: string;
  /** From the same rounds as `tutti`, or one number for all of them. */
  reference?: Rounds;
  /** The most that the median ratio may be. A row with none only informs. */
  limit?: number;
}

/** One for each round. The machine's speed drifts, so a figure is compared with its own round's reference. */
function ratiosOf({ work, tutti, reference = NaN }: Row): number[] {
  const [own, others] = [valuesOf(tutti), valuesOf(reference)];
  if (others.length !== 1 && others.length !== own.length)
    throw new Error(`"${work}" has ${own.length} rounds, and its reference has ${others.length}`);
  return own.map((value, round) => {
    const other = others[round] ?? others[0] ?? NaN;
    // A reference that is a difference can drown in noise, and a negative ratio would hold.
    return other < 0 ? NaN : value === 0 ? 0 : value / other;
  });
}

export const ratioOf = (row: Row): number => median(ratiosOf(row));

export const hasRatio = ({ reference = 0 }: Row): boolean => valuesOf(reference).some((value) => value !== 0);

export const holds = (row: Row): boolean => row.limit === undefined || ratioOf(row) <= row.limit;

export function figure(value: number, unit = ''): string {
  return `${value.toLocaleString('en', { maximumSignificantDigits: 3 })} ${unit}`.trim();
}

/** The median, then the lowest and the highest if there are several rounds. */
function withSpread(values: readonly number[], unit: string, format: (value: number) => string): string {
  const middle = `${format(median(values))} ${unit}`.trim();
  if (values.length === 1) return middle;
  return `${middle} (${format(Math.min(...values))}–${format(Math.max(...values))})`;
}

export function table(head: readonly string[], rows: readonly string[][]): string {
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export function resultsTable(rows: readonly Row[]): string {
  return table(
    ['Work', 'Rounds', 'Tutti', 'Against', 'Ratio', 'Target', 'Holds'],
    rows.map((row) => [
      row.work,
      String(valuesOf(row.tutti).length),
      withSpread(valuesOf(row.tutti), row.unit, figure),
      row.against ? `${row.against}: ${withSpread(valuesOf(row.reference ?? NaN), row.unit, figure)}` : '',
      hasRatio(row) ? withSpread(ratiosOf(row), '', (ratio) => ratio.toFixed(2)) : '',
      hasRatio(row) ? (row.limit?.toFixed(2) ?? '') : '',
      row.limit === undefined ? '' : holds(row) ? 'yes' : '**no**',
    ]),
  );
}
