import type { Container } from '@tutti/kube';
import { revisionOf } from '@tutti/runtime';
import { API_ROUTE, ROUTES_VARIABLE } from './routes.ts';

/**
 * A digest of what workers depend on in a scheduler's container: Dask's version, packages, ports and TLS settings.
 * It leaves out the HTTP routes.
 */
export function joiningOf({ image, command, args, env = [], envFrom, ports }: Container): string {
  return revisionOf({
    ...{ image, command, envFrom, ports },
    args: args && withoutLauncher(args),
    variables: env
      .filter(({ name }) => name !== ROUTES_VARIABLE)
      .map(({ valueFrom, ...variable }) => ({
        ...variable,
        // The API server adds a version to a reference to a field.
        valueFrom: valueFrom?.fieldRef?.fieldPath ?? valueFrom,
      })),
  });
}

/** Domino's scheduler gets the HTTP API from a script that then runs Dask's module. */
function withoutLauncher(args: string[]): string[] {
  const [python = '', flag, script = '', ...options] = args;
  const module = flag === '-c' && script.includes(API_ROUTE) && /run_module\("([\w.]+)"/.exec(script)?.[1];
  return module ? [python, '-m', module, ...options] : args;
}
