import type { KubeObject } from '@tutti/kube';
import type { ClassProvider, InjectionToken } from 'tsyringe';
import type { CustomKind } from '../kinds/custom-kind.ts';

type Class<T> = ClassProvider<T>['useClass'];

/** What a controller tells `tutti plan`. */
export interface Takeover {
  /** The operators that it replaces. */
  predecessors?: readonly Predecessor[];
  /**
   * A plan calls no pod and waits for nothing. A service that asks a workload before a pod goes needs a stand-in that
   * answers "idle", or the plan would stop at the first drain and miss the pods that go after it.
   */
  standIns?: readonly StandIn[];
  /** For an object of its kinds whose future depends on more than the API server shows: a sentence that says so. */
  uncertaintyOf?(this: void, object: KubeObject): string | undefined;
}

export interface Predecessor {
  /** As a sentence would name it: `the official Dask operator`. */
  name: string;
  /** The feature that serves its kinds, if the controller itself does not. */
  feature?: string;
  kinds: readonly CustomKind[];
  /** Matches the image of one of its containers, without the tag and the digest. */
  image: RegExp;
  /** Matches the name of its Deployment, for an image that was built or mirrored under another name. The user must confirm such a match. */
  deployment: RegExp;
  /** Why what was installed with it must stay, as a sentence. The plan then stops it, and removes nothing. */
  staysBecause?: string;
  /** What the user must know before stopping it, as whole sentences. */
  advice?: readonly string[];
}

export interface StandIn {
  service: Class<object>;
  /** An `@injectable()` subclass of the service. */
  standIn: Class<object>;
}

/** Takes a sentence on what the plan cannot know of the object that is being reconciled. */
export type Uncertainties = (message: string) => void;

/** Only a plan offers it, so only a stand-in may inject it. */
export const UNCERTAINTIES: InjectionToken<Uncertainties> = Symbol('Uncertainties');
