import { readFileSync } from 'node:fs';

/** Linux reports CPU time in hundredths of a second on every architecture. */
const TICK_MS = 10;

export interface Process {
  pid: number | undefined;
}

/** User and system time, of all threads. */
export function cpuMs(target: Process): number {
  const stat = read(target, 'stat');
  const [user, system] = stat
    .slice(stat.lastIndexOf(')') + 2)
    .split(' ')
    .slice(11, 13);
  return (Number(user) + Number(system)) * TICK_MS;
}

export const residentMiB = (target: Process): number => statusMiB(target, 'VmRSS');

/** The most that was ever resident. */
export const peakMiB = (target: Process): number => statusMiB(target, 'VmHWM');

function statusMiB(target: Process, field: string): number {
  return Number(new RegExp(`^${field}:\\s*(\\d+) kB`, 'm').exec(read(target, 'status'))?.[1]) / 1024;
}

function read({ pid }: Process, file: string): string {
  return readFileSync(`/proc/${String(pid)}/${file}`, 'utf8');
}

/** Starts counting, and returns the share of the machine's CPU time that its hypervisor has withheld since. */
export function countStolenTime(): () => number {
  const ticks = (): { stolen: number; all: number } => {
    // User, nice, system, idle, iowait, irq, softirq and steal.
    const fields = readFileSync('/proc/stat', 'utf8').split(/\s+/).slice(1, 9).map(Number);
    return { stolen: fields[7] ?? 0, all: fields.reduce((sum, each) => sum + each, 0) };
  };
  const start = ticks();
  return () => {
    const { stolen, all } = ticks();
    return (stolen - start.stolen) / (all - start.all);
  };
}
