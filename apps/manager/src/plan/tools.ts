import { delimiter, resolve } from 'node:path';
import { join } from 'shlex';

/** The files that the user chose, as absolute paths, since the commands run in another folder. */
export function kubeconfigsOf(flag: string | undefined, env: NodeJS.ProcessEnv): string[] {
  const paths = flag ? [flag] : (env.KUBECONFIG ?? '').split(delimiter).filter(Boolean);
  return paths.map((path) => resolve(path));
}

/** Writes commands that reach the cluster that was planned. Names follow `=` or a kind, so none can pass for a flag. */
export class Tools {
  constructor(
    private readonly kubeconfigs: readonly string[],
    private readonly context: string | undefined,
  ) {}

  kubectl(...args: string[]): string {
    return this.command('kubectl', '--context', args);
  }

  helm(...args: string[]): string {
    return this.command('helm', '--kube-context', args);
  }

  private command(program: string, contextFlag: string, args: string[]): string {
    const { kubeconfigs, context } = this;
    // --kubeconfig takes only one file.
    const start =
      kubeconfigs.length > 1
        ? ['env', `KUBECONFIG=${kubeconfigs.join(delimiter)}`, program]
        : [program, ...kubeconfigs.map((path) => `--kubeconfig=${path}`)];
    return join([...start, ...(context ? [`${contextFlag}=${context}`] : []), ...args]);
  }
}
