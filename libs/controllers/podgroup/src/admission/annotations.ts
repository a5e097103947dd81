// Each is read from the group or from any member, since some creators wipe a group's annotations.
import { isLabelKey, type KubeObject } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import type { Topology } from '../placement/request.ts';

export const REQUEUE_ANNOTATION = 'tutti.operator/requeue-on-timeout';
export const TOPOLOGY_ANNOTATION = 'tutti.operator/topology';

function valuesOf(objects: readonly KubeObject[], key: string): string[] {
  return [...new Set(objects.flatMap(({ metadata }) => metadata.annotations?.[key]?.trim() ?? []))];
}

/** True extends the rollback to a gang that has run, and false switches it off. The first value found counts. */
export function requeueOf(objects: readonly KubeObject[]): boolean | undefined {
  const value = valuesOf(objects, REQUEUE_ANNOTATION).find(isBoolean);
  return value === undefined ? undefined : value.toLowerCase() === 'true';
}

/** What to say of a value that is neither. */
export function requeueFaultOf(objects: readonly KubeObject[]): string | undefined {
  const value = valuesOf(objects, REQUEUE_ANNOTATION).find((each) => !isBoolean(each));
  return (
    value && `${REQUEUE_ANNOTATION} is ignored, since it is ${JSON.stringify(value)} and not true or false`
  );
}

const isBoolean = (text: string): boolean => /^(true|false)$/i.test(text);

export function topologyOf(objects: readonly KubeObject[]): Topology | Problem | undefined {
  const topologies = new Map<string, Topology>();
  for (const text of valuesOf(objects, TOPOLOGY_ANNOTATION).filter(Boolean)) {
    const [, kind = 'required', key = ''] = /^(?:(required|preferred)\s*:\s*)?(.*)$/s.exec(text) ?? [];
    if (!isLabelKey(key))
      return invalid(`is ${JSON.stringify(text)}. Give a node label's key, alone or after "preferred:"`);
    topologies.set(`${kind}:${key}`, { key, required: kind === 'required' });
  }
  if (topologies.size > 1)
    return invalid(`differs within the gang: ${[...topologies.keys()].sort().join(', ')}`);
  return [...topologies.values()][0];
}

function invalid(fault: string): Problem {
  return new Problem('InvalidTopology', `the annotation ${TOPOLOGY_ANNOTATION} ${fault}`);
}
