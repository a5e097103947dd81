// Run before the tests, so that no download counts against a test's timeout.
import { messageOf } from './eventually.ts';
import { ensureBinaries } from './tools/binaries.ts';
import { ensureDask } from './tools/dask.ts';

try {
  await ensureBinaries();
  await ensureDask();
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
