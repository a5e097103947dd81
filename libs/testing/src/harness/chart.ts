import type { ControlPlane } from '../control-plane/control-plane.ts';
import { repositoryPath } from '../paths.ts';

export const CONTROLLERS = ['dask', 'podgroup', 'dsworker', 'runtimetaskgroup'] as const;
export type ControllerName = (typeof CONTROLLERS)[number];

/** Features to switch on or off, such as `{ dask: { dominoApi: false } }`. The rest keep their defaults. */
export type FeatureChoices = Partial<Record<ControllerName, Record<string, boolean>>>;

/** The name of the Helm release, and so of its service account and its lease. */
export const RELEASE = 'tutti';
export const RELEASE_NAMESPACE = 'tutti-system';
export const MANAGER_USER = `system:serviceaccount:${RELEASE_NAMESPACE}:${RELEASE}`;
export const AGENT_NAMESPACE = 'tutti-agent';
export const AGENT_USER = `system:serviceaccount:${AGENT_NAMESPACE}:tutti-agent`;

export interface AgentChoices {
  /** By default, the chart's: none that upgrades. */
  allowedCommands?: readonly string[];
}

/** Installs or upgrades the release with no replicas: the manager runs as a local process instead. */
export async function installChart(
  plane: ControlPlane,
  controllers: readonly ControllerName[],
  values: Record<string, unknown> = {},
  chart?: string,
): Promise<void> {
  await plane.helm(chartArguments(controllers, { replicas: 0, ...values }, chart));
}

/** Helm's arguments to install or upgrade the release. `values` go by dotted path. */
export function chartArguments(
  controllers: readonly ControllerName[],
  values: Record<string, unknown>,
  chart = repositoryPath('deploy/helm/tutti'),
): string[] {
  return [
    ...['upgrade', '--install', RELEASE, chart],
    ...['--namespace', RELEASE_NAMESPACE, '--create-namespace'],
    ...CONTROLLERS.map((name) => `--set=controllers.${name}.enabled=${String(controllers.includes(name))}`),
    ...Object.entries(values).map(([key, value]) => `--set-json=${key}=${JSON.stringify(value)}`),
  ];
}

/** The chart's values for these choices, by dotted path. */
export function featureValues(choices: FeatureChoices): Record<string, boolean> {
  return Object.fromEntries(
    Object.entries(choices).flatMap(([controller, features]) =>
      Object.entries(features).map(([name, isOn]) => [`controllers.${controller}.${name}`, isOn]),
    ),
  );
}

/** The manager's flags for the same. */
export function featureFlags(choices: FeatureChoices): string[] {
  return Object.entries(choices).flatMap(([controller, features]) =>
    Object.entries(features).map(
      ([name, isOn]) => `--${controller}-${name.replace(/[A-Z]/g, '-$&').toLowerCase()}=${String(isOn)}`,
    ),
  );
}

/** The chart's values for the agent, by dotted path. */
export function agentValues(agent: AgentChoices | undefined): Record<string, unknown> {
  if (!agent) return {};
  const { allowedCommands } = agent;
  return { 'agent.enabled': true, ...(allowedCommands && { 'agent.allowedCommands': allowedCommands }) };
}

/** The manager's flags for the same. */
export function agentFlags(agent: AgentChoices | undefined): string[] {
  if (!agent) return [];
  const allowed = agent.allowedCommands
    ? [`--agent-allowed-commands=${agent.allowedCommands.join(',')}`]
    : [];
  return ['--runtimetaskgroup-agent=true', `--agent-namespace=${AGENT_NAMESPACE}`, ...allowed];
}

/** The chart's values for an image given as `repository:tag`. */
export function imageValues(image: string): Record<string, string> {
  const [, repository, tag] = /^([^@\s]+):([\w.-]+)$/.exec(image) ?? [];
  if (!repository || !tag) throw new Error(`"${image}" is not an image of the form repository:tag`);
  return { 'image.repository': repository, 'image.tag': tag };
}
