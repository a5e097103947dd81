// npm runs this after `npm ci`, before `npm pack`, and when it installs Tutti from a git URL.
import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';

const root = join(import.meta.dirname, '..');
const { npm_config_global: global, npm_config_install_links: installLinks } = process.env;

// npm would link the command to its temporary clone, delete that clone, and report success.
if (basename(root).startsWith('git-clone') && global === 'true' && installLinks !== 'true') {
  console.error('To install Tutti globally from a git URL, add --install-links.');
  process.exit(1);
}

// A fresh clone has no packages yet, and npm installs none into the clone behind `npm install --global`.
if (!existsSync(join(root, 'node_modules/esbuild'))) await import('./install-packages.js');
await import('../apps/manager/build.js');
