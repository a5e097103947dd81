import type { Container, Pod } from '@tutti/kube';
import { REQUEUE_ANNOTATION, TOPOLOGY_ANNOTATION } from './admission/annotations.ts';
import { RETRY_ANNOTATION } from './placement/retry.ts';

const READ = [REQUEUE_ANNOTATION, RETRY_ANNOTATION, TOPOLOGY_ANNOTATION];

/** Members are other people's pods, of any size. The cache keeps no part that is often large and is never read here. */
export function trimMember(pod: Pod): Pod {
  const { annotations, ...metadata } = pod.metadata;
  const { containers, initContainers } = pod.spec;
  const read = Object.entries(annotations ?? {}).filter(([key]) => READ.includes(key));
  return {
    ...pod,
    metadata: { ...metadata, ...(read.length > 0 && { annotations: Object.fromEntries(read) }) },
    spec: {
      ...pod.spec,
      containers: containers.map(trimContainer),
      ...(initContainers && { initContainers: initContainers.map(trimContainer) }),
    },
  };
}

function trimContainer({ command: _command, args: _args, env: _env, ...rest }: Container): Container {
  return rest;
}
