// `npm start` and `npm run test:e2e` run this directly: under sudo, Nx would leave a cache that root owns.
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { build } from 'esbuild';

/** Any use of `z.core` would pull in zod's messages in every language, 300 kB of source. English is imported apart. */
const leaveOutLocales = {
  name: 'leave-out-locales',
  setup: (plugin) =>
    plugin.onLoad({ filter: /zod[\\/]v4[\\/]locales[\\/]index\.js$/ }, () => ({ contents: 'export {};' })),
};

/** V8 keeps a bundle's whole source in memory, so what few managers need gets a file of its own. By its dynamic import. */
const LAZY_BUNDLES = {
  'tutti-agent.mjs': /^\.\/commands\/executor\.[jt]s$/,
  'tutti-certificate.mjs': /^\.\/self-signed-certificate\.ts$/,
  // It has its own copy of the controllers, since a class must be the same for all who use it.
  'tutti-plan.mjs': /^\.\/run-plan\.ts$/,
};
const lazyEntries = new Map();

const splitOffLazy = {
  name: 'split-off-lazy',
  setup: (plugin) => {
    for (const [name, filter] of Object.entries(LAZY_BUNDLES)) {
      plugin.onResolve({ filter }, ({ path, resolveDir }) => {
        lazyEntries.set(name, resolve(resolveDir, path));
        return { path: `./${name}`, external: true };
      });
    }
  },
};

/** The runtime's index exports the planner. Without this, the manager's bundle would keep the libraries that it imports. */
const leaveOutPlanner = {
  name: 'leave-out-planner',
  setup: (plugin) =>
    plugin.onResolve({ filter: /^\.\/plan\/plan-takeover\.ts$/ }, ({ path, resolveDir }) => ({
      path: resolve(resolveDir, path),
      sideEffects: false,
    })),
};

const REQUIRE = [
  "import { createRequire as createBundleRequire } from 'node:module';",
  'const require = createBundleRequire(import.meta.url);',
].join('\n');

/** One character outside ASCII makes Node hold the whole source at two bytes each. esbuild leaves those in regular expressions. */
function toAscii(source) {
  return source.replace(
    /[\u0080-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

async function bundle(name, options) {
  const outfile = join(import.meta.dirname, '../../dist', name);
  const unfinished = `${outfile}.${process.pid}`;
  const { outputFiles } = await build({
    outfile,
    write: false,
    // Modules are named by their path from here, so the bundle is the same wherever this is run.
    absWorkingDir: join(import.meta.dirname, '../..'),
    bundle: true,
    platform: 'node',
    target: 'node20',
    logLevel: 'warning',
    // V8 keeps the source in memory. Names stay, so that stack traces can be read.
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 160,
    alias: {
      // npm may install a copy for each package, and each would be bundled.
      yaml: createRequire(join(import.meta.dirname, '../../libs/kube/package.json')).resolve('yaml'),
    },
    ...options,
  });
  mkdirSync(dirname(outfile), { recursive: true });
  writeFileSync(unfinished, toAscii(outputFiles[0].text), { mode: 0o755 });
  // A test may be starting a manager at this moment.
  renameSync(unfinished, outfile);
}

await bundle('tutti.mjs', {
  entryPoints: [join(import.meta.dirname, 'src/main.ts')],
  // With `require`, Node loads only the parts of its own modules that are used. `import` loads them all.
  format: 'iife',
  plugins: [leaveOutLocales, leaveOutPlanner, splitOffLazy],
  banner: { js: `#!/usr/bin/env node\n${REQUIRE}` },
});
for (const [name, entry] of lazyEntries)
  await bundle(name, {
    entryPoints: [entry],
    format: 'esm',
    plugins: [leaveOutLocales, splitOffLazy],
    banner: { js: REQUIRE },
  });
