import { type Labels, type PodSpec, tolerates, type Toleration } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { NodeInfo } from '../cluster/nodes.ts';

type Required = NonNullable<
  NonNullable<
    NonNullable<PodSpec['affinity']>['nodeAffinity']
  >['requiredDuringSchedulingIgnoredDuringExecution']
>;
export type Term = Required['nodeSelectorTerms'][number];
type Requirement = NonNullable<Term['matchExpressions']>[number];

export interface Constraints {
  nodeSelector?: Labels;
  terms?: Term[];
  tolerations?: Toleration[];
}

export function constraintsOf({ nodeSelector, affinity, tolerations }: PodSpec): Constraints {
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  return { nodeSelector, terms, tolerations };
}

export function allows(info: NodeInfo, constraints: Constraints): boolean {
  return isSelected(info, constraints) && isTolerated(info, constraints);
}

/** By the node selector and required node affinity. */
export function isSelected(info: NodeInfo, { nodeSelector = {}, terms }: Constraints): boolean {
  for (const key in nodeSelector) if (labelOf(info, key) !== nodeSelector[key]) return false;
  return terms?.some((term) => meets(info, term)) ?? true;
}

export function isTolerated({ taints }: NodeInfo, { tolerations = [] }: Constraints): boolean {
  return taints.every((taint) => tolerations.some((toleration) => tolerates(toleration, taint)));
}

/** An empty term selects no node. */
export function meets(info: NodeInfo, { matchExpressions = [], matchFields = [] }: Term): boolean {
  return (
    matchExpressions.length + matchFields.length > 0 &&
    matchExpressions.every((each) => holds(each, labelOf(info, each.key))) &&
    matchFields.every((each) => holds(each, each.key === 'metadata.name' ? info.name : undefined))
  );
}

function holds({ operator, values = [] }: Requirement, value: string | undefined): boolean {
  const integer = (text = ''): number => (/^[-+]?\d+$/.test(text) ? Number(text) : NaN);
  switch (operator) {
    case 'In':
    case 'NotIn':
      return (value !== undefined && values.includes(value)) === (operator === 'In');
    case 'Exists':
    case 'DoesNotExist':
      return (value !== undefined) === (operator === 'Exists');
    case 'Gt':
      return integer(value) > integer(values[0]);
    case 'Lt':
      return integer(value) < integer(values[0]);
    default:
      return false;
  }
}
