import { isDnsLabel, isDnsSubdomain, isLabelKey, isLabelValue } from '@tutti/kube';
import type { BindAddress } from '@tutti/runtime';
import { InvalidArgumentError } from 'commander';

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
const MAX_DURATION_MS = 24 * 3_600_000;

export function parseList(text: string): string[] {
  return [...new Set(text.split(',').map((item) => item.trim()))].filter(Boolean);
}

export function parseNamespace(text: string): string {
  if (isDnsLabel(text)) return text;
  throw new InvalidArgumentError(`${JSON.stringify(text)} is not a valid namespace name.`);
}

export function parseNamespaces(text: string): string[] {
  const namespaces = parseList(text).map(parseNamespace);
  // A stray comma, as from an empty variable in a list, must not widen the scope to the whole cluster.
  if (namespaces.length === 0 && text.trim()) throw new InvalidArgumentError('It names no namespace.');
  return namespaces;
}

export function parseObjectName(text: string): string {
  if (isDnsSubdomain(text)) return text;
  throw new InvalidArgumentError('Use lower-case letters, digits, hyphens and dots.');
}

export function parseLabels(text: string): Record<string, string> {
  const labels = new Map<string, string>();
  for (const item of parseList(text)) {
    const [, key = '', value = ''] = /^([^=]*)=(.*)$/.exec(item) ?? [];
    if (!isLabelKey(key) || !isLabelValue(value))
      throw new InvalidArgumentError(`${JSON.stringify(item)} is not a valid label of the form key=value.`);
    if (labels.has(key)) throw new InvalidArgumentError(`It gives ${key} two values.`);
    labels.set(key, value);
  }
  // An empty selector would match every pod.
  if (labels.size === 0) throw new InvalidArgumentError('It names no label.');
  return Object.fromEntries(labels);
}

export function formatLabels(labels: Record<string, string>): string {
  return Object.entries(labels)
    .map(([key, value]) => `${key}=${value}`)
    .join(',');
}

export function parseBoolean(text: string): boolean {
  if (/^(true|1)$/i.test(text)) return true;
  if (/^(false|0|)$/i.test(text)) return false;
  throw new InvalidArgumentError('Use true or false.');
}

/** Go's notation, as in every Kubernetes component. */
export function parseDurationMs(text: string): number {
  const parts = [...text.matchAll(/(\d+(?:\.\d+)?)(ms|s|m|h)/gy)];
  const ms = parts.reduce((sum, [, amount, unit = '']) => sum + Number(amount) * (UNIT_MS[unit] ?? 0), 0);
  if (parts.map(([part]) => part).join('') === text && ms >= 1 && ms <= MAX_DURATION_MS) return ms;
  throw new InvalidArgumentError('Use a duration from 1ms to 24h, such as 500ms, 15s or 1m30s.');
}

export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNIT_MS).findLast(([, size]) => ms % size === 0) ?? ['ms', 1];
  return `${ms / size}${unit}`;
}

export function parseCount(text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Use a whole number of at least 1.');
}

export function parseRate(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Use a number, or 0 for no limit.');
}

/** False for `0`, which turns the server off. */
export function parseBindAddress(text: string): BindAddress | false {
  if (text === '0') return false;
  const [, ipv6, host, port] = /^(?:\[(.+)\]|([^:[\]]*)):(\d{1,5})$/.exec(text) ?? [];
  if (port !== undefined && Number(port) <= 65535)
    return { host: ipv6 ?? (host || undefined), port: Number(port) };
  throw new InvalidArgumentError('Use :PORT, HOST:PORT or [IPV6]:PORT, or 0 to turn it off.');
}
