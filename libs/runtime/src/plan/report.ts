// `tutti plan -o json` prints these, so fields may be added but not renamed. None holds a value from an object's spec.

export interface TakeoverPlan {
  server: string;
  /** The Helm release that Tutti is, or would be. */
  release: { name: string; namespace: string };
  parts: ReleasePart[];
  crds: CrdPlan[];
  objects: ObjectPlan[];
  oldOperators: OldOperator[];
  webhooks: OldWebhook[];
}

/** A controller, or a feature that brings CRDs of its own. */
export interface ReleasePart {
  controller: string;
  feature?: string;
  planned: boolean;
  /** The installed release has it switched on. */
  installed: boolean;
  /** It is planned, and the cluster has objects of its kinds. */
  hasObjects: boolean;
}

export interface CrdPlan {
  name: string;
  /** `keep` is for a CRD that is already Tutti's. */
  action: 'create' | 'replace' | 'keep';
  /** Why Tutti's CRD cannot take its place. */
  problem?: string;
}

/** From the gravest down. An object gets the first that applies. */
export const VERDICTS = ['restart', 'invalid', 'unknown', 'blocked', 'change', 'unchanged'] as const;
export type Verdict = (typeof VERDICTS)[number];

export interface ObjectName {
  apiVersion: string;
  kind: string;
  namespace?: string;
  name: string;
}

export interface ObjectPlan extends ObjectName {
  verdict: Verdict;
  /** Why it is invalid or blocked, or else why it would not be Ready. */
  cause?: { reason: string; message: string };
  /** Set if its phase would change. */
  phase?: { from: string; to: string };
  changes: Change[];
  restarts: Restart[];
  /** The Warning Events that it would get. */
  warnings: string[];
  /** What the plan cannot predict. */
  uncertainties: string[];
}

/** To the object itself, or to a child. */
export interface Change {
  action: 'create' | 'update' | 'delete';
  kind: string;
  /** Absent for new pods, whose names are random. */
  name?: string;
  /** Of new pods. */
  count?: number;
  /** Of an update. */
  fields?: string[];
}

export interface Restart {
  /** Whether other pods take their place. */
  action: 'replace' | 'remove';
  pods: string[];
  /** Set if only this many of `pods` go, and Kubernetes chooses which. */
  count?: number;
  reason: string;
  /** Where the new pods differ from the old. */
  fields?: string[];
}

export interface OldOperator {
  name: string;
  controller: string;
  feature?: string;
  /** False if its controller or feature is not part of the plan. Such an operator goes on running. */
  planned: boolean;
  /** Empty if its CRDs are installed and no Deployment was recognised. */
  workloads: OldWorkload[];
  /** Deployments that have its usual name and another image. They may be anybody's, so no command touches them. */
  unconfirmed: OldWorkload[];
  /** Why it is only stopped, and not removed. */
  staysBecause?: string;
  advice: readonly string[];
}

export interface OldWorkload {
  kind: 'Deployment' | 'DaemonSet';
  namespace: string;
  name: string;
  /** It has pods, or asks for some. */
  live: boolean;
  /** Of its pods. */
  selector: string;
  helmRelease?: HelmRelease;
}

export interface HelmRelease {
  name: string;
  namespace: string;
  /** It also holds other workloads, or objects of the plan. */
  shared: boolean;
}

export interface OldWebhook {
  kind: string;
  name: string;
  operator: string;
  /** `other` intercepts only that operator's kinds, but calls something that was not recognised. */
  calls: 'operator' | 'missingService' | 'other';
}
