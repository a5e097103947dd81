import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { readFinalStage } from '../images/dockerfile.ts';
import { repositoryPath } from '../paths.ts';

const v8Options = new Map<string, string>();

/**
 * The image's settings for V8 and malloc, so that tests and the benchmark run the manager as it ships. An older `node`
 * than the image's gets only the flags that it has.
 */
export function imageTuning(
  node: string,
  dockerfile = repositoryPath('deploy/Dockerfile'),
): { flags: string[]; env: Record<string, string> } {
  const { config } = readFinalStage(readFileSync(dockerfile, 'utf8'));
  const malloc = config.Env?.filter((entry) => entry.startsWith('MALLOC_')) ?? [];
  return {
    flags: config.Entrypoint?.filter((word) => word.startsWith('--') && hasFlag(node, word)) ?? [],
    env: Object.fromEntries(malloc.map((entry) => entry.split('=') as [string, string])),
  };
}

function hasFlag(node: string, flag: string): boolean {
  const options = v8Options.get(node) ?? execFileSync(node, ['--v8-options'], { encoding: 'utf8' });
  v8Options.set(node, options);
  return options.includes(`  ${flag.replace(/^--no-/, '--').replace(/=.*/, '')} (`);
}
