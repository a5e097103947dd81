import type { KubeObject } from '@tutti/kube';
import { int32, listMap, Problem, type Rule, timestamp, withRules } from '@tutti/runtime';
import * as z from 'zod';

/** Far above what one scheduler can serve. */
export const MAX_REPLICAS = 10_000;

export const replicaCount = int32.min(0).max(MAX_REPLICAS);

/** Spread these into each API's worker block. */
export const workerPolicyFields = {
  forceRemovalAfterSeconds: int32
    .min(1)
    .optional()
    .describe(
      'How long a worker may take to retire, or hold up a drain. After that it is removed: its running ' +
        'tasks start again, and results that cannot be moved are lost. When absent, there is no limit.',
    ),
  retireOnDrain: z
    .boolean()
    .optional()
    .describe(
      'When absent, Tutti replaces and retires the workers on a node that is cordoned or about to be ' +
        'removed, and an evicted worker hands its results over. True also refuses every eviction. False ' +
        'turns all of this off.',
    ),
};

export const adaptiveFields = {
  minimum: replicaCount.describe('The fewest worker pods. It may be 0.'),
  maximum: replicaCount.describe('The most worker pods.'),
  cooldownSeconds: int32
    .min(0)
    .optional()
    .describe('How long the scheduler must ask for fewer workers before any is removed; 15 when absent.'),
};

export const MINIMUM_WITHIN_MAXIMUM = {
  rule: 'self.minimum <= self.maximum',
  message: 'minimum must not exceed maximum',
};

export const adaptiveField = withRules(z.object(adaptiveFields), MINIMUM_WITHIN_MAXIMUM)
  .optional()
  .describe(
    'Lets Tutti set the replicas to the number of workers that the scheduler asks for. Do not use it ' +
      'together with an HPA.',
  );

const httpApi = z
  .boolean()
  .optional()
  .describe(
    "True switches on the scheduler's HTTP API, which has no authentication and which Tutti does not " +
      'need. False switches it off where an earlier release switched it on. A change replaces the ' +
      'scheduler once it is idle.',
  );

/** Spread these into each API's scheduler block. */
export const schedulerPolicyFields = {
  httpApi,
  forceEvictionAfterSeconds: int32
    .min(0)
    .optional()
    .describe(
      'How long a scheduler that has tasks or results may hold up a drain, from when its node is ' +
        'cordoned or tainted. With 0 it gets no disruption budget. When absent, there is no limit.',
    ),
};

export const startAsGangField = z
  .boolean()
  .optional()
  .describe(
    "Starts the scheduler and the workers together or not at all, through a PodGroup, which needs Tutti's " +
      'podgroup controller. It cannot be changed.',
  );

export const GANG_IS_FIXED = {
  rule: '(has(self.startAsGang) && self.startAsGang) == (has(oldSelf.startAsGang) && oldSelf.startAsGang)',
  message: 'startAsGang cannot be changed',
};

const retiringPod = z.object({
  id: z.string().describe('The name of the pod.'),
  uid: z.string().optional().describe('The uid of the pod.'),
  time: timestamp.describe('When the pod was chosen.'),
});

export const retiringField = listMap(z.array(retiringPod), 'id')
  .optional()
  .describe('Worker pods chosen for removal, until they are gone or needed again.');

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
