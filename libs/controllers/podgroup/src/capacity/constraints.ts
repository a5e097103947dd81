import {
  CORDON,
  type Labels,
  type Node,
  type PodSpec,
  type Taint,
  tolerates,
  type Toleration,
} from '@tutti/kube';

type Required = NonNullable<
  NonNullable<
    NonNullable<PodSpec['affinity']>['nodeAffinity']
  >['requiredDuringSchedulingIgnoredDuringExecution']
>;
type Term = Required['nodeSelectorTerms'][number];
type Requirement = NonNullable<Term['matchExpressions']>[number];

/** What decides whether a pod may go to a node at all. */
export interface NodeInfo {
  name: string;
  labels: Labels;
  /** Those that keep pods away, a cordon among them. */
  taints: Taint[];
}

export interface Constraints {
  nodeSelector?: Labels;
  terms?: Term[];
  tolerations?: Toleration[];
}

export function nodeInfoOf({ metadata: { name, labels = {} }, spec }: Node): NodeInfo {
  const taints = (spec?.taints ?? [])
    .filter(({ effect }) => effect !== 'PreferNoSchedule')
    .map(({ key, value, effect }) => ({ key, value, effect }));
  return { name, labels, taints: spec?.unschedulable ? [...taints, CORDON] : taints };
}

export function constraintsOf({ nodeSelector, affinity, tolerations }: PodSpec): Constraints {
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  return { nodeSelector, terms, tolerations };
}

export function allows(info: NodeInfo, { nodeSelector = {}, terms, tolerations = [] }: Constraints): boolean {
  return (
    Object.entries(nodeSelector).every(([key, value]) => labelOf(info, key) === value) &&
    (terms?.some((term) => meets(info, term)) ?? true) &&
    info.taints.every((taint) => tolerations.some((toleration) => tolerates(toleration, taint)))
  );
}

function labelOf({ labels }: NodeInfo, key: string): string | undefined {
  return Object.hasOwn(labels, key) ? labels[key] : undefined;
}

/** An empty term selects no node. */
function meets(info: NodeInfo, { matchExpressions = [], matchFields = [] }: Term): boolean {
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
