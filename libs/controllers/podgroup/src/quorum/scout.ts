import { backoffMs, type ReconcileContext } from '@tutti/runtime';
import { groupId, type PodGroupApi } from '../apis.ts';
import { FIRST_RECHECK_MS, MAX_RECHECK_MS, type WorkloadReader } from './workload-reader.ts';

interface Search {
  timer?: NodeJS.Timeout;
  hasFound: boolean;
}

/**
 * No event tells a group without pods of a Deployment or StatefulSet whose pods are all refused. This looks for one,
 * ever more rarely, so that an empty group need not be reconciled again and again.
 */
export class Scout {
  private readonly searches = new Map<string, Search>();

  constructor(private readonly reader: WorkloadReader) {}

  /** Whether a workload wants to make the group's pods. If none is known yet, the group is woken once one is. */
  hasFound({ client, key, wake }: ReconcileContext, api: PodGroupApi): boolean {
    const id = groupId(api, key);
    const known = this.searches.get(id);
    if (known) return known.hasFound;
    const search: Search = { hasFound: false };
    this.searches.set(id, search);

    const look = async (count: number, waitedMs: number): Promise<void> => {
      try {
        // The reconcile is over, and its signal with it.
        const later = client.scoped({ signal: AbortSignal.timeout(MAX_RECHECK_MS) });
        const workloads = await this.reader.workloadsIn(
          later,
          key.namespace ?? '',
          Date.now() - waitedMs / 4,
        );
        search.hasFound = workloads.some(({ labels, wants }) => wants > 0 && labels[api.label] === key.name);
      } catch {
        // A reconcile then reads for itself and reports the failure. Once the manager has stopped, none follows.
        search.hasFound = true;
      }
      if (this.searches.get(id) !== search) return;
      if (search.hasFound) wake();
      else schedule(count + 1);
    };
    const schedule = (count: number): void => {
      const waitMs = backoffMs(count, FIRST_RECHECK_MS, MAX_RECHECK_MS);
      search.timer = setTimeout(() => void look(count, waitMs), waitMs).unref();
    };
    schedule(1);
    return false;
  }

  stop(id: string): void {
    clearTimeout(this.searches.get(id)?.timer);
    this.searches.delete(id);
  }
}
