import type { Container, PodSpec, ServicePort } from '@tutti/kube';
import { COMM_PORT } from '../../engine/model.ts';

/** Once a second for a day, since an image may install packages first and a restart would only begin that again. */
const PATIENT = { periodSeconds: 1, failureThreshold: 86_400 };

/**
 * A scheduler with no probe is Ready before it listens, so a job's runner would time out on a slow one, and one that
 * never listens would pass for busy. It is probed where its Service leads, which every working scheduler answers.
 */
export function withStartupProbe(spec: PodSpec, name: string, ports: readonly ServicePort[]): PodSpec {
  const served = ports.find((each) => each.name === COMM_PORT);
  // Go clients write 0 for a `targetPort` that they leave out.
  const port = served?.targetPort || served?.port;
  const needsOne = (container: Container): boolean =>
    container.name === name &&
    !container.readinessProbe &&
    !container.startupProbe &&
    (typeof port === 'number' || container.ports?.some((each) => each.name === port) === true);
  if (port === undefined) return spec;
  const startupProbe = { tcpSocket: { port }, ...PATIENT };
  return {
    ...spec,
    containers: spec.containers.map((each) => (needsOne(each) ? { ...each, startupProbe } : each)),
  };
}
