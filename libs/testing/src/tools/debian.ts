import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Sandbox } from '../process/sandbox.ts';
import type { InstallContext } from './cache.ts';
import { findOnPath } from './conda.ts';

/**
 * Downloads packages and all that they depend on from the host's apt sources, and unpacks each into the
 * folder that `targetOf` names. Apt works on a state of its own, so nothing is installed and no script runs.
 */
export async function unpackDebianPackages(
  packages: readonly string[],
  targetOf: (name: string) => string,
  sandbox: Sandbox,
  { env, progress }: InstallContext,
): Promise<void> {
  const apt = findOnPath(['apt-get'], env);
  if (!apt) throw new Error(`${packages.join(', ')} come from Debian or Ubuntu, and apt-get is not on PATH.`);
  progress(`Unpacking ${packages.join(', ')} from the system's apt sources`);

  const state = join(sandbox.folder, 'apt');
  const archives = join(state, 'archives');
  for (const folder of [join(state, 'lists'), archives])
    mkdirSync(join(folder, 'partial'), { recursive: true });
  writeFileSync(join(state, 'status'), '');
  writeFileSync(
    join(state, 'apt.conf'),
    `Dir::State::lists "${state}/lists";
Dir::State::status "${state}/status";
Dir::State::extended_states "${state}/extended_states";
Dir::Cache "${state}";
Dir::Cache::archives "${archives}";
APT::Sandbox::User "root";
APT::Install-Recommends "false";
Acquire::Languages "none";
Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`,
  );
  const options = ['--config-file', join(state, 'apt.conf'), '--yes', '--quiet'];
  // One unreachable source fails the update, though the others may hold all that is needed.
  const updateProblem = await sandbox.run(apt, [...options, 'update'], { env }).then(
    () => '',
    (error: unknown) => `\n${(error as Error).message}`,
  );
  await sandbox
    .run(apt, [...options, '--download-only', 'install', ...packages], { env })
    .catch((error: unknown) => {
      throw new Error((error as Error).message + updateProblem, { cause: error });
    });

  for (const file of readdirSync(archives).filter((name) => name.endsWith('.deb'))) {
    const target = targetOf(file.slice(0, file.indexOf('_')));
    mkdirSync(target, { recursive: true });
    await sandbox.run('dpkg-deb', ['--extract', join(archives, file), target], { env });
  }
  rmSync(state, { recursive: true });
}
