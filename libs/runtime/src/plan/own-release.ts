import type { Deployment, Resource } from '@tutti/kube';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import type { CheckedOptions } from '../manager/manager-options.ts';
import { releaseOf } from './old-operators.ts';
import type { ReleasePart, TakeoverPlan } from './report.ts';

const DEFAULT_RELEASE = { name: 'tutti', namespace: 'tutti-system' };

export interface OwnRelease {
  release: TakeoverPlan['release'];
  /** Of its manager. Empty if the release is not installed. */
  args: string[];
}

/** Generated network policies admit the manager's namespace, so the plan must know it. */
export function findOwnRelease(
  deployments: readonly Deployment[],
  { managerLabels, managerNamespace }: CheckedOptions,
  releaseName: string | undefined,
): OwnRelease {
  const installed = deployments
    .filter(({ metadata }) =>
      Object.entries(managerLabels).every(([key, value]) => metadata.labels?.[key] === value),
    )
    .map((deployment) => ({
      // Argo CD leaves no mark of Helm's, and the chart names the Deployment after the release.
      ...(releaseOf(deployment) ?? {
        name: deployment.metadata.name,
        namespace: deployment.metadata.namespace,
      }),
      args: deployment.spec?.template.spec?.containers.flatMap(({ args = [] }) => args) ?? [],
    }))
    .filter(
      ({ name, namespace }) =>
        name === (releaseName ?? name) && namespace === (managerNamespace ?? namespace),
    );
  const only = installed.length === 1 ? installed[0] : undefined;
  const release = {
    name: releaseName ?? only?.name ?? DEFAULT_RELEASE.name,
    namespace: managerNamespace ?? only?.namespace ?? DEFAULT_RELEASE.namespace,
  };
  const own = installed.find(
    ({ name, namespace }) => name === release.name && namespace === release.namespace,
  );
  return { release, args: own?.args ?? [] };
}

/** `stored` has the kinds of which the cluster has objects. The chart writes each flag as `--name=value`. */
export function partsOf(
  known: readonly ControllerDescriptor[],
  { enabled, hints }: CheckedOptions,
  args: readonly string[],
  stored: ReadonlySet<Resource>,
): ReleasePart[] {
  const valueOf = (flag: string): string | undefined =>
    args.findLast((arg) => arg.startsWith(`${flag}=`))?.slice(flag.length + 1);
  const running = valueOf(hints.option('controllers'))?.split(',') ?? [];
  const hasObjects = (kinds: readonly Resource[] = []): boolean => kinds.some((kind) => stored.has(kind));
  return known.flatMap(({ name: controller, features = [] }) => {
    const planned = enabled.find(({ name }) => name === controller);
    const installed = running.includes(controller);
    return [
      { controller, planned: planned !== undefined, installed, hasObjects: hasObjects(planned?.kinds) },
      ...features
        .filter(({ kinds }) => kinds?.length)
        .map(({ name, kinds, enabledByDefault }) => ({
          controller,
          feature: name,
          planned: planned?.enabledFeatures.has(name) ?? false,
          installed:
            installed && (valueOf(hints.feature(controller, name)) ?? String(enabledByDefault)) === 'true',
          hasObjects: hasObjects(kinds),
        })),
    ];
  });
}
