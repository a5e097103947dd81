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

/** `info` and `warning` are for Events and other conditions, and never for `Ready`. */
export type ReasonClass = ReadyClass | 'info' | 'warning';

export interface ReasonEntry {
  reason: string;
  /** The types of the conditions that show it, and `Event` if an Event does. */
  on: readonly string[];
  /** The kinds that show it. By default, those of its group. */
  kinds?: readonly string[];
  class: ReasonClass;
  /** Markdown. Links are relative to docs/reference/. */
  meaning: string;
  action: string;
  /** Kubernetes chooses this reason and Tutti passes it on, so no literal in the source names it. */
  fromKubernetes?: true;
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
  groups: readonly ReasonGroup[];
  /** The runtime's reasons that the controller can show too. An entry of its own for the same place wins. */
  shared: readonly string[];
}
