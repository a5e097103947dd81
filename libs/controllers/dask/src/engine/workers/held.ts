import type { Container, Pod, PodSpec, ServicePort } from '@tutti/kube';
import { hashOf, isPodLive, Problem } from '@tutti/runtime';
import type { DaskCluster, GroupReport, Template } from '../model.ts';
import { protocolOf } from '../scheduler/listener.ts';

/** A scheduler that an edit has yet to reach, and that differs from the spec in what workers depend on. */
export interface Behind {
  running: Container;
  wanted: Container;
  /** Of its Service. The new ones may not lead to it. */
  ports?: ServicePort[];
}

/**
 * The same cluster around the scheduler that runs. No worker is replaced for an edit, since its successor may be
 * unable to join, and those that are added follow that scheduler.
 */
export function heldBack(cluster: DaskCluster, behind: Behind | undefined): DaskCluster {
  if (!behind) return cluster;
  const held = (template: Template | Problem): Template | Problem => {
    if (template instanceof Problem) return template;
    const spec = following(template.pod.spec, behind.running, behind.wanted);
    const isSame = hashOf(spec) === hashOf(template.pod.spec);
    const interimRevision = isSame ? template.revision : hashOf([template.revision, 'interim']);
    return { ...template, pod: { ...template.pod, spec }, interimRevision };
  };
  const { scheduler } = cluster;
  const { ports = scheduler.service.ports } = behind;
  return {
    ...cluster,
    scheduler: { ...scheduler, container: behind.running.name, service: { ...scheduler.service, ports } },
    workerGroups: cluster.workerGroups.map((group) => ({
      ...group,
      template: (port) => held(group.template(port)),
    })),
  };
}

/** The plan was told that all pods are current. This corrects its report. */
export function heldReport(
  pods: readonly Pod[],
  isCurrent: (pod: Pod) => boolean,
): Pick<GroupReport, 'updated' | 'held'> {
  const live = pods.filter(isPodLive);
  const updated = live.filter(isCurrent).length;
  return { updated, held: updated < live.length };
}

/** The port needs no change here: it is read from the Service, which waits too. */
function following(spec: PodSpec, running: Container, wanted: Container): PodSpec {
  const scheme = new RegExp(`^${protocolOf(wanted)}(?=://)`);
  const follow = (container: Container): Container => ({
    ...container,
    image: container.image === wanted.image ? running.image : container.image,
    env: container.env?.map((variable) =>
      variable.name === 'DASK_SCHEDULER_ADDRESS' && variable.value
        ? { ...variable, value: variable.value.replace(scheme, protocolOf(running)) }
        : variable,
    ),
  });
  return { ...spec, containers: spec.containers.map(follow) };
}
