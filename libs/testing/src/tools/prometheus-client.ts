import { join } from 'node:path';
import { cached, installContext, type InstallOptions } from './cache.ts';
import { ensureDaskKubernetes } from './dask-kubernetes.ts';

const VERSION = '0.21.1';

/**
 * The path of the wheel of `prometheus_client`, without which Dask serves no metrics. It is pure Python and fits
 * into a ConfigMap, so a pod can have it on its PYTHONPATH and the images need not hold it.
 */
export async function ensurePrometheusClient(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const entry = await cached(`prometheus-client-${VERSION}`, context, async (sandbox) => {
    const { python } = await ensureDaskKubernetes(options);
    const download = [
      'download',
      '--no-input',
      '--no-deps',
      '--only-binary=:all:',
      `--dest=${sandbox.folder}`,
    ];
    await sandbox.run(python, ['-I', '-m', 'pip', ...download, `prometheus-client==${VERSION}`], {
      env: context.env,
    });
  });
  return join(entry, `prometheus_client-${VERSION}-py3-none-any.whl`);
}
