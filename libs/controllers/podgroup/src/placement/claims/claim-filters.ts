import type { Watch } from '@tutti/runtime';
import { injectable } from 'tsyringe';
import type { ClusterChange } from '../../cluster/view.ts';
import type { ClaimFilter } from '../claim-filter.ts';

/** What a reconciler must watch for `ClaimFilters` to be injected. */
export const CLAIM_WATCHES: readonly Watch[] = [];

/** Gives the planner its filters for volumes and devices. */
@injectable()
export class ClaimFilters {
  /** As the scheduler judges now. It preempts for no device, so a pod that the view leaves out keeps its devices. */
  readonly all: readonly ClaimFilter[] = [];
  /** For "would it fit once those pods have ended": the devices of pods that the view leaves out are free. */
  readonly onceEnded: readonly ClaimFilter[] = [];
  private readonly listeners: ((change: ClusterChange) => void)[] = [];

  subscribe(listener: (change: ClusterChange) => void): void {
    this.listeners.push(listener);
  }
}
