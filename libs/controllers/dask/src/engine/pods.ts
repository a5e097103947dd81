import {
  compileSelector,
  type Container,
  type EnvVar,
  type KubeObject,
  type Labels,
  type Pod,
} from '@tutti/kube';
import { isPodFinished } from '@tutti/runtime';

const LOST_AFTER_MS = 30_000;

type ContainerStatus = NonNullable<NonNullable<Pod['status']>['containerStatuses']>[number];

export function containerStatusOf({ status }: Pod, container: string): ContainerStatus | undefined {
  return status?.containerStatuses?.find(({ name }) => name === container);
}

/** Whether the container that runs Dask is up. Only then can it hold data. */
export function isRunning(pod: Pod, container: string): boolean {
  if (isPodFinished(pod)) return false;
  const state = containerStatusOf(pod, container)?.state;
  return state ? state.running !== undefined : pod.status?.phase === 'Running';
}

/** A worker that exits with 0 is never restarted, though a sidecar or a second worker keeps its pod Running. */
export function hasWorkerExited(pod: Pod, container: string): boolean {
  const state = containerStatusOf(pod, container)?.state;
  return state?.terminated?.exitCode === 0 && !isPodFinished(pod) && pod.spec.restartPolicy !== 'Always';
}

/** Until a deleted pod has been listed for so long that its node must be dead. NaN for any other pod. */
export function untilLost({ metadata }: Pod, now: number): number {
  return Date.parse(metadata.deletionTimestamp ?? '') + LOST_AFTER_MS - now;
}

/** How long ago a pod was deleted, whatever its grace period. NaN for any other pod. */
export function sinceDeletion({ metadata }: Pod, now: number): number {
  const { deletionTimestamp = '', deletionGracePeriodSeconds = 30 } = metadata;
  return now - Date.parse(deletionTimestamp) + deletionGracePeriodSeconds * 1000;
}

export function hasLabels(labels: Labels): (object: KubeObject) => boolean {
  const selector = compileSelector({ matchLabels: labels });
  return ({ metadata }) => selector.matches(metadata.labels);
}

export function commandLineOf(container: Container | undefined): string {
  return [...(container?.command ?? []), ...(container?.args ?? [])].join(' ');
}

/** Also those of a script that is given to a shell, less their quotes. */
export function wordsOf(container: Container | undefined): string[] {
  return commandLineOf(container).match(/[^\s'";&]+/g) ?? [];
}

export function optionOf(container: Container | undefined, option: string): string | undefined {
  return new RegExp(`--${option}[=\\s]+['"]?([^\\s'";&]+)`).exec(commandLineOf(container))?.[1];
}

/** Matches a command line that starts this role, in any of Dask's spellings. */
export function daskCommand(role: 'scheduler' | 'worker'): RegExp {
  return new RegExp(`dask[-_ ](cuda[-_ ])?${role}(\\s|$)`);
}

/** A variable that holds a field of the pod. */
export function podField(name: string, fieldPath: string): EnvVar {
  return { name, valueFrom: { fieldRef: { fieldPath } } };
}

/** Our entries, less those whose name the user has taken. */
export function notIn<T extends { name?: string }>(
  users: readonly { name?: string }[] = [],
  ours: readonly T[],
): T[] {
  return ours.filter(({ name }) => !users.some((entry) => entry.name === name));
}

/** Ours come first, because $(NAME) expands only what is defined above it. */
export function withVariables(users: readonly EnvVar[] = [], ours: readonly EnvVar[]): EnvVar[] {
  return [...notIn(users, ours), ...users];
}
