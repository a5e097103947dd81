import type { KubeObject } from '@tutti/kube';
import { Problem, type Rule } from '@tutti/runtime';

export interface NameLimit {
  /** For the kind's CRD. It lets a stored object be changed, and so be deleted. */
  rule: Rule;
  /** For an object that was stored without that rule. */
  check(this: void, object: KubeObject): Problem | undefined;
}

function nameLimit(maxLength: number, dots: 'dots' | 'no dots', because: string): NameLimit {
  const allowsDots = dots === 'dots';
  const message = `metadata.name must have ${allowsDots ? '' : 'no dot and '}at most ${maxLength} characters, because ${because}`;
  const holds = `size(self.metadata.name) <= ${maxLength}${allowsDots ? '' : " && !self.metadata.name.contains('.')"}`;
  return {
    rule: { rule: `oldSelf.hasValue() || ${holds}`, message, optionalOldSelf: true },
    check: ({ metadata: { name } }) =>
      name.length <= maxLength && (allowsDots || !name.includes('.'))
        ? undefined
        : new Problem('InvalidName', message, { terminal: true }),
  };
}

/** For the two APIs whose scheduler's Service is named `<name>-scheduler`. */
export const CLUSTER_NAME = nameLimit(53, 'no dots', 'a Service is named after it');

/** Each pod has a label whose value is `<name>-dask-scheduler-` and ten more characters. */
export const DOMINO_NAME = nameLimit(37, 'no dots', 'Services and pod labels are made from it');

export const GROUP_NAME = nameLimit(63, 'dots', 'its pods are labelled with it');
