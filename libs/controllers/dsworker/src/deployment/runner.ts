import {
  type Deployment,
  Deployments,
  type KubeObject,
  type Pod,
  Pods,
  type Service,
  Services,
} from '@tutti/kube';
import {
  allow,
  attempt,
  type Cache,
  cacheOf,
  Children,
  controllerOf,
  type Index,
  isControlledBy,
  owns,
  type Permission,
  Problem,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Owner } from '../common/api.ts';
import type { Pass, Progress, Role, Runner } from '../common/life-cycle.ts';
import type { Template } from '../common/revision.ts';
import type { Server } from '../common/servers.ts';
import { allInNamespace, sharedWatches } from '../common/shared-objects.ts';
import { censusOf, troubleOf } from './census.ts';
import { deployedTemplate, deploymentName, deploymentOf, serviceName, serviceOf } from './children.ts';
import type { DeployedSpec } from './kinds.ts';

/** The Deployment of a pod, going by the name of its ReplicaSet. Such pods are only ever read. */
function deploymentNameOf(pod: Pod): string | undefined {
  const controller = controllerOf(pod);
  return controller?.kind === 'ReplicaSet' ? controller.name.replace(/-[^-]*$/, '') : undefined;
}

const byDeployment: Index<Pod> = (pod) => {
  const name = deploymentNameOf(pod);
  return name === undefined ? [] : [`${pod.metadata.namespace ?? ''}/${name}`];
};

/** The names are fixed, so each child also wakes the objects that wait for its name. */
export function deploymentWatches({ server, needs }: Role): Watch[] {
  const named =
    (name: string) =>
    (child: KubeObject): boolean =>
      child.metadata.name === name;
  const [deployment, service] = [deploymentName(server), serviceName(server)];
  return [
    owns(Deployments, { keep: named(deployment), wakes: allInNamespace }),
    owns(Services, { keep: named(service), wakes: allInNamespace }),
    watches<Pod>(Pods, {
      keep: (pod) => pod.metadata.labels?.app === server.app && deploymentNameOf(pod) === deployment,
      wakes: allInNamespace,
    }),
    ...sharedWatches(needs),
  ];
}

export function deploymentPermissions(server: Server): Permission[] {
  // Clusters that enforce owner permissions ask for `delete` to adopt an orphan.
  return [
    allow(Deployments, ['create']),
    allow(Deployments, ['update', 'delete'], { names: [deploymentName(server)] }),
    allow(Services, ['update', 'delete'], { names: [serviceName(server)] }),
  ];
}

/** Runs API or alert servers in a Deployment behind a Service, both with the upstream operator's fixed names. */
@injectable()
export class DeploymentRunners {
  constructor(
    @inject(cacheOf(Deployments)) private readonly deployments: Cache<Deployment>,
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Children) private readonly children: Children,
  ) {}

  of(role: Role, owner: Owner, spec: DeployedSpec | Problem): Runner {
    const { server } = role;
    const stored = this.deployments.get({
      namespace: owner.metadata.namespace,
      name: deploymentName(server),
    });
    const owned = stored && isControlledBy(stored, owner) ? stored : undefined;
    const running = [
      stored?.spec?.template.spec ?? [],
      this.podsOf(owner, server).map((pod) => pod.spec),
    ].flat();
    if (spec instanceof Problem)
      return {
        template: spec,
        running,
        count: () => censusOf(undefined, owned),
        advance: () => Promise.reject(spec),
      };
    const template = deployedTemplate(server, spec);
    return {
      template,
      running,
      count: () => censusOf(template, owned),
      advance: (pass) => this.advance(pass, role, template, spec, owned),
    };
  }

  private async advance(
    pass: Pass,
    { kind: ownerKind, server }: Role,
    template: Template,
    spec: DeployedSpec,
    owned: Deployment | undefined,
  ): Promise<Progress> {
    const { owner } = pass;
    let deployment = owned;
    const undeployed = await attempt(`write Deployment ${deploymentName(server)}`, async () => {
      deployment = await this.children.replace(pass, {
        owner,
        ownerKind,
        kind: Deployments,
        cache: this.deployments,
        name: deploymentName(server),
        adoptable: (orphan) => orphan.spec?.selector.matchLabels?.app === server.app,
        wanted: (stored) => deploymentOf(template, spec, stored),
      });
    });
    // Of two objects that start together, the one that gets the Deployment must get the Service too.
    if (undeployed?.reason === 'NameConflict')
      return { census: censusOf(template, undefined), refusal: undeployed };
    const unserved = await attempt(`write Service ${serviceName(server)}`, () =>
      this.children.replace(pass, {
        owner,
        ownerKind,
        kind: Services,
        cache: this.services,
        name: serviceName(server),
        adoptable: (orphan) => orphan.metadata.labels?.app === serviceName(server),
        wanted: (stored) => serviceOf(template, spec, stored),
      }),
    );
    return {
      census: censusOf(template, deployment),
      refusal: undeployed ?? unserved,
      stall: deployment && troubleOf(deployment, this.podsOf(owner, server)),
    };
  }

  private podsOf({ metadata }: Owner, server: Server): Pod[] {
    return this.pods.lookup(byDeployment, `${metadata.namespace ?? ''}/${deploymentName(server)}`);
  }
}
