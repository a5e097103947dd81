import {
  compileSelector,
  type DaemonSet,
  DaemonSets,
  type Deployment,
  Deployments,
  isDnsLabel,
  isDnsSubdomain,
  isLabelValue,
  type KubeObject,
  resourceName,
} from '@tutti/kube';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import type { EffectiveController } from '../controller/features.ts';
import { controllerOf, refersTo } from '../objects/owners.ts';
import type { ClusterReader } from './cluster-reader.ts';
import type { CrdPlan, HelmRelease, OldOperator, OldWorkload } from './report.ts';
import type { Predecessor } from './takeover.ts';

export interface FoundOperator {
  predecessor: Predecessor;
  deployments: Deployment[];
  report: OldOperator;
}

/** The workloads of the whole cluster, among which old operators are looked for. */
export interface Workloads {
  deployments: Deployment[];
  daemonSets: DaemonSet[];
}

export async function listWorkloads(reader: ClusterReader): Promise<Workloads> {
  const slim = <T extends KubeObject>(object: T): T => ({
    ...object,
    metadata: { ...object.metadata, managedFields: undefined },
  });
  const [deployments, daemonSets] = await Promise.all([
    reader.list(Deployments, {}, slim),
    reader.list(DaemonSets, {}, slim),
  ]);
  return { deployments, daemonSets };
}

/** One entry for each operator that some controller declares, whether or not the cluster has it. */
export function findOperators(
  known: readonly ControllerDescriptor[],
  enabled: readonly EffectiveController[],
  { deployments, daemonSets }: Workloads,
  crds: readonly CrdPlan[],
  objects: readonly KubeObject[],
): FoundOperator[] {
  return known.flatMap(({ name: controller, takeover }) =>
    (takeover?.predecessors ?? []).map((predecessor) => {
      const { name, feature, advice = [] } = predecessor;
      const features = enabled.find((each) => each.name === controller)?.enabledFeatures;
      const planned = features !== undefined && (feature === undefined || features.has(feature));
      // A name proves little, and the plan prints commands that stop and delete what it finds.
      const trustsName = !planned || hasOldCrds(predecessor, crds);
      const own = deployments.filter(
        (each) =>
          !isOwnedBy(predecessor, each) &&
          (runsImageOf(predecessor, each) || (trustsName && predecessor.deployment.test(each.metadata.name))),
      );
      const agents = daemonSets.filter((set) => isOwnedBy(predecessor, set));
      const others = [...deployments.filter((each) => !own.includes(each)), ...objects];
      const workloads: OldWorkload[] = [
        ...own.map((deployment) => ({
          ...workloadOf('Deployment', deployment),
          live: deployment.spec?.replicas !== 0 || Boolean(deployment.status?.replicas),
          helmRelease: releaseOf(deployment, others),
        })),
        ...agents.map((set) => workloadOf('DaemonSet', set)),
      ];
      return {
        predecessor,
        deployments: own,
        report: { name, controller, feature, planned, workloads, advice },
      };
    }),
  );
}

/** Whether the cluster has CRDs of this operator's kinds that are not Tutti's. */
export function hasOldCrds({ kinds }: Predecessor, crds: readonly CrdPlan[]): boolean {
  return crds.some(
    ({ name, action }) => action === 'replace' && kinds.some((kind) => resourceName(kind) === name),
  );
}

function isOwnedBy({ kinds }: Predecessor, object: KubeObject): boolean {
  const owner = controllerOf(object);
  return owner !== undefined && kinds.some((kind) => refersTo(owner, kind));
}

function runsImageOf({ image: pattern }: Predecessor, { spec }: Deployment): boolean {
  return (spec?.template.spec?.containers ?? []).some(({ image = '' }) =>
    pattern.test(image.replace(/(:[\w.-]+)?(@.*)?$/, '')),
  );
}

function workloadOf(kind: OldWorkload['kind'], { metadata, spec }: Deployment | DaemonSet): OldWorkload {
  const { namespace = '', name } = metadata;
  return { kind, namespace, name, live: true, selector: compileSelector(spec?.selector).text };
}

/** The Helm release that an object's annotations name. Anybody may write those, so a name that Helm would refuse is none. */
export function releaseOf(object: KubeObject, others: readonly KubeObject[] = []): HelmRelease | undefined {
  const marksOf = ({ metadata: { annotations } }: KubeObject): (string | undefined)[] => [
    annotations?.['meta.helm.sh/release-name'],
    annotations?.['meta.helm.sh/release-namespace'],
  ];
  const [name = '', namespace = ''] = marksOf(object);
  if (!isDnsSubdomain(name) || !isLabelValue(name) || !isDnsLabel(namespace)) return undefined;
  return {
    name,
    namespace,
    shared: others.some((other) => marksOf(other).join() === [name, namespace].join()),
  };
}
