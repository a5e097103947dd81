import { existsSync } from 'node:fs';
import { messageOf } from '@tutti/kube';
import { repositoryPath } from '@tutti/testing';
import { parseOptions } from './options.ts';
import { run } from './run.ts';

const INTERRUPTED = 130;

// Ctrl-C may arrive twice, from the terminal and from npm, so the handlers stay installed.
const interrupt = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => interrupt.abort());

const evidenceFolder = repositoryPath('e2e-evidence', new Date().toISOString().replaceAll(':', '-'));
try {
  const passed = await run(parseOptions(process.argv.slice(2)), evidenceFolder, interrupt.signal);
  process.exitCode = passed ? 0 : 1;
} catch (error) {
  console.error(interrupt.signal.aborted ? '\nInterrupted.' : `\n${messageOf(error)}`);
  process.exitCode = interrupt.signal.aborted ? INTERRUPTED : 1;
}
if (existsSync(evidenceFolder)) console.error(`Logs, events and objects are in ${evidenceFolder}`);
