import { expect, test } from '@jest/globals';
import { healthOf, type HealthRules } from './health.ts';

const rules: HealthRules = {
  classes: new Map([
    ['Starting', 'progressing'],
    ['Queued', 'queued'],
    ['Spare', 'healthy'],
  ]),
  pauseAnnotation: 'example.com/paused',
  overrides: [{ reason: 'Starting', status: { pods: 0 }, health: 'healthy' }],
};
const unready = (reason: string, fields = {}) => ({
  ...fields,
  conditions: [{ type: 'Ready', status: 'False', reason, observedGeneration: 2 }],
});
const READY = { conditions: [{ type: 'Ready', status: 'True', reason: 'Any', observedGeneration: 2 }] };
const DELETING = { deletionTimestamp: '2030-01-01T00:00:00Z' };

test.each([
  ['no status', {}, undefined, 'progressing'],
  ['Ready', {}, READY, 'healthy'],
  ['Ready for an earlier spec', { generation: 3 }, READY, 'progressing'],
  ['a fault of an earlier spec', { generation: 3 }, unready('InvalidSpec'), 'progressing'],
  ['a listed reason', {}, unready('Queued'), 'queued'],
  ['any other reason', {}, unready('ImagePullBackOff'), 'blocked'],
  ['an override', {}, unready('Starting', { pods: 0 }), 'healthy'],
  ['an override of other values', {}, unready('Starting', { pods: 1 }), 'progressing'],
  ['an override of another reason', {}, unready('Queued', { pods: 0 }), 'queued'],
  ['a pause', { annotations: { 'example.com/paused': 'true' }, generation: 3 }, READY, 'suspended'],
  ['Ready, and being deleted', DELETING, READY, 'progressing'],
  ['a healthy reason, and being deleted', DELETING, unready('Spare'), 'progressing'],
  ['a deletion that is blocked', DELETING, unready('Forbidden'), 'blocked'],
])('%s', (_, more, status, health) => {
  const metadata = {
    name: 'a',
    uid: 'a',
    resourceVersion: '1',
    creationTimestamp: '',
    generation: 2,
    ...more,
  };
  expect(healthOf(rules, { apiVersion: 'v1', kind: 'Widget', metadata, status })).toBe(health);
});
