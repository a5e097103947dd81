// A catalogue holds only literals, and only the generator imports it, so the bundler leaves its text out of the manager.

/** What a reason of the `Ready` condition says about the object. Health checks and alerts are generated from it. */
export type ReadyClass =
  /** The object works, or has finished well. `Ready` may be false. */
  | 'healthy'
  /** Time will mend it. */
  | 'progressing'
  /** A gang waits for its turn, or for capacity. */
  | 'queued'
  /** The object is paused, or waits for a person's approval or for a time that the spec sets. */
  | 'suspended'
  /** Somebody must remove a cause. */
  | 'blocked'
  /** The object has failed for good. */
  | 'failed';

export interface ReasonEntry {
  reasons: readonly string[];
  /** The types of the conditions that show them, and `Event` if an Event does. */
  on: readonly string[];
  /** The kinds that show them, where those are fewer than the group's. */
  kinds?: readonly string[];
  /** Only for an entry that is not on `Ready`. The descriptor's `readyClasses` class the others. */
  class?: 'info' | 'warning';
  /** Markdown. Links are relative to docs/reference/. */
  meaning: string;
  action: string;
  /** The type in Kubernetes' API, such as `V1ContainerStateWaiting`, from which Tutti copies these reasons. */
  passedOnFrom?: string;
}

/** One table of the reference page. */
export interface ReasonGroup {
  title: string;
  /** Markdown that stands above the table. */
  intro?: string;
  /** By default, all of the controller's kinds. */
  kinds?: readonly string[];
  entries: readonly ReasonEntry[];
}

/**
 * Every reason that a controller puts in a condition or an Event. A reason has several entries where its meaning
 * depends on the kind or the condition.
 */
export interface ReasonCatalogue {
  /** Markdown for the top of the page. */
  intro: string;
  groups: readonly ReasonGroup[];
  /** Reasons in the controller's code or the runtime's that this controller never shows. */
  neverShown?: readonly string[];
}
