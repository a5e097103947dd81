// What a group's reconcile asks of the parts around admission.
import type { ReconcileContext } from '@tutti/runtime';
import type { PodGroupApi } from '../apis.ts';
import type { Candidate } from '../queue/verdict.ts';

/** What a part has to say in the `Admitted` condition, and when it wants to be asked again. */
export interface Finding<T> {
  says?: T;
  requeueAfterMs?: number;
}

/** Asks a node autoscaler for nodes. */
export interface NodeRequests {
  /**
   * Called in every reconcile, with the gang while it is held for lack of nodes and without it otherwise. What it
   * says is added to the gang's message. A refusal is said, and not thrown.
   */
  sync(context: ReconcileContext, api: PodGroupApi, lacking?: Candidate): Promise<Finding<string>>;
  /** Clears placeholders off these nodes, before a gang is released to them. */
  vacate(context: ReconcileContext, nodes: ReadonlySet<string>): Promise<void>;
}
