// Tells a pod that cannot start from one that is slow to.
import type { Pod } from '@tutti/kube';
import { type Cause, EARLY_FAILURES_KEY } from '@tutti/runtime';
import type { ContainerStatus } from './runner.ts';

const MIN_CRASHES = 3;
const FIRST_SIGNAL_CODE = 129;
const BAD_SPEC = new Set(['InvalidImageName', 'ErrImageNeverPull', 'CreateContainerConfigError']);
/** How a container runtime fails when it is only overloaded. */
const OVERLOADED = /deadline exceeded|is reserved|timed out/i;
const NO_SUCH_IMAGE = /not found|manifest unknown/i;

export interface PodFault extends Cause {
  pod: Pod;
  /** Set for repeated crashes: when the last one was. Any other fault shows no history, so the job has to time it. */
  crashedAt?: number;
  /** The last crash was the program's own exit with an error: no OOM kill, signal or planned end. */
  isOwnError?: boolean;
  /** The pod shows an old failure, behind which a new try may be going well. */
  mayBeStale?: boolean;
}

/** Why a pod does not start. With `only`, other containers do not count, but init containers do. */
export function faultOf(pod: Pod, now: number, only?: string): PodFault | undefined {
  const { phase, initContainerStatuses = [], containerStatuses = [] } = pod.status ?? {};
  // An eviction, or a node's refusal, says nothing about the next pod.
  if (phase === 'Failed') return undefined;
  const main = containerStatuses.filter(({ name }) => only === undefined || name === only);
  if (main.length > 0 && main.every(({ state }) => state?.running)) return undefined;
  for (const status of [...initContainerStatuses, ...main]) {
    const fault = waitingFault(pod, status) ?? crashFault(pod, status, status.name === only, now);
    if (fault) return fault;
  }
  return undefined;
}

function waitingFault(pod: Pod, { name, image, state }: ContainerStatus): PodFault | undefined {
  const { reason = '', message = '' } = state?.waiting ?? {};
  const subject = `Pod ${pod.metadata.name}`;
  const detail = message && `: ${message}`;
  if (reason === 'ErrImagePull' || reason === 'ImagePullBackOff')
    return {
      pod,
      reason: 'ImagePullBackOff',
      message: `${subject} cannot pull image ${image}${detail}`,
      // The kubelet leaves this message standing all through its next pull, and shows ErrImagePull if that fails too.
      mayBeStale: message.startsWith('Back-off pulling') && !NO_SUCH_IMAGE.test(message),
    };
  if (!BAD_SPEC.has(reason) && reason !== 'CreateContainerError') return undefined;
  if (OVERLOADED.test(message)) return undefined;
  return { pod, reason, message: `${subject}: container ${name} cannot start${detail}` };
}

function crashFault(pod: Pod, status: ContainerStatus, isWorker: boolean, now: number): PodFault | undefined {
  const { name, restartCount, state, lastState } = status;
  const exit = state?.waiting ? lastState?.terminated : state?.terminated;
  if (!exit || (state?.terminated?.exitCode === 0 && !isWorker)) return undefined;
  // A worker that exits with 0 is not restarted. Its pod is replaced, and the new one has the count.
  const replaced = exit.exitCode === 0 ? Number(pod.metadata.annotations?.[EARLY_FAILURES_KEY]) || 0 : 0;
  const crashes = restartCount + replaced + 1;
  if (crashes < MIN_CRASHES) return undefined;
  // Any other message is the program's own, and may hold a secret.
  const detail = exit.reason === 'StartError' && exit.message ? `: ${exit.message}` : '';
  return {
    pod,
    reason: 'CrashLoopBackOff',
    message:
      `Pod ${pod.metadata.name}: container ${name} has exited ${crashes} times, last with code ` +
      `${exit.exitCode} (${exit.reason ?? 'no reason given'})${detail}`,
    crashedAt: exit.finishedAt ? Date.parse(exit.finishedAt) : now,
    isOwnError: exit.exitCode > 0 && exit.exitCode < FIRST_SIGNAL_CODE && exit.reason !== 'OOMKilled',
  };
}
