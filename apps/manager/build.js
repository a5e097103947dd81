// `npm start` and `npm run test:e2e` run this directly: under sudo, Nx would leave a cache that root owns.
import { renameSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

const bundle = join(import.meta.dirname, '../../dist/tutti.mjs');
const unfinished = `${bundle}.${process.pid}`;

await build({
  entryPoints: [join(import.meta.dirname, 'src/main.ts')],
  outfile: unfinished,
  bundle: true,
  platform: 'node',
  format: 'esm',
  target: 'node20',
  logLevel: 'warning',
  // Bundled CommonJS packages still call `require` for Node's own modules.
  banner: {
    js: [
      '#!/usr/bin/env node',
      "import { createRequire as createBundleRequire } from 'node:module';",
      'const require = createBundleRequire(import.meta.url);',
    ].join('\n'),
  },
});
// A test may be starting a manager at this moment.
renameSync(unfinished, bundle);
