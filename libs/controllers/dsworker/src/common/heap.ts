import { type EnvVar, parseQuantity } from '@tutti/kube';
import type { ServerSpec } from './spec-schema.ts';
import { findVariable } from './environment.ts';
import type { Server } from './servers.ts';

const OPTIONS_VARIABLE = 'JAVA_OPTS';
const ZONE_VARIABLE = 'SPRING_JACKSON_TIME_ZONE';
/** The JVM reads these itself, before its command line. */
const JVM_VARIABLES = ['JAVA_TOOL_OPTIONS', 'JDK_JAVA_OPTIONS'];
const HEAP_FLAG = /(^|\s)-(Xm[sx]|XX:Max(HeapSize|RAM\w*)=)/;
/** Later versions follow `TZ`. */
const DEFAULTS_TO_UTC = /^v?3\.[01]\./;
const MIB = 2 ** 20;

/**
 * `JAVA_OPTS` for a server whose image would ask for more heap than its limit has room for. It must come after
 * the user's variables, to which it may refer. The size is spelt out, since the images hide the limit from the JVM.
 */
export function heapEnv({ imageHeapMiB, heapShare }: Server, { version, pod }: ServerSpec): EnvVar[] {
  const { envs, resources } = pod ?? {};
  const limit = parseQuantity(resources?.limits?.memory ?? 0) ?? 0;
  const heapMiB = Math.floor((limit * heapShare) / MIB);
  if (heapMiB <= 0 || heapMiB >= imageHeapMiB || findVariable(envs, OPTIONS_VARIABLE)) return [];
  const usersHeap = JVM_VARIABLES.some((name) => HEAP_FLAG.test(findVariable(envs, name)?.value ?? ''));
  // This replaces all of the start script's options, so it must choose the time zone as that does.
  const zone = findVariable(envs, ZONE_VARIABLE)
    ? `$(${ZONE_VARIABLE})`
    : DEFAULTS_TO_UTC.test(version) && 'UTC';
  const options = [
    '-XX:+ExitOnOutOfMemoryError',
    zone && `-Duser.timezone=${zone}`,
    !usersHeap && `-Xmx${heapMiB}m`,
  ];
  return [{ name: OPTIONS_VARIABLE, value: options.filter(Boolean).join(' ') }];
}
