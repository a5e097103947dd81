// Prints a digest of all that a package's tests may depend on, other than test files. Nx adds it to the cache key of
// each `test` target. Declared as file inputs, these would make `nx affected` select every package for any change.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';

const root = join(import.meta.dirname, '..');
const digest = createHash('sha256');
const add = (...facts) => digest.update(JSON.stringify(facts));

const settings = Object.entries(process.env).filter(([name, value]) => name.startsWith('TUTTI_') && value);
add(process.version, process.platform, process.arch, process.getuid?.(), process.env.PATH, settings.sort());

const withoutTests = [':(exclude,glob)**/*.test.ts', ':(exclude,glob)**/test/**'];
const listing = ['ls-files', '-z', '--cached', '--others', '--exclude-standard', '--', ...withoutTests];
for (const file of execFileSync('git', listing, { cwd: root, encoding: 'utf8' }).split('\0').sort()) {
  const path = join(root, file);
  if (file && existsSync(path)) add(file, readFileSync(path, 'base64'));
}

// Another bundle, other binaries, and the upstream samples.
for (const named of [...settings.map(([, value]) => value), '../shared/samples']) {
  const path = resolve(root, named);
  if (!existsSync(path)) continue;
  const entries = statSync(path).isDirectory() ? readdirSync(path, { recursive: true }).sort() : [''];
  for (const entry of entries) {
    const { size, mtimeMs } = statSync(join(path, entry), { throwIfNoEntry: false }) ?? {};
    add(named, entry, size, mtimeMs);
  }
}

console.log(digest.digest('hex'));
