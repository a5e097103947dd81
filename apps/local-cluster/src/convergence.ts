import type { KubeClient, KubeObject } from '@tutti/kube';
import { eventually, findCondition } from '@tutti/testing';
import type { Example } from './examples.ts';

const TIMEOUT_MS = 180_000;

export function hasConverged(object: KubeObject): boolean {
  return findCondition(object, 'Ready')?.status === 'True';
}

/** What the object says about itself, in a few words. */
export function describeState(object: KubeObject): string {
  const ready = findCondition(object, 'Ready');
  if (!ready) return 'waiting for the controller';
  return [hasConverged(object) ? 'Ready' : (ready.reason ?? 'not ready'), ready.message]
    .filter(Boolean)
    .join(': ');
}

/** Prints each change in the examples' states until all are Ready. */
export async function showConvergence(
  client: KubeClient,
  examples: readonly Example[],
  print: (line: string) => void,
  signal: AbortSignal,
): Promise<void> {
  const titleOf = ({ resource, key }: Example): string => `${resource.kind} ${key.name}`;
  const width = Math.max(...examples.map((example) => titleOf(example).length));
  const shown = new Map<Example, string>();

  const look = async (): Promise<void> => {
    const behind: string[] = [];
    for (const example of examples) {
      const object = await client.get(example.resource, example.key);
      const line = `  ${titleOf(example).padEnd(width)}  ${describeState(object)}`;
      if (shown.get(example) !== line) print(line);
      shown.set(example, line);
      if (!hasConverged(object)) behind.push(line);
    }
    if (behind.length > 0) throw new Error(`these examples have not converged:\n${behind.join('\n')}`);
  };
  await eventually(look, { timeout: TIMEOUT_MS, signal });
}
