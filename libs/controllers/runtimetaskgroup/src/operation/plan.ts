import { formatTime } from '@tutti/kube';
import { type Cause, type ConditionUpdate, Problem, readSpec, type StatusFields } from '@tutti/runtime';
import type { Group } from '../api/group.ts';
import { type Operation, Operations, type Step } from '../api/operation.ts';
import { phaseOf } from '../family/lifecycle.ts';
import { type Charter, charterOf } from './blueprint.ts';
import { conditionsOf, countersOf, errorOf, type Standing } from './report.ts';
import { specChangeOf } from './signature.ts';
import { type Roster, slotsOf } from './slots.ts';
import { turnOf } from './steps.ts';

/** All that is known about an Operation that is neither completed nor being deleted. */
export interface Observation extends Omit<Roster, 'charter'> {
  /** The stored one, the one to store, or why the Operation is refused. Absent while it has to wait. */
  charter?: Charter | Problem;
  rival?: Cause;
  /** A write of this pass that the API server refused. */
  refusal?: Problem;
  now: Date;
}

export interface Decision {
  adopt: Group[];
  /** The step to make a group for. The stored status already holds the intent. */
  create?: Step;
  status: StatusFields<Operation>;
  conditions: ConditionUpdate[];
}

export function decide(observation: Observation): Decision {
  const { operation, rival, refusal, now } = observation;
  const isStored = charterOf(operation) !== undefined;
  const spec = readSpec(Operations, operation);
  const charter = observation.charter instanceof Problem ? undefined : observation.charter;
  const fault =
    [spec, observation.charter].find((read) => read instanceof Problem) ?? specChangeOf(operation);
  const paused = operation.spec?.paused === true;

  const slots = charter ? slotsOf({ ...observation, charter }) : [];
  const standing: Standing = { slots, paused, fault, rival, refusal };
  const error = errorOf(standing);
  const startTime =
    operation.status?.startTime ?? (charter && !error && !refusal ? formatTime(now) : undefined);
  const isSound = isStored && !error && !refusal && !slots.some(({ cause }) => cause);
  const isDone = isSound && slots.every(({ state }) => state === 'succeeded' || state === 'skipped');

  const steps = slots.flatMap(({ step }) => step ?? []);
  const turn = turnOf(steps);
  const isDue = isSound && !paused && slots.some(({ step, state }) => step === turn && state === 'missing');
  const status = {
    ...countersOf(slots),
    ...error,
    paused: (paused && !isDone) || undefined,
    startTime,
    completionTime: isDone ? formatTime(now) : undefined,
    ...(charter && {
      ...charter,
      plan: steps.map((step) => (isDue && step === turn ? { ...step, state: 'Creating' } : step)),
    }),
  };
  return {
    adopt: isStored && !fault ? slots.flatMap(({ adopts, group }) => (adopts && group ? [group] : [])) : [],
    create: isDue && turn?.state === 'Creating' ? turn : undefined,
    status: { ...status, phase: phaseOf({ ...operation, status }) },
    conditions: conditionsOf(standing, status),
  };
}
