import type { ControlPlane } from '../control-plane/control-plane.ts';
import { repositoryPath } from '../paths.ts';

export const CONTROLLERS = ['dask', 'podgroup', 'dsworker', 'runtimetaskgroup'] as const;
export type ControllerName = (typeof CONTROLLERS)[number];

/** The name of the Helm release, and so of its service account and its lease. */
export const RELEASE = 'tutti';
export const RELEASE_NAMESPACE = 'tutti-system';
export const MANAGER_USER = `system:serviceaccount:${RELEASE_NAMESPACE}:${RELEASE}`;

/** Installs or upgrades the release with no replicas: the manager runs as a local process instead. */
export async function installChart(
  plane: ControlPlane,
  controllers: readonly ControllerName[],
  values: Record<string, unknown> = {},
): Promise<void> {
  await plane.helm([
    ...['upgrade', '--install', RELEASE, repositoryPath('deploy/helm/tutti')],
    ...['--namespace', RELEASE_NAMESPACE, '--create-namespace'],
    ...CONTROLLERS.map((name) => `--set=controllers.${name}.enabled=${String(controllers.includes(name))}`),
    ...Object.entries({ replicas: 0, ...values }).map(
      ([key, value]) => `--set-json=${key}=${JSON.stringify(value)}`,
    ),
  ]);
}
