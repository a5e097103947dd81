import type { Job } from '@tutti/kube';
import { GATE } from '../admission/gate.ts';
import { CURRENT, LEGACY } from '../apis.ts';
import { SUSPENDED_FOR } from '../job-suspension.ts';
import { GANG_LABEL, type GangState, STATE_LABEL } from './labels.ts';
import { nextStep } from './steps.ts';

interface Facts {
  gang?: string;
  onTemplate?: string;
  state?: GangState;
  mark?: string;
  suspend?: boolean;
  /** The label by which a template with the gate names its group. */
  gatedBy?: string;
  status?: Job['status'];
}

function jobWith({ gang = 'true', onTemplate, state, mark, suspend, gatedBy, status }: Facts): Job {
  const template = gatedBy
    ? { metadata: { labels: { [gatedBy]: 'group' } }, spec: { schedulingGates: [{ name: GATE }] } }
    : { metadata: { labels: { [GANG_LABEL]: onTemplate } } };
  const labels = { [GANG_LABEL]: gang, [STATE_LABEL]: state };
  return {
    metadata: { labels, annotations: { [SUSPENDED_FOR]: mark } },
    spec: { suspend, template },
    status,
  } as Job;
}

const HELD = { mark: 'gang', suspend: true };
const PREPARED = { state: 'prepared', gatedBy: CURRENT.label } as const;
const RESUMING = { ...HELD, ...PREPARED, state: 'resuming' } as const;
const STOPPED = { conditions: [{ type: 'Suspended', status: 'True' }] };

test.each<[string, Facts, string | undefined]>([
  ['a finished Job', { status: { conditions: [{ type: 'Complete', status: 'True' }] } }, undefined],
  ['a Job whose controller has not seen the suspension', RESUMING, undefined],
  ['one that it has stopped', { ...RESUMING, status: STOPPED }, 'resume'],
  ['one that waits for a quota', { ...HELD, ...PREPARED, mark: 'quota', status: STOPPED }, undefined],
  ['one that somebody else has resumed', { mark: 'gang' }, 'removeMark'],
  ["one whose user's suspension is still stopping pods", { suspend: true, status: { active: 1 } }, undefined],
  ['a template that names a legacy group', { ...PREPARED, gatedBy: LEGACY.label }, undefined],
  ['a template that is put back while Tutti holds the Job', { ...HELD, state: 'resuming' }, 'noteRevert'],
  ['a revert that Tutti has missed', { state: 'prepared' }, 'suspend'],
  ['a label that has been mended', { state: 'invalid' }, 'suspend'],
  ['a label that is switched off half way', { ...HELD, gang: 'false' }, 'abandon'],
  ['a label that is off on the Job and on in the template', { gang: 'false', onTemplate: 'true' }, 'suspend'],
  ['a skipped Job between two pods', { state: 'skipped' }, undefined],
  ['one whose template has the label', { state: 'skipped', onTemplate: 'true' }, 'suspend'],
  ['the same while a pod runs', { state: 'skipped', onTemplate: 'true', status: { active: 1 } }, undefined],
  ['an empty label', { gang: '' }, 'rejectValue'],
])('the next step for %s', (_name, facts, action) => {
  expect(nextStep(jobWith(facts))?.action).toBe(action);
});

test('the value resume takes over only the suspension with which a Job was created', () => {
  const created = { gang: 'resume', suspend: true };
  expect(nextStep(jobWith(created))).toEqual({ action: 'prepare', thenResume: true });
  for (const later of [{ state: 'skipped' }, { mark: 'quota' }] as const)
    expect(nextStep(jobWith({ ...created, ...later }))).toEqual({ action: 'prepare', thenResume: false });
});
