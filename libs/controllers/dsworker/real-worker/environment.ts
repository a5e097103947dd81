import type { Pod } from '@tutti/kube';

/** The variables of a pod's container, with `$(NAME)` and `$$` expanded as the kubelet does. */
export function environmentOf(pod: Pod): Record<string, string> {
  const variables: Record<string, string> = {};
  for (const { name, value = '', valueFrom } of pod.spec.containers[0].env ?? []) {
    if (valueFrom?.fieldRef?.fieldPath === 'metadata.name') {
      variables[name] = pod.metadata.name;
      continue;
    }
    if (valueFrom) throw new Error(`${name} has a valueFrom that this suite does not resolve`);
    variables[name] = value.replace(/\$\$|\$\((\w+)\)/g, (whole, reference?: string) =>
      reference === undefined ? '$' : (variables[reference] ?? whole),
    );
  }
  return variables;
}
