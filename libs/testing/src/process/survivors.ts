import { execFileSync } from 'node:child_process';

/** The command lines of the running processes that mention `text`, such as a cluster's folder. */
export function processesMentioning(text: string): string[] {
  return execFileSync('ps', ['-A', '-ww', '-o', 'args='], { encoding: 'utf8' })
    .split('\n')
    .filter((line) => line.includes(text));
}
