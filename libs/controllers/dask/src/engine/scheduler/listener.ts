import type { Container, Pod } from '@tutti/kube';
import { DASK_DEFAULT_PORTS, type Scheduler } from '../model.ts';
import { optionOf } from '../pods.ts';

/** The protocol that a scheduler's command asks for. Of several, the first. */
export function protocolOf(container: Container | undefined): string {
  const named = /^[a-z]+/.exec(optionOf(container, 'protocol') ?? '')?.[0];
  return named ?? (optionOf(container, 'tls-cert') ? 'tls' : 'tcp');
}

/** Where a scheduler's pod takes workers. The pod comes before the spec, which may be ahead of it. */
export function listenerOf(scheduler: Scheduler, pod: Pod): { port: number; protocol: string } {
  const container = pod.spec.containers.find(({ name }) => name === scheduler.container);
  const { comm } = scheduler.portNames;
  const served = scheduler.service.ports?.find(({ name }) => name === comm);
  const port = [
    Number(/^\d+/.exec(optionOf(container, 'port') ?? '')?.[0]),
    container?.ports?.find(({ name }) => name === comm || name === served?.targetPort)?.containerPort,
    served?.targetPort,
    served?.port,
  ].find((each): each is number => typeof each === 'number' && each > 0 && each < 65_536);
  return { port: port ?? DASK_DEFAULT_PORTS.comm, protocol: protocolOf(container) };
}
