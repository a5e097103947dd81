// `npm start` and `npm run test:e2e` run this directly: under sudo, Nx would leave a cache that root owns.
import { renameSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

const bundle = join(import.meta.dirname, '../../dist/tutti.mjs');
const unfinished = `${bundle}.${process.pid}`;

const own = (file) => ({ path: join(import.meta.dirname, file) });

/** The unused parts of client-node and undici would cost a fifth of the idle memory. */
const leaveOutUnused = {
  name: 'leave-out-unused',
  setup: (plugin) =>
    plugin.onResolve(
      { filter: /^(undici|hpagent|socks|socks-proxy-agent|\.\/gen\/index\.js)$/ },
      ({ path, importer }) => {
        if (importer.includes('client-node')) return own('left-out.js');
        return path === 'undici' ? own('slim-undici.js') : undefined;
      },
    ),
};

await build({
  entryPoints: [join(import.meta.dirname, 'src/main.ts')],
  outfile: unfinished,
  // Modules are named by their path from here, so the bundle is the same wherever this is run.
  absWorkingDir: join(import.meta.dirname, '../..'),
  bundle: true,
  platform: 'node',
  // With `require`, Node loads only the parts of its own modules that are used. `import` loads them all.
  format: 'iife',
  target: 'node20',
  logLevel: 'warning',
  // V8 keeps the source in memory. Names stay, so that stack traces can be read.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 160,
  alias: { '@kubernetes/client-node': '@kubernetes/client-node/dist/config.js' },
  plugins: [leaveOutUnused],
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
