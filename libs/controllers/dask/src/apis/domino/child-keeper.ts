import { type Draft, isDeleting, type KubeObject, type Resource } from '@tutti/kube';
import {
  attempt,
  type Cache,
  Children,
  contains,
  hashOf,
  type Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { metadataOf } from '../../engine/child-metadata.ts';
import { hasLabels } from '../../engine/pods.ts';
import { type DominoCluster, DominoClusters, type DominoSpec } from './kind.ts';
import { childName, commonLabels, type Component, selectorOf } from './naming.ts';

export interface Child<T extends KubeObject> {
  kind: Resource<T>;
  cache: Pick<Cache<T>, 'get'>;
  component?: Component;
  /** Without it the child is deleted, if it is the cluster's. */
  body?: Omit<Draft<T>, 'metadata'>;
  /** No digest is made of its body. */
  confidential?: boolean;
}

/** Keeps a child by replacing it whole: an apply cannot remove a field that the upstream operator wrote. */
@injectable()
export class ChildKeeper {
  constructor(@inject(Children) private readonly children: Children) {}

  keep<T extends KubeObject>(
    context: ReconcileContext,
    owner: DominoCluster,
    spec: DominoSpec,
    { kind, cache, component, body, confidential }: Child<T>,
  ): Promise<Problem | undefined> {
    const { client } = context;
    const name = childName(owner.metadata.name, component);
    if (!body)
      return attempt(`delete ${kind.kind} ${name}`, () =>
        this.children.remove(context, { owner, kind, cache, name }),
      );
    return attempt(`write ${kind.kind} ${name}`, async () => {
      const labels = selectorOf(owner.metadata.name, component);
      const plan = { owner, ownerKind: DominoClusters, kind, cache, name, adoptable: hasLabels(labels) };
      const stored = await this.children.find(context, plan);
      const role = { name, labels, marks: { labels: commonLabels(spec) } };
      const metadata = metadataOf(owner, role, stored, confidential ? undefined : hashOf(body));
      const wanted = { ...body, metadata } as unknown as Draft<T>;
      if (!stored) await client.create(kind, wanted);
      else if (!isDeleting(stored) && !contains(stored, wanted))
        await client.update(kind, { ...stored, ...wanted });
    });
  }
}
