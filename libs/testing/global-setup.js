// Jest's globalSetup: starts the pool of API servers that the test files of this run share.
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

let socket;

export default async function globalSetup(_globalConfig, projectConfig) {
  // In watch mode, Jest calls this before each run.
  socket ??= await startPool();
  projectConfig.globals.apiServerPoolSocket = socket;
}

async function startPool() {
  const program = join(import.meta.dirname, 'src/control-plane/run-pool.ts');
  const pool = spawn(process.execPath, ['--import', 'tsx', program], {
    cwd: import.meta.dirname,
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  for await (const line of createInterface({ input: pool.stdout })) {
    for (const handle of [pool, pool.stdin, pool.stdout]) handle.unref();
    return line;
  }
  throw new Error('The pool of API servers did not start; its output is above.');
}
