// Run before the tests, so that no download counts against a test's timeout.
import { messageOf } from './eventually.ts';
import { ensureBinaries } from './tools/binaries.ts';
import { canInstallOldDask, ensureDask, ensureOldDask } from './tools/dask.ts';
import { ensureDbus } from './tools/dbus.ts';
import { ensureHelm3 } from './tools/helm3.ts';
import { ensureKubeadm } from './tools/kubeadm.ts';
import { ensurePromtool } from './tools/prometheus.ts';
import { ensureRelease, RELEASES } from './tools/releases.ts';

try {
  await ensureBinaries();
  await ensureHelm3();
  await ensureDask();
  if (canInstallOldDask()) await ensureOldDask();
  await ensurePromtool();
  await ensureKubeadm();
  await ensureDbus();
  for (const commit of RELEASES) await ensureRelease(commit);
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
