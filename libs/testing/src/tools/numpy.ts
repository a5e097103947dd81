import { join } from 'node:path';
import { cached, installContext, type InstallOptions } from './cache.ts';
import { ensureDaskKubernetes } from './dask-kubernetes.ts';

const VERSION = '2.3.4';

/** A folder with NumPy for the Python of the real node's Dask image, which needs it only for a shuffle. */
export async function ensureNumpy(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const entry = await cached(`numpy-${VERSION}-${process.arch}`, context, async (sandbox) => {
    const { python } = await ensureDaskKubernetes(options);
    const install = ['install', '--no-input', '--no-deps', '--only-binary=:all:', '--target=packages'];
    await sandbox.run(python, ['-I', '-m', 'pip', ...install, `numpy==${VERSION}`], { env: context.env });
  });
  return join(entry, 'packages');
}
