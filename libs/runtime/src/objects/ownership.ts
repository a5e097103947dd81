import {
  isDeleting,
  isInvalid,
  isNotFound,
  type KubeObject,
  type OwnerReference,
  type Resource,
} from '@tutti/kube';
import { injectable } from 'tsyringe';
import type { ReconcileContext } from '../controller/reconciler.ts';
import { confirmLive, controllerOf, controllerReference } from './owners.ts';
import { patchMetadata } from './metadata.ts';

export type Claim = 'keep' | 'adopt' | 'release' | 'ignore';

/** The rules by which Kubernetes' own controllers claim their children. */
export function claimOf(parent: KubeObject, child: KubeObject, matches: boolean): Claim {
  const controller = controllerOf(child);
  const { uid, namespace } = parent.metadata;
  if (namespace && child.metadata.namespace !== namespace) return 'ignore';
  if (!controller) return matches && !isDeleting(parent) && !isDeleting(child) ? 'adopt' : 'ignore';
  if (controller.uid !== uid) return 'ignore';
  if (matches) return 'keep';
  return isDeleting(parent) ? 'ignore' : 'release';
}

export interface ClaimRequest<P extends KubeObject, C extends KubeObject> {
  parentKind: Resource<P>;
  parent: P;
  childKind: Resource<C>;
  /** Every child that the parent controls, matching or not, and every orphan that might match. */
  candidates: Iterable<C>;
  matches(child: C): boolean;
  /** A further test that an orphan must pass. */
  adoptable?(orphan: C): boolean;
  /** Added on adoption, and removed on release. */
  finalizers?: readonly string[];
}

export interface Claimed<C> {
  /** What the parent controls now, as stored. */
  children: C[];
  adopted: C[];
  released: C[];
}

/** Adopts and releases children. Needs `patch` on the children's kind. */
@injectable()
export class Ownership {
  /** One failed claim does not stop the others; its error is thrown at the end, so the pass is retried. */
  async claim<P extends KubeObject, C extends KubeObject>(
    context: Pick<ReconcileContext, 'client'>,
    request: ClaimRequest<P, C>,
  ): Promise<Claimed<C>> {
    const claimed: Claimed<C> = { children: [], adopted: [], released: [] };
    const errors: unknown[] = [];
    let parentConfirmed: Promise<void> | undefined;
    for (const child of new Set(request.candidates)) {
      const claim = claimOf(request.parent, child, request.matches(child));
      try {
        if (claim === 'keep') claimed.children.push(child);
        if (claim === 'release') claimed.released.push(await release(context, request, child));
        if (claim === 'adopt' && (request.adoptable?.(child) ?? true)) {
          await (parentConfirmed ??= confirmLive(
            context.client,
            request.parentKind,
            request.parent.metadata,
          ));
          claimed.adopted.push(await adopt(context, request, child));
        }
      } catch (error) {
        if (!isNotFound(error) && !(claim === 'release' && isInvalid(error))) errors.push(error);
      }
    }
    if (errors.length > 0) throw errors[0];
    return { ...claimed, children: [...claimed.children, ...claimed.adopted] };
  }
}

function adopt<P extends KubeObject, C extends KubeObject>(
  context: Pick<ReconcileContext, 'client'>,
  { parent, childKind, finalizers = [] }: ClaimRequest<P, C>,
  child: C,
): Promise<C> {
  return patchMetadata(context, childKind, child, {
    ownerReferences: [...referencesToOthers(child, parent), controllerReference(parent)],
    finalizers: [...new Set([...(child.metadata.finalizers ?? []), ...finalizers])],
  });
}

function release<P extends KubeObject, C extends KubeObject>(
  context: Pick<ReconcileContext, 'client'>,
  { parent, childKind, finalizers = [] }: ClaimRequest<P, C>,
  child: C,
): Promise<C> {
  return patchMetadata(context, childKind, child, {
    ownerReferences: referencesToOthers(child, parent),
    finalizers: child.metadata.finalizers?.filter((finalizer) => !finalizers.includes(finalizer)),
  });
}

function referencesToOthers(child: KubeObject, parent: KubeObject): OwnerReference[] {
  return child.metadata.ownerReferences?.filter(({ uid }) => uid !== parent.metadata.uid) ?? [];
}
