import { compileSelector, type KubeObject, type ListOptions } from '@tutti/kube';

const REQUIREMENT = /^(!?)([^\s=!]+)(?:=(.*)| (in|notin) \((.*)\))?$/;

/** Whether the API server would put an object in this list. It reads selectors as `compileSelector` writes them. */
export function listFilter({
  namespace,
  labelSelector,
  fieldSelector,
}: ListOptions): (object: KubeObject) => boolean {
  const matchExpressions = termsOf(labelSelector).map((term) => {
    const [, not, key, value, set, values] = REQUIREMENT.exec(term) ?? [];
    if (!key) throw new Error(`a plan cannot evaluate the label selector ${term}`);
    if (value !== undefined) return { key, operator: 'In', values: [value] };
    if (set) return { key, operator: set === 'in' ? 'In' : 'NotIn', values: values?.split(',') };
    return { key, operator: not ? 'DoesNotExist' : 'Exists' };
  });
  const labels = compileSelector({ matchExpressions });
  const fields = termsOf(fieldSelector).map((term) => {
    const [, path = '', not, value] = /^([\w.]+)(!?)==?(.*)$/.exec(term) ?? [];
    if (!path) throw new Error(`a plan cannot evaluate the field selector ${term}`);
    return (object: KubeObject): boolean => ((valueAt(object, path) ?? '') === value) === !not;
  });
  return (object) =>
    (!namespace || object.metadata.namespace === namespace) &&
    labels.matches(object.metadata.labels) &&
    fields.every((matches) => matches(object));
}

/** The commas inside `in (a,b)` separate no terms. */
function termsOf(selector = ''): string[] {
  return selector.split(/,(?![^(]*\))/).filter(Boolean);
}

function valueAt(object: unknown, path: string): unknown {
  return path
    .split('.')
    .reduce((value, name) => (value as Record<string, unknown> | undefined)?.[name], object);
}
