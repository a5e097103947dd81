import { KubeError } from './errors.ts';
import { isLabelKey, isLabelValue } from './names.ts';
import type { Labels, LabelSelector } from './objects.ts';

export class SelectorError extends KubeError {}

/** A checked label selector, which gives the same answer here and on the API server. */
export interface Selector {
  /** True for the selector that matches everything. */
  readonly isEmpty: boolean;
  matches(labels: Labels | undefined): boolean;
  /** The form for `labelSelector=` and for a scale subresource. */
  readonly text: string;
}

interface Requirement {
  text: string;
  test: (labels: Labels) => boolean;
}

/** Throws a `SelectorError` on anything the API server would refuse, so no text can change its meaning. */
export function compileSelector({ matchLabels = {}, matchExpressions = [] }: LabelSelector = {}): Selector {
  const requirements = [
    ...Object.entries(matchLabels).map(([key, value]) => ({
      ...requirement(key, 'In', [value]),
      text: `${key}=${value}`,
    })),
    ...matchExpressions.map(({ key, operator, values }) => requirement(key, operator, values ?? [])),
  ];
  return {
    isEmpty: requirements.length === 0,
    matches: (labels = {}) => requirements.every(({ test }) => test(labels)),
    text: requirements
      .map(({ text }) => text)
      .sort()
      .join(','),
  };
}

function requirement(key: string, operator: string, values: string[]): Requirement {
  if (!isLabelKey(key)) throw new SelectorError(`${JSON.stringify(key)} is not a valid label key`);
  const invalid = values.find((value) => !isLabelValue(value));
  if (invalid !== undefined) throw new SelectorError(`${JSON.stringify(invalid)} is not a valid label value`);

  const exists = (labels: Labels): boolean => Object.hasOwn(labels, key);
  const isIn = (labels: Labels): boolean => exists(labels) && values.includes(labels[key] ?? '');
  switch (operator) {
    case 'In':
    case 'NotIn':
      if (values.length === 0) throw new SelectorError(`operator ${operator} on ${key} needs a value`);
      return {
        text: `${key} ${operator.toLowerCase()} (${[...new Set(values)].sort().join(',')})`,
        test: (labels) => isIn(labels) === (operator === 'In'),
      };
    case 'Exists':
    case 'DoesNotExist':
      if (values.length > 0) throw new SelectorError(`operator ${operator} on ${key} takes no values`);
      return {
        text: operator === 'Exists' ? key : `!${key}`,
        test: (labels) => exists(labels) === (operator === 'Exists'),
      };
    default:
      throw new SelectorError(
        `operator ${JSON.stringify(operator)} on ${key} is not In, NotIn, Exists or DoesNotExist`,
      );
  }
}
