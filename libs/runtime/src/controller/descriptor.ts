import type { KubeObject, Resource } from '@tutti/kube';
import type { ClassProvider, InjectionToken } from 'tsyringe';
import type { CustomKind } from '../kinds/custom-kind.ts';
import type { KindMetrics } from '../observability/kind-metrics.ts';
import { isMerelyReworded } from '../objects/conditions.ts';
import type { Takeover } from '../plan/takeover.ts';
import type { ReadyClasses } from '../reasons/lookup.ts';
import type { AuthorRight } from './author-rights.ts';
import type { Reconciler } from './reconciler.ts';
import type { Setting } from './settings.ts';
import { type Watch, watches } from './watches.ts';

export type Verb = 'get' | 'list' | 'watch' | 'create' | 'update' | 'patch' | 'delete';

export interface Permission {
  resource: Resource;
  subresource?: string;
  verbs: readonly Verb[];
  /** Only the objects with these names. */
  names?: readonly string[];
  /** Only in this namespace, instead of all the watched ones. */
  namespace?: string;
  /** In every namespace, even when only some are watched. */
  allNamespaces?: boolean;
  /** It is not needed while one of the controller's settings has one of these choices. */
  unless?: { setting: Setting; is: readonly string[] };
}

export function allow(
  resource: Resource,
  verbs: readonly Verb[],
  limits: Omit<Permission, 'resource' | 'verbs'> = {},
): Permission {
  return { resource, verbs, ...limits };
}

export interface ReconcilerDescriptor {
  /** The `controller` label of its metrics and logs. It starts with the controller's name. */
  name: string;
  /** The kind whose keys it gets. */
  for: CustomKind;
  watches: readonly Watch[];
  /** An `@injectable()` class with `@inject(...)` on every constructor parameter. */
  reconciler: InjectionToken<Reconciler>;
  /** In place of the controller's. */
  eventSource?: string;
}

/** All that the manager, the CRD generator and the chart know of a controller. */
export interface ControllerDescriptor {
  /** By which users select it, as in the chart's values. */
  name: string;
  description: string;
  /** The CRDs that come with it. */
  kinds: readonly CustomKind[];
  reconcilers: readonly ReconcilerDescriptor[];
  /** Reading what it watches, writing its kinds' status and recording Events need no entry. */
  permissions: readonly Permission[];
  /** What the author of an object must be allowed to do, so as to gain nothing from those permissions. */
  authorRights?: readonly AuthorRight[];
  /** `@injectable()` classes of which its reconcilers share one instance. */
  services?: readonly ClassProvider<object>['useClass'][];
  /** Made with `measures`. A kind needs no entry to be counted by phase and to have its readiness reported. */
  metrics?: readonly KindMetrics[];
  /** What the reasons of its `Ready` conditions say about an object's health. */
  readyClasses?: ReadyClasses;
  /** The `source.component` of its Events; `tutti-<name>` when absent. */
  eventSource?: string;
  /** Options of its own. */
  settings?: readonly Setting[];
  /** What `tutti plan` needs to know of it. */
  takeover?: Takeover;
  /** The fields above leave these out. `withFeatures` adds the enabled ones to them. */
  features?: readonly Feature[];
}

/** A part of a controller that can be switched off. While it is off, nothing that it lists costs anything. */
export interface Feature extends Partial<
  Pick<
    ControllerDescriptor,
    'kinds' | 'reconcilers' | 'permissions' | 'authorRights' | 'metrics' | 'services'
  >
> {
  /** In camelCase: `fooApi` gives `--<controller>-foo-api` and `controllers.<controller>.fooApi`. */
  name: string;
  description: string;
  enabledByDefault: boolean;
  /** An earlier feature without which this one is off. */
  requires?: string;
}

/** Everything that a reconciler watches, its own kind first. */
export function watchesOf(reconciler: ReconcilerDescriptor): Watch[] {
  return [
    watches<KubeObject>(reconciler.for, {
      mapToRequests: ({ metadata }) => [metadata],
      // A refusal may read differently on each try. Waking on our own report of it would defeat the backoff.
      predicate: (previous, current) => !isMerelyReworded(previous, current),
    }),
    ...reconciler.watches,
  ];
}

/** A controller with cluster-scoped kinds cannot be split by namespace. */
export function isClusterScoped(controller: ControllerDescriptor): boolean {
  return controller.kinds.some((kind) => !kind.namespaced);
}
