import type { Labels } from '@tutti/kube';

export interface Series {
  name: string;
  labels: Labels;
  value: number;
}

/** Parses Prometheus's text format. */
export function parseMetrics(text: string): Series[] {
  return [...text.matchAll(/^([a-zA-Z_:][\w:]*)(?:\{(.*)\})? (\S+)/gm)].map(
    ([, name = '', labels = '', value = '']) => ({
      name,
      labels: Object.fromEntries(
        [...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, key = '', escaped = '']) => [
          key,
          escaped.replace(/\\(.)/g, (_, character: string) => (character === 'n' ? '\n' : character)),
        ]),
      ),
      value: Number(value.replace('Inf', 'Infinity')),
    }),
  );
}

/** The sum of the series of that name that have all the given labels; 0 if there are none. */
export function sumOf(series: readonly Series[], name: string, labels: Labels = {}): number {
  return series
    .filter(
      (one) => one.name === name && Object.entries(labels).every(([key, value]) => one.labels[key] === value),
    )
    .reduce((sum, { value }) => sum + value, 0);
}
