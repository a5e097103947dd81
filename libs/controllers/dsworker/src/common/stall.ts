import type { Pod } from '@tutti/kube';
import { podProblem, type Problem } from '@tutti/runtime';

/** Of the oldest pod that has a problem, so that the message stays the same while newer pods come and go. */
export function stallOf(pods: readonly Pod[]): Problem | undefined {
  for (const pod of pods.toSorted((a, b) => byNewest(b, a))) {
    const problem = podProblem(pod);
    if (problem) return problem;
  }
  return undefined;
}

/** The API server writes every timestamp in one format, so the text sorts as the time does. */
export function byNewest({ metadata: a }: Pod, { metadata: b }: Pod): number {
  if (a.creationTimestamp !== b.creationTimestamp) return a.creationTimestamp < b.creationTimestamp ? 1 : -1;
  return a.name < b.name ? -1 : 1;
}
