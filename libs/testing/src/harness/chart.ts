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
  await plane.helm(chartArguments(controllers, { replicas: 0, ...values }));
}

/** Helm's arguments to install or upgrade the release. `values` go by dotted path. */
export function chartArguments(
  controllers: readonly ControllerName[],
  values: Record<string, unknown>,
): string[] {
  return [
    ...['upgrade', '--install', RELEASE, repositoryPath('deploy/helm/tutti')],
    ...['--namespace', RELEASE_NAMESPACE, '--create-namespace'],
    ...CONTROLLERS.map((name) => `--set=controllers.${name}.enabled=${String(controllers.includes(name))}`),
    ...Object.entries(values).map(([key, value]) => `--set-json=${key}=${JSON.stringify(value)}`),
  ];
}

/** The chart's values for an image given as `repository:tag`. */
export function imageValues(image: string): Record<string, string> {
  const [, repository, tag] = /^([^@\s]+):([\w.-]+)$/.exec(image) ?? [];
  if (!repository || !tag) throw new Error(`"${image}" is not an image of the form repository:tag`);
  return { 'image.repository': repository, 'image.tag': tag };
}
