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
  StatefulSets,
} from '@tutti/kube';
import type { ControllerDescriptor } from '../controller/descriptor.ts';
import { controllerOf, refersTo } from '../objects/owners.ts';
import type { ClusterReader } from './cluster-reader.ts';
import type { CrdPlan, HelmRelease, OldOperator, OldWorkload, ReleasePart } from './report.ts';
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
  statefulSets: KubeObject[];
}

export async function listWorkloads(reader: ClusterReader): Promise<Workloads> {
  const slim = <T extends KubeObject>(object: T): T => ({
    ...object,
    metadata: { ...object.metadata, managedFields: undefined },
  });
  const [deployments, daemonSets, statefulSets] = await Promise.all([
    reader.list(Deployments, {}, slim),
    reader.list(DaemonSets, {}, slim),
    reader.list(StatefulSets, {}, slim),
  ]);
  return { deployments, daemonSets, statefulSets };
}

/** One entry for each operator that some controller declares, whether or not the cluster has it. */
export function findOperators(
  known: readonly ControllerDescriptor[],
  parts: readonly ReleasePart[],
  { deployments, daemonSets, statefulSets }: Workloads,
  crds: readonly CrdPlan[],
  objects: readonly KubeObject[],
): FoundOperator[] {
  return known.flatMap(({ name: controller, takeover }) =>
    (takeover?.predecessors ?? []).map((predecessor) => {
      const { name, feature, staysBecause, advice = [] } = predecessor;
      const { planned = false, installed = false } =
        parts.find((part) => part.controller === controller && part.feature === feature) ?? {};
      const foreign = deployments.filter((each) => !isOwnedBy(predecessor, each));
      const own = foreign.filter((each) => runsImageOf(predecessor, each));
      const isMigrating = hasOldCrds(predecessor, crds) || (!installed && hasCrds(predecessor, crds, 'keep'));
      // A name proves little, and the plan prints commands that stop and delete its workloads.
      const unconfirmed = foreign
        .filter(
          (each) => isMigrating && !own.includes(each) && predecessor.deployment.test(each.metadata.name),
        )
        .map(deploymentOf);
      const agents = daemonSets.filter((set) => isOwnedBy(predecessor, set));
      const others = [
        ...deployments.filter((each) => !own.includes(each)),
        ...daemonSets,
        ...statefulSets,
        ...objects,
      ];
      const workloads: OldWorkload[] = [
        ...own.map((deployment) => ({
          ...deploymentOf(deployment),
          helmRelease: releaseOf(deployment, others),
        })),
        ...agents.map((set) => workloadOf('DaemonSet', set)),
      ];
      return {
        predecessor,
        deployments: own,
        report: { name, controller, feature, planned, workloads, unconfirmed, staysBecause, advice },
      };
    }),
  );
}

/** Whether the cluster has CRDs of this operator's kinds that are not Tutti's. */
export function hasOldCrds(predecessor: Predecessor, crds: readonly CrdPlan[]): boolean {
  return hasCrds(predecessor, crds, 'replace');
}

function hasCrds({ kinds }: Predecessor, crds: readonly CrdPlan[], wanted: CrdPlan['action']): boolean {
  return crds.some(
    ({ name, action }) => action === wanted && kinds.some((kind) => resourceName(kind) === name),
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

function deploymentOf(deployment: Deployment): OldWorkload {
  const live = deployment.spec?.replicas !== 0 || Boolean(deployment.status?.replicas);
  return { ...workloadOf('Deployment', deployment), live };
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
