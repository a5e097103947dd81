import type { DraftMeta, KubeObject, Labels, ObjectKey } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import { withInherited } from '../../engine/child-metadata.ts';
import type { Marks } from '../../engine/model.ts';
import type { ChildLabels } from '../../engine/watches.ts';

export const CLUSTER_LABEL = 'dask.org/cluster-name';
export const COMPONENT_LABEL = 'dask.org/component';
export const GROUP_LABEL = 'dask.org/workergroup-name';

/** Left by the upstream operator's framework. Nothing else would ever remove it. */
export const KOPF_FINALIZER = 'kopf.zalando.org/KopfFinalizerMarker';
export const RETIRE_FINALIZER = 'tutti.operator/retire-workers';

const ISTIO_INJECTION = 'sidecar.istio.io/inject';
const STAYS_ON_PARENT = /^(kopf\.zalando\.org|kubectl\.kubernetes\.io|tutti\.operator\/)/;

export function labelsOf(cluster: string, component: string): Labels {
  return { [CLUSTER_LABEL]: cluster, [COMPONENT_LABEL]: component };
}

export const CHILDREN: ChildLabels = {
  selector: { matchExpressions: [{ key: CLUSTER_LABEL, operator: 'Exists' }] },
  wakes({ metadata: { namespace, labels } }): ObjectKey[] {
    const name = labels?.[CLUSTER_LABEL];
    return name ? [{ namespace, name }] : [];
  },
};

/** What flows down from a parent, under the block that is meant for the child. */
export function inherit({ metadata }: KubeObject, own: Marks = {}): Required<Marks> {
  const flowing = (entries: Labels = {}): Labels =>
    Object.fromEntries(Object.entries(entries).filter(([key]) => !STAYS_ON_PARENT.test(key)));
  return {
    labels: { ...flowing(metadata.labels), ...own.labels },
    annotations: { ...flowing(metadata.annotations), ...own.annotations },
  };
}

/** A pod stays out of an Istio mesh unless the user has said otherwise, in either of Istio's two ways. */
export function podMetadata({ labels, annotations }: Required<Marks>, fixed: Labels): Required<Marks> {
  const optOut = ISTIO_INJECTION in annotations ? undefined : { [ISTIO_INJECTION]: 'false' };
  return { labels: { ...optOut, ...labels, ...fixed }, annotations };
}

/** For a child that hands its labels on to pods. Whatever others have put on the stored one stays. */
export function heirMetadata(
  owner: KubeObject,
  name: string,
  marks: Marks,
  stored: KubeObject | undefined,
): DraftMeta {
  const references = stored?.metadata.ownerReferences ?? [];
  return {
    ...stored?.metadata,
    name,
    namespace: owner.metadata.namespace,
    ...withInherited(stored, marks),
    ownerReferences: references.some(({ controller }) => controller)
      ? references
      : [...references.filter(({ uid }) => uid !== owner.metadata.uid), controllerReference(owner)],
  };
}
