// Lets `npm start` and `npm test` work straight after a clone: runs `npm ci` when the lockfile is not
// the one that was last installed. It may import nothing but Node's own modules.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const root = join(import.meta.dirname, '..');
const lockfile = join(root, 'package-lock.json');
const npmRecord = join(root, 'node_modules', '.package-lock.json');
const stamp = join(root, 'node_modules', '.installed-lockfile');
const digest = createHash('sha256').update(readFileSync(lockfile)).digest('hex');

const installedHere = existsSync(stamp) && readFileSync(stamp, 'utf8') === digest;
const installedByUser = existsSync(npmRecord) && statSync(npmRecord).mtimeMs >= statSync(lockfile).mtimeMs;

if (!installedHere && !installedByUser) {
  console.log('Installing npm packages (once, about a minute)...');
  const { status, error } = spawnSync('npm', ['ci', '--include=dev', '--no-audit', '--no-fund'], {
    cwd: root,
    stdio: 'inherit',
  });
  if (status !== 0) {
    console.error(`npm ci failed${error ? `: ${error.message}` : '; its output is above'}.`);
    process.exit(1);
  }
}
writeFileSync(stamp, digest);
