import type { Container } from '@tutti/kube';
import { optionOf, wordsOf } from '../pods.ts';

/**
 * Runs the script `$0` with a Python that has Dask. The entry point may be what puts it on the PATH, so the
 * interpreters of running processes are tried first. With no such Python it runs the arguments after the first.
 */
const LAUNCHER = String.raw`for py in $(cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | grep '^/[^ ]*/python[0-9.]*$') python3 python
do "$py" -c 'import importlib.util as u; assert u.find_spec("distributed")' 2>/dev/null && exec "$py" -c "$0" "$@"
done; shift; [ $# -gt 0 ] && exec "$@"; echo "No Python with distributed" >&2; exit 1`;

/** The scripts are constants, and each pass needs the hook's. */
const bareScripts = new Map<string, string>();

/** The command that runs `script` in a worker's image. It is in every pod, so its comments are left out. */
export function pythonCommand(script: string, settings: object, ...more: readonly string[]): string[] {
  const bare = bareScripts.get(script) ?? script.replace(/^ *(#.*)?\n/gm, '');
  bareScripts.set(script, bare);
  return ['/bin/sh', '-c', LAUNCHER, bare, JSON.stringify(settings), ...more];
}

/** Starts a script that is given `connectionOf`. It has to run on the Python 3.7 of old images too. */
export const CONNECT = `
import asyncio, json, os, re, socket, sys, time
given = json.loads(sys.argv[1])
address = os.path.expandvars(given["address"])
# A variable of a shell script is not set here.
if "$" in address:
    address = os.getenv("DASK_SCHEDULER_ADDRESS", address)
def security():
    from distributed import Security
    return Security(**{name: os.path.expandvars(path) for name, path in given["tls"].items()})
`;

/** Options of `dask worker` whose value is an address, but not the scheduler's. */
const OTHER_ADDRESS = /^--(host|name|preload.*|.*-address)$/;

/** A script may also hold the URL of a package or a file. */
const DASK_ADDRESS = /^(tcp|tls|wss?|ucxx?):\/\//;

const TLS_OPTIONS = { tls_ca_file: 'tls-ca-file', tls_worker_cert: 'tls-cert', tls_worker_key: 'tls-key' };

/** How this container's worker reaches its scheduler. Dask's own configuration supplies what the command leaves out. */
export function connectionOf(
  container: Container,
  schedulerName: string,
): { address: string; tls: Record<string, string> } {
  const words = wordsOf(container);
  const address = words.find((word, index) => {
    const variable = /^\$[({]?(\w+)[)}]?$/.exec(word)?.[1];
    const value = container.env?.findLast(({ name }) => name === variable)?.value ?? word;
    return (
      (DASK_ADDRESS.test(value) || value.startsWith(`${schedulerName}:`)) &&
      !OTHER_ADDRESS.test(words[index - 1] ?? '')
    );
  });
  const tls = Object.entries(TLS_OPTIONS).flatMap(([name, option]) => {
    const path = optionOf(container, option);
    return path ? [[name, inShellSyntax(path)] as const] : [];
  });
  return { address: inShellSyntax(address ?? '$(DASK_SCHEDULER_ADDRESS)'), tls: Object.fromEntries(tls) };
}

/** The kubelet does not expand `$(NAME)` in a hook, so the script does. */
function inShellSyntax(word: string): string {
  return word.replace(/\$\((\w+)\)/g, '${$1}');
}
