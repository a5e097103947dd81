import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { DASK_IMAGE, imageValues } from '@tutti/testing';
import { Command, Option } from 'commander';

export interface NamedCluster {
  kubeconfig: string;
  managerImage: string;
  daskImage: string;
}

export interface Options {
  /** Absent for the built-in cluster. */
  named?: NamedCluster;
  jestArguments: string[];
}

export function parseOptions(args: readonly string[]): Options {
  const command = new Command('npm run test:e2e --')
    .description(
      'Boots an isolated cluster with a real kubelet, which needs root on Linux, and runs the end-to-end ' +
        'suites on it. Any other argument goes to Jest. It never reads KUBECONFIG or ~/.kube.',
    )
    .usage('[options] [Jest arguments]')
    .addOption(
      new Option(
        '--kubeconfig <file>',
        'use this throw-away cluster instead; the suites install and delete things in it',
      ).env('TUTTI_E2E_KUBECONFIG'),
    )
    .addOption(
      new Option('--image <repository:tag>', "the manager's image in that cluster").env('TUTTI_E2E_IMAGE'),
    )
    .addOption(
      new Option('--dask-image <image>', `Dask's image in that cluster; ${DASK_IMAGE} by default`).env(
        'TUTTI_E2E_DASK_IMAGE',
      ),
    )
    .allowUnknownOption()
    .allowExcessArguments()
    .parse(args, { from: 'user' });
  const { kubeconfig, image, daskImage } = command.opts<Partial<Record<string, string>>>();
  const jestArguments = command.args;

  if (kubeconfig === undefined) {
    if (image ?? daskImage)
      throw new Error(
        '--image and --dask-image need --kubeconfig: the built-in cluster makes its own images.',
      );
    return { jestArguments };
  }
  // npm runs scripts in the root of the checkout, and says where the user was.
  const path = resolve(process.env.INIT_CWD ?? '', kubeconfig);
  if (!kubeconfig || !existsSync(path)) throw new Error(`The kubeconfig "${kubeconfig}" does not exist.`);
  if (!image)
    throw new Error('--kubeconfig needs --image: a build of deploy/Dockerfile that the cluster can run.');
  imageValues(image);
  return {
    named: { kubeconfig: path, managerImage: image, daskImage: daskImage ?? DASK_IMAGE },
    jestArguments,
  };
}
