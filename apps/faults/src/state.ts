import { isDeleting, type Pod } from '@tutti/kube';
import { findCondition, type FoundCondition } from '@tutti/testing';
import { type AnyObject, CUSTOM_KINDS, isGated, isPod, isReserved, kindOf } from './kinds.ts';

/** One line for each object, sorted, and without what differs between two correct runs. */
export type State = readonly string[];

const INCIDENTAL_KEY = /clusterIP|revision|hash|signature|uid(Label)?$|time$/i;

export function stateOf(objects: readonly AnyObject[], runId: string): State {
  return objects
    .map((object) => {
      const { name, labels, finalizers, ownerReferences } = object.metadata;
      const facts = {
        deleting: isDeleting(object) || undefined,
        finalizers: finalizers?.toSorted(),
        owners: ownerReferences?.map(({ kind }) => kind),
        ...(isPod(object) ? podFacts(object) : { status: statusFacts(object), spec: object.spec }),
        labels,
      };
      const text = JSON.stringify(facts, (key, value: unknown) =>
        INCIDENTAL_KEY.test(key) ? undefined : value,
      );
      return `${object.kind} ${isPod(object) ? '' : `${name} `}${text}`.replaceAll(runId, '<run>');
    })
    .sort();
}

/** Which objects there are, and a scenario's own facts. */
export function outlineOf(state: State): State {
  return state.map((line) => line.replace(/ ?\{.*/, ''));
}

/** The lines that only one side has, marked as in a diff. Empty if the states are equal. */
export function differences(wanted: State, found: State): string[] {
  const missing = [...wanted];
  const extra = found.filter((line) => {
    const index = missing.indexOf(line);
    if (index >= 0) missing.splice(index, 1);
    return index < 0;
  });
  return [...missing.map((line) => `- ${line}`), ...extra.map((line) => `+ ${line}`)];
}

function podFacts(pod: Pod): object {
  return {
    images: pod.spec.containers.map(({ image }) => image),
    gated: isGated(pod),
    reserved: isReserved(pod) || undefined,
    phase: pod.status?.phase,
    ready: findCondition(pod, 'Ready')?.status,
  };
}

/** Only what Tutti writes. Lists count by their length, since they name pods and attempts. */
function statusFacts(object: AnyObject): object | undefined {
  if (!CUSTOM_KINDS.includes(kindOf(object))) return undefined;
  const status: { conditions?: FoundCondition[]; observedGeneration?: number } = object.status ?? {};
  const { conditions, observedGeneration, ...fields } = status;
  const outline = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.length;
    return typeof value === 'object' ? 'present' : value;
  };
  return {
    current: observedGeneration === object.metadata.generation,
    conditions: conditions
      // It is absent until it has once been false, and absent means true.
      ?.filter(({ type, status }) => type !== 'ReadyForDrain' || status !== 'True')
      .map(({ type, status, reason }) => `${type}=${status} ${reason ?? ''}`)
      .sort(),
    ...Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, outline(value)])),
  };
}
