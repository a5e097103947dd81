import { spawn } from 'node:child_process';
import type { Readable } from 'node:stream';
import { PROGRAM_FOLDERS } from './root.ts';

const ERROR_LINE = /^\[?error\b/i;
const MAX_LINE_LENGTH = 65_536;
/** A process that has left the group could hold the pipes open for ever. */
const PIPES_MS = 2_000;

export interface RunOptions {
  /** What messages call the program. */
  name: string;
  signal: AbortSignal;
  onLine(this: void, line: string, stream: 'stdout' | 'stderr'): void;
}

/** Runs a program with no shell and none of the agent's environment. Its process group never outlasts it. */
export async function runProgram(path: string, args: readonly string[], options: RunOptions): Promise<void> {
  const { name, signal, onLine } = options;
  signal.throwIfAborted();
  const child = spawn(path, args, {
    cwd: '/',
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
    env: { PATH: PROGRAM_FOLDERS.join(':'), LC_ALL: 'C' },
  });
  const killGroup = (): void => {
    try {
      if (child.pid !== undefined) process.kill(-child.pid, 'SIGKILL');
    } catch {
      // The group has no process left.
    }
  };
  let errorLine: string | undefined;
  eachLine(child.stdout, (line) => onLine(line, 'stdout'));
  eachLine(child.stderr, (line) => {
    // kubeadm's first error is the cause. A summary and advice follow it.
    if (line.trim() && !ERROR_LINE.test(errorLine ?? '')) errorLine = line.trim();
    onLine(line, 'stderr');
  });

  let pipesTimer: NodeJS.Timeout | undefined;
  signal.addEventListener('abort', killGroup);
  child.once('exit', () => {
    signal.removeEventListener('abort', killGroup);
    killGroup();
    pipesTimer = setTimeout(() => [child.stdout, child.stderr].forEach((pipe) => pipe.destroy()), PIPES_MS);
  });
  try {
    await new Promise((resolve, reject) => {
      child.once('close', resolve);
      child.once('error', (error: NodeJS.ErrnoException) =>
        reject(new Error(`${name} could not be started: ${error.code ?? error.message}`)),
      );
    });
  } finally {
    clearTimeout(pipesTimer);
    signal.removeEventListener('abort', killGroup);
  }
  if (child.exitCode === 0) return;
  signal.throwIfAborted();
  const ending = child.signalCode
    ? `was killed by ${child.signalCode}`
    : `exited with ${child.exitCode ?? ''}`;
  throw new Error(`${name} ${ending}${errorLine ? `: ${errorLine}` : ''}`);
}

/** Truncates a very long line. Split in two, its second part could hold a secret that redaction would miss. */
function eachLine(stream: Readable, onLine: (line: string) => void): void {
  let open = '';
  stream.setEncoding('utf8').on('data', (text: string) => {
    const lines = (open + text).split('\n').map((line) => line.slice(0, MAX_LINE_LENGTH));
    open = lines.pop() ?? '';
    for (const line of lines) onLine(line);
  });
  stream.once('end', () => {
    if (open) onLine(open);
  });
}
