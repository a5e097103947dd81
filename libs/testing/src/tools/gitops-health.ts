import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { repositoryPath } from '../paths.ts';
import { cached, installContext, type InstallOptions } from './cache.ts';
import { findOnPath } from './conda.ts';

const ARGO_CD = 'github.com/argoproj/argo-cd/v3@v3.2.12';
/** Of Flux 2.7. It needs the same Kubernetes libraries as that Argo CD, so they are compiled once. */
const FLUX_RUNTIME = 'github.com/fluxcd/pkg/runtime@v0.86.0';

/** The path of a program that judges objects with the health checking code of Argo CD and Flux. */
export async function ensureGitOpsHealth(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const source = readFileSync(repositoryPath('libs/testing/src/tools/gitops-health.go'), 'utf8');
  const digest = createHash('sha256').update([ARGO_CD, FLUX_RUNTIME, source].join('\n')).digest('hex');
  const entry = await cached(
    `gitops-health-${digest.slice(0, 8)}-${process.arch}`,
    context,
    async (sandbox) => {
      const go = findOnPath(['go'], context.env);
      if (!go)
        throw new Error('The health checks of Argo CD and Flux are built from their source: put Go on PATH.');
      context.progress('Building the health checks of Argo CD and Flux with Go');
      const run = (...args: string[]): Promise<string> =>
        sandbox.run(go, args, { env: { ...context.env, CGO_ENABLED: '0', GOWORK: 'off' } });
      writeFileSync(join(sandbox.folder, 'main.go'), source);
      await run('mod', 'init', 'gitops-health');

      // Argo CD imports k8s.io/kubernetes, which resolves only with Argo CD's own replace directives.
      const { GoMod } = JSON.parse(await run('list', '-m', '-json', ARGO_CD)) as { GoMod: string };
      const replaced = [...readFileSync(GoMod, 'utf8').matchAll(/^\t(k8s\.io\/\S+) => (\S+) (\S+)$/gm)];
      const replacements = replaced.map(([, from, to, version]) => `-replace=${from}=${to}@${version}`);
      await run('mod', 'edit', `-require=${ARGO_CD}`, `-require=${FLUX_RUNTIME}`, ...replacements);
      // Optimising it would take longer than the program ever runs.
      await run(
        'build',
        '-mod=mod',
        '-gcflags=all=-N -l -dwarf=false',
        '-ldflags=-s -w',
        '-o',
        'gitops-health',
        '.',
      );
    },
  );
  return join(entry, 'gitops-health');
}
