import { isDnsLabel, type KubeObject } from '@tutti/kube';
import { Problem } from '@tutti/runtime';

/** For the two APIs whose scheduler's Service is named `<name>-scheduler`. */
export function checkName({ metadata: { name } }: KubeObject): Problem | undefined {
  if (isDnsLabel(`${name}-scheduler`)) return undefined;
  const message = 'The name must have no dot and at most 53 characters, because a Service is named after it';
  return new Problem('InvalidName', message, { terminal: true });
}
