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
  objects: readonly KubeObject[],
): FoundOperator[] {
  return known.flatMap(({ name: controller, takeover }) =>
    (takeover?.predecessors ?? []).map((predecessor) => {
      const { name, feature, kinds, advice = [] } = predecessor;
      const features = enabled.find((each) => each.name === controller)?.enabledFeatures;
      const planned = features !== undefined && (feature === undefined || features.has(feature));
      const own = deployments.filter((deployment) => isDeploymentOf(predecessor, deployment));
      const agents = daemonSets.filter((set) => {
        const owner = controllerOf(set);
        return owner !== undefined && kinds.some((kind) => refersTo(owner, kind));
      });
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

function isDeploymentOf({ image, deployment: name }: Predecessor, deployment: Deployment): boolean {
  // A workload that an operator made may have any name and image.
  if (controllerOf(deployment)?.apiVersion.startsWith('operators.coreos.com/') === false) return false;
  const images = deployment.spec?.template.spec?.containers.map((container) => container.image ?? '') ?? [];
  return (
    name.test(deployment.metadata.name) ||
    images.some((each) => image.test(each.replace(/(:[\w.-]+)?(@.*)?$/, '')))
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
