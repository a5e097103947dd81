// The latest result of each scenario is kept in a file, from which the table and the chart are drawn anew.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type PageSection, pageSection } from '@tutti/testing';
import { chartOf } from './chart.ts';
import { resultsTable, type Row } from './report.ts';
import { PROBE_MS, RENEWAL_GAP_MS } from './vigil.ts';

const [PAGE, CHART, DATA] = ['performance.md', 'performance.svg', 'performance.json'];

export interface Result {
  /** The machine and the versions. */
  environment: string;
  seconds: number;
  /** The part of the machine's CPU time that its hypervisor withheld. */
  stolenShare: number;
  /** 0 if each manager was stopped before its first renewal. */
  longestRenewalGapMs: number;
  slowestProbeMs: number;
  rows: Row[];
}

/** By scenario. */
export type Results = Record<string, Result>;

/** The scenarios' rows, then the worst that any of their managers did as a leader and to a probe. */
export function rowsOf(results: Results): Row[] {
  const all = Object.values(results);
  const worst = (work: string, key: 'longestRenewalGapMs' | 'slowestProbeMs', reference: number): Row[] => {
    const tutti = Math.max(0, ...all.map((result) => result[key]));
    return tutti === 0 ? [] : [{ work, unit: 'ms', tutti, against: 'target', reference, limit: 1 }];
  };
  return [
    ...all.flatMap(({ rows }) => rows),
    ...worst('Longest time between lease renewals', 'longestRenewalGapMs', RENEWAL_GAP_MS),
    ...worst('Slowest answer of /healthz', 'slowestProbeMs', PROBE_MS),
  ];
}

/** The table, and under it where its rows were measured. */
export function reportOf(results: Results): string {
  const entries = Object.entries(results);
  const places = [...new Set(entries.map(([, { environment }]) => environment))].map((place) => {
    const own = entries.filter(([, { environment }]) => environment === place);
    const times = own.map(([name, { seconds }]) => `\`${name}\` ${Math.round(seconds)} s`);
    const stolen = 100 * Math.max(...own.map(([, { stolenShare }]) => stolenShare));
    return `Measured on ${place}, with at most ${stolen.toFixed(1)}% of the CPU time stolen by a hypervisor: ${times.join(', ')}.`;
  });
  return [resultsTable(rowsOf(results)), ...places].join('\n\n');
}

/** Throws unless `save` will find its place in the page, so that no run is wasted. */
export function checkPage(folder: string): void {
  tableSection(folder);
}

/** Replaces these scenarios' results in `folder`, and keeps those of the others that `order` names. */
export function save(folder: string, order: readonly string[], fresh: Results): void {
  const merged = { ...load(folder), ...fresh };
  const results: Results = Object.fromEntries(
    order.flatMap((name) => (merged[name] ? [[name, merged[name]]] : [])),
  );
  // A line for each scenario, so that a diff shows which of them ran.
  const lines = Object.entries(results).map(
    ([name, result]) => `  "${name}": ${JSON.stringify(result, encodeNumber)}`,
  );
  writeFileSync(join(folder, DATA), `{\n${lines.join(',\n')}\n}\n`);
  writeFileSync(join(folder, CHART), chartOf(rowsOf(results)));
  const parts = [
    `![Each figure of the table as a ratio, with its target](${CHART})`,
    'Each figure is the median of its rounds, with the lowest and the highest in brackets. A ratio compares figures of the same round.',
    reportOf(results),
  ];
  tableSection(folder).write(parts);
}

function load(folder: string): Results {
  const path = join(folder, DATA);
  return existsSync(path) ? (JSON.parse(readFileSync(path, 'utf8'), decodeNumber) as Results) : {};
}

function tableSection(folder: string): PageSection {
  return pageSection(join(folder, PAGE), 'npm run bench');
}

/** JSON would turn Infinity and NaN into null, which counts as 0: a miss would then hold. */
function encodeNumber(key: string, value: unknown): unknown {
  if (typeof value !== 'number' || key === 'limit') return value;
  return Number.isFinite(value) ? Number(value.toPrecision(6)) : String(value);
}

function decodeNumber(_: string, value: unknown): unknown {
  return value === 'NaN' || value === 'Infinity' ? Number(value) : value;
}
