import { dirname, join } from 'node:path';
import { cached, installContext, type InstallOptions } from './cache.ts';
import { findOnPath, installFromCondaForge, isExecutable, PREFIX, requireConda } from './conda.ts';

/** A folder with dbus-daemon and dbus-monitor: the one on PATH, or else conda-forge's. */
export async function ensureDbus(options: InstallOptions = {}): Promise<string> {
  const context = installContext(options);
  const daemon = findOnPath(['dbus-daemon'], context.env);
  if (daemon && isExecutable(join(dirname(daemon), 'dbus-monitor'))) return dirname(daemon);
  const entry = await cached(`dbus-${process.platform}-${process.arch}`, context, async (sandbox) => {
    const conda = requireConda('Unless they are on PATH, dbus-daemon and dbus-monitor', context.env);
    await installFromCondaForge(conda, ['dbus'], sandbox, context);
  });
  return join(entry, PREFIX, 'bin');
}
