import type { ChildProcess } from 'node:child_process';
import { eventually } from '../eventually.ts';

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

const KEPT_CHARACTERS = 64 * 1024;

/** A running program, with the end of its output kept for error messages. */
export class Child {
  /** Resolves once the program has ended and all its output has been read. Never rejects. */
  readonly exited: Promise<Exit>;
  private recentOutput = '';
  private readonly death = new AbortController();

  constructor(
    readonly name: string,
    readonly process: ChildProcess,
  ) {
    for (const stream of [process.stdout, process.stderr]) {
      stream?.setEncoding('utf8').on('data', (text: string) => this.remember(text));
    }
    process.on('error', (error) => this.remember(`${error.message}\n`));
    // A program may end without reading its input; its exit code tells the story.
    process.stdin?.on('error', () => undefined);
    this.exited = new Promise((resolve) => {
      process.once('close', (code, signal) => {
        this.death.abort(
          new Error(`${name} ended with ${signal ?? `code ${String(code)}`}:\n${this.tail()}`, {
            cause: this.output,
          }),
        );
        resolve({ code, signal });
      });
    });
  }

  /** Aborted when the program ends. The reason says how, with the end of its output. */
  get ended(): AbortSignal {
    return this.death.signal;
  }

  /** The same reason as text, or undefined while the program runs. */
  get endReason(): string | undefined {
    return (this.ended.reason as Error | undefined)?.message;
  }

  /** The most recent part of stdout and stderr, interleaved. */
  get output(): string {
    return this.recentOutput;
  }

  tail(lines = 20): string {
    return this.recentOutput.trimEnd().split('\n').slice(-lines).join('\n');
  }

  /** Like `eventually`, but fails at once if the program ends. Either failure shows the end of its output. */
  async waitUntil<T>(check: () => T | Promise<T>, timeout = 120_000): Promise<T> {
    try {
      return await eventually(check, { timeout, signal: this.ended });
    } catch (error) {
      this.ended.throwIfAborted();
      throw new Error(`${this.name}: ${(error as Error).message}\n${this.tail()}`, { cause: error });
    }
  }

  waitForOutput(pattern: RegExp): Promise<void> {
    return this.waitUntil(() => {
      if (!pattern.test(this.output)) throw new Error(`it has not logged "${pattern.source}"`);
    });
  }

  signal(signal: NodeJS.Signals): void {
    this.process.kill(signal);
  }

  /** Sends SIGKILL to the program and whatever it started. */
  kill(): Promise<Exit> {
    const { pid } = this.process;
    if (pid !== undefined && !this.ended.aborted) {
      try {
        process.kill(-pid, 'SIGKILL');
      } catch {
        // The group has just ended by itself.
      }
    }
    return this.exited;
  }

  private remember(text: string): void {
    this.recentOutput = (this.recentOutput + text).slice(-KEPT_CHARACTERS);
  }
}
