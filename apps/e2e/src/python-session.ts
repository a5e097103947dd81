import { createInterface } from 'node:readline';
import type { Child } from '@tutti/testing';

const SERVER = `
import json, sys, traceback
answers, sys.stdout = sys.stdout, sys.stderr
scope = {"__name__": "__main__"}
for line in sys.stdin:
    try:
        exec(json.loads(line), scope)
        answer = json.dumps({"result": scope["main"]()})
    except Exception:
        answer = json.dumps({"error": traceback.format_exc()})
    print(answer, file=answers, flush=True)`;

/** One Python process that runs many snippets, so that Dask is imported once and objects can be kept. */
export class PythonSession {
  private readonly child: Child;
  private readonly answers: AsyncIterator<string, undefined>;

  /** `start` runs a Python with the arguments that it is given, and with its stdin open. */
  constructor(start: (args: string[]) => Child) {
    this.child = start(['-c', SERVER]);
    const { stdout } = this.child.process;
    if (!stdout) throw new Error(`${this.child.name} has no stdout`);
    this.answers = createInterface({ input: stdout })[Symbol.asyncIterator]();
  }

  get hasEnded(): boolean {
    return this.child.ended.aborted;
  }

  /** Runs the body of a function and returns its result. Names that it declares `global` last to the next. */
  async run(body: string): Promise<unknown> {
    this.child.process.stdin?.write(`${JSON.stringify(`def main():\n${indent(body)}`)}\n`);
    const { value } = await this.answers.next();
    if (value === undefined) {
      await this.child.exited;
      throw this.child.ended.reason;
    }
    const { result, error } = JSON.parse(value) as { result?: unknown; error?: string };
    if (error) throw new Error(`${error}\nThe end of Python's output:\n${this.child.tail()}`);
    return result;
  }
}

export function indent(code: string): string {
  return code.trim().replace(/^/gm, '    ');
}
