import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, parseAllDocuments } from 'yaml';
import { ensureBinaries } from './binaries.ts';
import { cached, installContext, type InstallOptions } from './cache.ts';
import { findOnPath } from './conda.ts';

export const KUEUE_VERSION = '0.17.8';
const MODULE = 'sigs.k8s.io/kueue';
const MANIFESTS = 'manifests.yaml';

export interface KueueBuild {
  /** Kueue's manager. */
  program: string;
  /** The objects of its default installation. */
  manifests: object[];
  /** The manager's configuration there. */
  config: object;
}

/** Builds Kueue from its Go module, into the cache on first use. Undefined if Go is not on PATH. */
export async function ensureKueue(options: InstallOptions = {}): Promise<KueueBuild | undefined> {
  const context = installContext(options);
  const go = findOnPath(['go'], context.env);
  if (!go) return undefined;
  const name = `kueue-${KUEUE_VERSION}-${process.platform}-${process.arch}`;
  const entry = await cached(name, context, async (sandbox) => {
    context.progress(`Building Kueue ${KUEUE_VERSION} with Go, which takes several minutes`);
    const env = { ...context.env, CGO_ENABLED: '0', GOWORK: 'off', GOBIN: sandbox.folder };
    await sandbox.run(go, ['install', `${MODULE}/cmd/kueue@v${KUEUE_VERSION}`], { env });
    const modules = (await sandbox.run(go, ['env', 'GOMODCACHE'], { env })).trim();
    const { kubectl } = await ensureBinaries(options);
    const config = join(modules, `${MODULE}@v${KUEUE_VERSION}`, 'config', 'default');
    writeFileSync(
      join(sandbox.folder, MANIFESTS),
      await sandbox.run(kubectl, ['kustomize', config], { env }),
    );
  });
  const manifests = parseAllDocuments(readFileSync(join(entry, MANIFESTS), 'utf8')).map(
    (document) => document.toJS() as { data?: Record<string, string> },
  );
  const [config] = manifests.flatMap(({ data }) => data?.['controller_manager_config.yaml'] ?? []);
  if (!config) throw new Error(`${join(entry, MANIFESTS)} holds no configuration for Kueue`);
  return { program: join(entry, 'kueue'), manifests, config: parse(config) as object };
}
