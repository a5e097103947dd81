import { formatTime, isLabelValue } from '@tutti/kube';
import { blockedBy, type ConditionUpdate, isPodLive, Problem, type StatusFields } from '@tutti/runtime';
import type { ClusterReport } from '../../engine/model.ts';
import type { DominoCluster, DominoSpec } from './kind.ts';
import { imageOf, selectorOf, VERSION_LABEL } from './naming.ts';

const SETTINGS_APPLIED = 'SettingsApplied';

export function statusOf(
  { status }: DominoCluster,
  spec: DominoSpec,
  { scheduler, groups: [workers] }: ClusterReport,
  now: Date,
): StatusFields<DominoCluster> {
  const schedulers = scheduler.pods.filter(isPodLive).map(({ metadata }) => metadata.name);
  const nodes = [...schedulers, ...(workers?.pods ?? [])].sort();
  return {
    clusterStatus: scheduler.ready ? 'Running' : schedulers.length > 0 ? 'Starting' : 'Pending',
    startTime: scheduler.ready ? (status?.startTime ?? formatTime(now)) : undefined,
    image: imageOf(spec),
    nodes: nodes.length > 0 ? nodes : undefined,
    workerReplicas: workers?.count,
    readyWorkers: workers?.ready,
    updatedWorkers: workers?.updated,
    workerSelector: workers?.selector,
    retiring: workers?.retiring.length ? workers.retiring : undefined,
  };
}

/** Tells of what the spec asks for and does not get. None of it keeps the cluster from being Ready. */
export function settingsCondition(
  name: string,
  spec: DominoSpec,
  mesh: Problem | undefined,
): ConditionUpdate {
  const ignored = mesh ? [mesh] : [];
  if (spec.podSecurityPolicy) {
    const message = 'spec.podSecurityPolicy has no effect: Kubernetes 1.25 dropped these policies';
    ignored.push(new Problem('PodSecurityPolicyIgnored', message));
  }
  const overruled = (['scheduler', 'worker'] as const).flatMap((role) => {
    const users = { ...spec.globalLabels, ...spec[role]?.labels };
    return Object.entries(selectorOf(name, role)).filter(([key, value]) => (users[key] ?? value) !== value);
  });
  for (const key of new Set(overruled.map(([each]) => each)))
    ignored.push(new Problem('LabelIgnored', `Label ${key} keeps its value: selectors depend on it`));
  if (!isLabelValue(spec.image.tag))
    ignored.push(
      new Problem('LabelIgnored', `Label ${VERSION_LABEL} is left out: the tag is no label value`),
    );

  const [first] = ignored;
  if (!first)
    return { type: SETTINGS_APPLIED, status: true, reason: 'Applied', message: 'No setting is ignored' };
  return blockedBy(
    { reason: first.reason, message: ignored.map(({ message }) => message).join('; ') },
    SETTINGS_APPLIED,
  );
}
