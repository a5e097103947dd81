import type { Pod } from '@tutti/kube';
import { byName, Problem } from '@tutti/runtime';
import { commandLineOf } from './translate.ts';

/** What a shell, or an entry point such as tini, exits with when it cannot find a command. */
const COMMAND_NOT_FOUND = 127;

/** Explains the first of these pods that fails because its image has no `dask-scheduler` or `dask-worker`. */
export function droppedCommand(pods: readonly Pod[], container: string): Problem | undefined {
  for (const pod of [...pods].sort(byName)) {
    const spec = pod.spec.containers.find(({ name }) => name === container);
    const role = /(?:^|[\s/])dask-(scheduler|worker)(?:\s|$)/.exec(commandLineOf(spec))?.[1];
    const status = pod.status?.containerStatuses?.find(({ name }) => name === container);
    if (!role || !status || status.ready) continue;
    const exit = status.state?.terminated ?? status.lastState?.terminated;
    const told = `${status.state?.waiting?.message ?? ''} ${exit?.message ?? ''}`;
    const isNamed = new RegExp(`dask-${role}\\W.*(not found|no such file)`, 'i').test(told);
    if (!isNamed && exit?.exitCode !== COMMAND_NOT_FOUND) continue;
    return new Problem(
      'CommandNotFound',
      `Pod ${pod.metadata.name} cannot run dask-${role}, which Dask dropped in 2026.6.0. Write the two ` +
        `arguments "dask" and "${role}" in its place, or use an older image`,
    );
  }
  return undefined;
}
