import {
  compileSelector,
  parseKey,
  type PodDisruptionBudget,
  PodDisruptionBudgets,
  type Selector,
  SelectorError,
} from '@tutti/kube';
import type { Tally, TallyOf } from '@tutti/runtime';
import type { Occupant } from '../cluster/view.ts';

/** Stands for one PodDisruptionBudget. */
export interface Budget {
  disruptionsAllowed: number;
}

interface Entry extends Budget {
  selector: Selector;
  /** The names of pods whose eviction it has already counted. */
  disrupted: ReadonlySet<string>;
}

export class BudgetTally implements Tally<PodDisruptionBudget> {
  private readonly byNamespace = new Map<string, Map<string, Entry>>();

  *keys(): Iterable<string> {
    for (const entries of this.byNamespace.values()) yield* entries.keys();
  }

  put(key: string, budget: PodDisruptionBudget | undefined): void {
    const { namespace = '' } = parseKey(key);
    const entries = this.byNamespace.get(namespace) ?? new Map<string, Entry>();
    const entry = budget && entryOf(budget);
    if (entry) entries.set(key, entry);
    else entries.delete(key);
    if (entries.size > 0) this.byNamespace.set(namespace, entries);
    else this.byNamespace.delete(namespace);
  }

  /** The budgets that the scheduler would charge for preempting the pod. */
  of({ key, namespace, labels }: Occupant): Budget[] {
    const entries = this.byNamespace.get(namespace);
    if (!entries || Object.keys(labels).length === 0) return [];
    const { name } = parseKey(key);
    return [...entries.values()].filter((each) => each.selector.matches(labels) && !each.disrupted.has(name));
  }
}

/** To the scheduler, unlike the Eviction API, an empty selector matches no pod. Nor does an invalid one. */
function entryOf({ spec, status }: PodDisruptionBudget): Entry | undefined {
  try {
    const selector = compileSelector(spec?.selector);
    if (selector.isEmpty) return undefined;
    const disrupted = new Set(Object.keys(status?.disruptedPods ?? {}));
    return { selector, disrupted, disruptionsAllowed: status?.disruptionsAllowed ?? 0 };
  } catch (error) {
    if (error instanceof SelectorError) return undefined;
    throw error;
  }
}

export const BUDGETS: TallyOf<PodDisruptionBudget, BudgetTally> = {
  name: 'disruption budgets',
  resource: PodDisruptionBudgets,
  allNamespaces: true,
  create: () => new BudgetTally(),
};
