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
  console.error('Installing npm packages (once, about a minute)...');
  // An npm that is running this script passes its own settings down, --global among them.
  const here = ['--global=false', '--location=project', `--prefix=${root}`, '--dry-run=false'];
  const { status, error } = spawnSync('npm', ['ci', ...here, '--include=dev', '--no-audit', '--no-fund'], {
    cwd: root,
    // Standard output belongs to the caller: `npm pack` prints the tarball's name there.
    stdio: ['ignore', 2, 2],
  });
  if (status !== 0) {
    console.error(`npm ci failed${error ? `: ${error.message}` : '; its output is above'}.`);
    process.exit(1);
  }
  writeFileSync(stamp, digest);
}
