// Run before the tests, so that no download counts against a test's timeout.
import { messageOf } from './eventually.ts';
import { ensureBinaries } from './tools/binaries.ts';
import { canInstallOldDask, ensureDask, ensureOldDask } from './tools/dask.ts';
import { ensureHelm3 } from './tools/helm3.ts';
import { ensurePromtool } from './tools/prometheus.ts';

try {
  await ensureBinaries();
  await ensureHelm3();
  await ensureDask();
  if (canInstallOldDask()) await ensureOldDask();
  await ensurePromtool();
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
