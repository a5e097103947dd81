import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { CONTROLLERS } from '@tutti/manager';
import { GENERATED_FOLDERS, generatedFiles } from './files.ts';
import { staleFiles, syncFile } from './sync.ts';

const root = join(import.meta.dirname, '../../..');
const { check } = parseArgs({ options: { check: { type: 'boolean' } } }).values;
const wanted = generatedFiles(CONTROLLERS);
const stale = staleFiles(root, GENERATED_FOLDERS, wanted);

if (check && stale.length > 0) {
  console.error(['These generated files are stale; run `npm run generate`:', ...stale].join('\n  '));
  process.exitCode = 1;
} else {
  for (const path of stale) syncFile(join(root, path), wanted.get(path));
  console.log(`${wanted.size} generated files are up to date; ${stale.length} changed.`);
}
